import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from service.ledger import Ledger, decisions, totals
from tests.kit.bundles import EASY, HARD, publish
from tests.kit.in_process import InProcess
from tests.kit.server import eventually
from tests.kit.traffic import repeating

pytestmark = pytest.mark.process


def test_sigterm_under_load_finishes_expert_calls_and_audits(serve, peer, stored, some_more, ledger):
    released = threading.Event()
    peer.respond = lambda call: released.wait(30) and (200, {"label": "fox"})
    server = serve("--workers", 2, "--expert", peer.url, "--expert-timeout-seconds", 30)
    server.set_policy(audit_rate=1)
    audited = server.predict(EASY)
    server.set_policy(audit_rate=0)

    def ask_while_it_listens(http):
        try:
            return http.post(f"{server.url}/predict", content=EASY).raise_for_status().json()["id"]
        except httpx.TransportError:
            return None

    with ThreadPoolExecutor(6) as pool, repeating(ask_while_it_listens) as ids:
        consulting = [pool.submit(server.predict, HARD) for _ in range(6)]
        eventually(lambda: len(peer.calls) == 7)
        some_more(ids)
        server.process.terminate()
        eventually(lambda: ids[-10:] == [None] * 10)
        assert server.process.poll() is None
        released.set()
        deferred = [each.result() for each in consulting]
        assert server.process.wait(30) == 0

    assert {(each["answered_by"], each["label"]) for each in deferred} == {("expert", "fox")}
    # Equal, so no request was recorded and then left without its reply.
    assert stored() == dict.fromkeys({*ids, audited["id"]} - {None}, "cat") | {each["id"]: "fox" for each in deferred}
    with ledger.read() as transaction:
        audits = transaction.connection.exec_driver_sql("SELECT audit FROM decisions WHERE audit IS NOT NULL")
        assert audits.scalars().all() == ["answered"]


@pytest.mark.databases("sqlite")
def test_sigint_ends_a_long_poll_with_the_decision_as_it_stands(serve):
    server = serve()
    case = server.predict(HARD)
    with ThreadPoolExecutor(1) as pool:
        polling = pool.submit(server.get, f"/decisions/{case['id']}", wait=55)
        time.sleep(0.5)
        server.process.send_signal(signal.SIGINT)
        assert polling.result(12) == case
    assert server.process.wait(12) == 0


@pytest.mark.databases("postgresql")
def test_a_rolling_restart_of_two_replicas_fails_no_request(serve, stored, some_more):
    replicas = [serve("--stop-delay-seconds", 2) for _ in range(2)]
    ready, turns = list(replicas), iter(range(10**9))

    def ask(http):
        """As a load balancer would: in turn, to those whose last probe passed, with no retry."""
        candidates = list(ready)
        url = candidates[next(turns) % len(candidates)].url
        return http.post(f"{url}/predict", content=HARD).raise_for_status().json()["id"]

    with repeating(ask, clients=6) as ids:
        for replica in replicas:
            some_more(ids)
            replica.process.terminate()
            eventually(lambda: replica.http.get("/readyz").status_code == 503)  # noqa: B023
            assert replica.http.get("/healthz").headers["connection"] == "close"
            ready.remove(replica)
            assert replica.stop() == 0
            ready.append(replica.start())
        some_more(ids)
    assert stored().keys() == set(ids)
    assert replicas[0].get("/stats")["pending"] == len(ids)


def test_a_stop_gives_up_on_an_audit_at_the_deadline_that_requests_have(tmp_path, peer, monkeypatch):
    monkeypatch.setattr("service.process.worker.DRAIN_SECONDS", -599)  # So the drain is far shorter than the call.
    released = threading.Event()
    peer.respond = lambda call: released.wait(60) and (200, {"label": "fox"})
    publish(tmp_path / "models")
    with InProcess(tmp_path, "--expert", peer.url, "--expert-timeout-seconds", 600) as server:
        server.set_policy(audit_rate=1)
        server.predict(EASY)
        eventually(lambda: peer.calls)
    released.set()
    with closing(Ledger(f"sqlite:///{tmp_path}/deferral-default.db")) as ledger, ledger.read() as transaction:
        assert [each.audit for each in decisions.every(transaction, totals.ALL_TIME)] == ["pending"]
