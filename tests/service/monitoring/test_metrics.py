import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.kit.bundles import picture, publish

pytestmark = pytest.mark.process


@pytest.mark.parametrize(("expert", "status"), [("queue", "pending"), ("model:big", "answered")])
def test_replies_ledger_stats_and_metrics_agree_across_workers(serve, store, ledger, expert, status):
    check_agreement(serve, store, ledger, expert, status)


@pytest.mark.databases("sqlite")
def test_they_agree_with_no_expert(serve, store, ledger):
    check_agreement(serve, store, ledger, "none", "unanswered")


def check_agreement(serve, store, ledger, expert, status):
    publish(store, "big")
    server, draw = serve("--workers", 2, "--expert", expert), random.Random(0)
    requests = [(picture(draw.random(), draw.random()), draw.choice([0, 0.05, 0.3])) for _ in range(200)]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda request: server.predict(request[0], c0=request[1]), requests))
    deferred = [reply for reply in replies if reply["decision"] == "defer"]
    assert {reply["status"] for reply in deferred} == {status}

    stats = server.get("/stats")
    assert (stats["requests"], stats["deferred"]) == (200, len(deferred))
    assert server.metric("deferral_requests_total", decision="defer") == len(deferred)
    assert server.metric("deferral_requests_total", decision="predict") == 200 - len(deferred)
    assert server.metric("deferral_queue_pending") == stats["pending"] == len(deferred) * (status == "pending")
    for kind in ("consultation", "expected_error"):
        replied = pytest.approx(sum(reply["cost"][kind] for reply in replies if reply["status"] != "pending"))
        assert stats["cost"][kind] == replied
        assert server.metric("deferral_cost_total", kind=kind) == replied
        with ledger.read() as transaction:
            query = f"SELECT sum(cost_{kind}) FROM decisions WHERE status != 'pending'"
            assert transaction.connection.exec_driver_sql(query).scalar() == replied
