"""The lease and the schedule, with a stand-in for the process that fits."""

from contextlib import ExitStack, closing

import pytest

from service.learning import rounds
from service.learning.rounds import Learner, RoundRequest
from service.ledger import decisions, learning
from service.monitoring.learning import LearnerRecord, learning_status
from service.scheduling.clock import HOUR
from tests.kit.decisions import answered_by_model, asking
from tests.kit.server import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def replica(ledger, store, database, monkeypatch):
    monkeypatch.setattr(rounds, "_PROGRAM", "tests.kit.learner")
    (store / "round").write_text("kept")
    (store / "rounds").touch()
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Learner(ledger, RoundRequest(store, "default", database, ()), 1)))


def answer(ledger, count):
    with ledger.write() as transaction:
        now = transaction.now
        decisions.insert(
            transaction, [asking(answered_by_model(now), "deferral").answered("cat", now) for _ in range(count)]
        )


def status(ledger, *learners):
    for each in learners:
        each.step()
    with ledger.read() as transaction:
        return learning_status(transaction)


def test_one_replica_refits_and_another_goes_on_from_its_record(ledger, store, replica):
    one, other = replica(), replica()
    assert status(ledger) is None
    answer(ledger, 19)
    assert (status(ledger, one, other).state, status(ledger).new_cases) == ("waiting", 19)
    answer(ledger, 1)
    assert eventually(lambda: status(ledger, one, other).last_round, 60).outcome == "kept"
    assert (status(ledger).new_cases, status(ledger).cases_needed) == (0, 100)

    with ledger.write(alone=True) as transaction:  # As if the holder had stopped renewing it.
        learning.set_lease(transaction, learning.lease(transaction)._replace(expires_at=transaction.now))
    assert status(ledger) is None
    answer(ledger, 99)
    assert status(ledger, other, one).state == "waiting"
    answer(ledger, 1)
    assert status(ledger, one).state == "waiting"
    eventually(lambda: status(ledger, other, one).new_cases == 0, 60)
    assert (store / "rounds").read_text() == ".."
    other.close()
    assert status(ledger) is None
    assert status(ledger, one).last_round.cases == 2000


@pytest.mark.databases("sqlite")
def test_a_round_that_fails_or_hangs_is_tried_again_after_a_pause(ledger, store, replica, monkeypatch, caplog):
    monkeypatch.setattr(rounds, "_RETRY_SECONDS", 1)
    (store / "round").write_text("failed")
    answer(ledger, 50)
    learner = replica()
    eventually(lambda: status(ledger, learner).failures, 60)
    assert status(ledger, learner).message == "It failed. It will try again, and serving goes on."
    assert (store / "rounds").read_text() == "."

    (store / "round").write_text("hang")
    with monkeypatch.context() as patch:
        patch.setattr(rounds, "_ROUND_SECONDS", 0)
        eventually(lambda: "gave no reply" in status(ledger, learner).message)
    assert "tried again in 2 s" in caplog.text
    (store / "round").write_text("promoted")
    eventually(lambda: status(ledger, learner).state == "waiting", 60)
    assert (status(ledger).failures, status(ledger).new_cases) == (0, 0)


@pytest.mark.databases("sqlite")
def test_answers_that_a_round_has_read_start_no_other(ledger, store, replica):
    (store / "round").write_text("hang")
    answer(ledger, 50)
    learner = replica()
    eventually(lambda: status(ledger, learner).state == "refitting")
    answer(ledger, 200)
    (store / "round").write_text("kept")
    eventually(lambda: status(ledger, learner).last_round, 60)
    assert (status(ledger, learner).state, status(ledger).new_cases) == ("waiting", 0)


def test_the_first_rounds_come_sooner_and_the_late_ones_wait_for_more():
    needed = [LearnerRecord(cases=cases).cases_needed for cases in (0, 18, 40, 60, 100, 1000, 4000)]
    assert needed == [20, 2, 20, 30, 50, 50, 200]


def test_a_trickle_of_answers_waits_an_hour():
    record = LearnerRecord(answers=10, counted_at=0)
    assert [record.is_due(*each) for each in [(11, HOUR - 1), (11, HOUR), (10, 9 * HOUR)]] == [False, True, False]
