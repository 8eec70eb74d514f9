from concurrent.futures import ThreadPoolExecutor

import pytest

from service.ledger import decisions
from service.scheduling.clock import DAY
from tests.kit.bundles import EASY, HARD, publish
from tests.kit.decisions import pending
from tests.kit.server import eventually


@pytest.mark.process
def test_a_cap_is_met_exactly_under_64_clients_audits_overrides_and_a_kill(serve, store):
    meets_the_cap_exactly(serve, store, "queue")


@pytest.mark.process
@pytest.mark.databases("postgresql")
def test_a_cap_is_met_exactly_when_workers_ask_the_expert_themselves(serve, store):
    meets_the_cap_exactly(serve, store, "model:big")


def meets_the_cap_exactly(serve, store, expert):
    publish(store, "big")
    server = serve("--workers", 2, "--expert", expert)
    server.set_policy(max_consultations={"count": 100, "per": "month", "pace": "none"}, audit_rate=0.5, price=2)

    def send(count):
        requests = [(HARD, None), (EASY, None), (HARD, 0)] * count
        with ThreadPoolExecutor(64) as pool:
            return list(
                pool.map(lambda request: server.predict(request[0], **{"c0": 0} if request[1] == 0 else {}), requests)
            )

    send(22)
    eventually(lambda: expert == "queue" or server.get("/stats")["money"]["committed"] == 0)
    server.kill()
    assert 44 <= server.start().get("/stats/now")["budget"]["used"] < 100
    send(64)

    entries = server.get("/decisions", limit=1000)["decisions"]
    assert sum(entry["decision"] == "defer" or entry["audit"] is not None for entry in entries) == 100
    money = server.get("/stats")["money"]
    assert money["spent"] + money["committed"] == 200
    last = server.predict(HARD, c0=0)
    assert (last["decision"], last["answered_by"], last["reason"]) == ("predict", "model", "budget_spent")
    assert last["threshold"] >= last["gain"]


def test_an_earlier_period_does_not_count_and_a_fallback_gives_its_place_back(serve, ledger):
    with ledger.write() as transaction:
        decisions.insert(transaction, [pending(transaction.now - 32 * DAY)])
    server = serve()
    server.set_policy(max_consultations={"count": 1, "per": "month", "pace": "none"})
    assert [server.predict(HARD)["decision"] for _ in range(2)] == ["defer", "predict"]
    claim = server.post("/reviews/claim", reviewer="first")
    server.post(f"/reviews/{claim['id']}/unanswerable", lease=claim["lease"])
    assert [server.predict(HARD)["decision"] for _ in range(2)] == ["defer", "predict"]


@pytest.mark.databases("sqlite")
def test_a_case_is_billed_at_the_price_and_c0_of_its_own_time(serve):
    server = serve()
    server.set_policy(price=0.25)
    server.predict(HARD)
    server.set_policy(price=9, c0=0.3)
    assert server.get("/stats")["money"] == {"consultations": 0, "spent": 0, "committed": 0.25}
    server.review("dog")
    stats = server.get("/stats")
    assert stats["money"] == {"consultations": 1, "spent": 0.25, "committed": 0}
    assert (stats["cost"]["consultation"], server.metric("deferral_money_total")) == (0.1, 0.25)
