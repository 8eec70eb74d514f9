from dataclasses import replace

import pytest

from model_store.inputs import KINDS, Input
from service.ledger import cases, decisions, inputs, totals
from service.scheduling.clock import DAY
from tests.kit.bundles import EASY, HARD
from tests.kit.decisions import answered_by_model, pending
from tests.kit.server import eventually


def stored(ledger, table):
    with ledger.read() as transaction:
        return set(transaction.connection.exec_driver_sql(f"SELECT id FROM {table}").scalars())


def case_from(ledger, days_ago, closed_days_ago=None):
    with ledger.write() as transaction:
        now, decision = transaction.now, pending(transaction.now - days_ago * DAY)
        decisions.insert(transaction, [decision])
        cases.open_for(transaction, [decision])
        inputs.insert(transaction, {decision.id: Input(KINDS["image"], HARD)})
        if closed_days_ago is not None:
            transaction.now = now - closed_days_ago * DAY
            decisions.update(transaction, decision, decision.answered("dog", transaction.now))
            cases.close(transaction, decision.id)
    return decision.id


@pytest.mark.databases("sqlite")
def test_only_a_case_has_its_input_stored(serve, ledger):
    server = serve()
    server.predict(EASY)
    assert {server.predict(HARD)["id"]} == stored(ledger, "inputs")


def test_pruning_spares_open_and_freshly_answered_cases_and_leaves_the_totals(serve, ledger):
    still_open, fresh, middling, _ = (case_from(ledger, 40, closed) for closed in (None, 1, 10, 35))
    with ledger.write() as transaction:
        recent = answered_by_model(transaction.now - 29 * DAY)
        decisions.insert(transaction, [recent, *(answered_by_model(transaction.now - 31 * DAY) for _ in range(1200))])
    with ledger.read() as transaction:
        before = totals.overall(transaction)

    server = serve("--keep-inputs-days", 7, "--keep-decisions-days", 30)
    eventually(lambda: stored(ledger, "decisions") == {still_open, fresh, middling, recent.id})
    eventually(lambda: stored(ledger, "inputs") == {still_open, fresh})
    with ledger.read() as transaction:
        assert totals.overall(transaction) == before
    assert server.get("/stats")["requests"] == 1205
    assert server.review("cat")["id"] == still_open


def test_a_consultation_that_was_lost_with_its_worker_becomes_a_fallback(serve, ledger):
    with ledger.write() as transaction:
        lost = replace(pending(transaction.now, expert_kind="http"), deadline=transaction.now)
        decisions.insert(transaction, [lost])
    ended = serve().get(f"/decisions/{lost.id}", wait=20)
    assert (ended["answered_by"], ended["reason"], ended["cost"]["consultation"]) == ("fallback", "expert_failed", 0)
