import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from service.export.__main__ import main as export
from tests.kit.bundles import EASY, HARD, ROW, publish, row
from tests.kit.in_process import InProcess
from tests.kit.server import StartError, eventually

pytestmark = pytest.mark.databases("sqlite")


def outcome(reply):
    return reply["label"], reply["answered_by"], reply["reason"], reply["cost"]["consultation"]


FALLBACK = ("cat", "fallback", "expert_failed", 0)
DOG = ("dog", "expert", "gain_above_threshold", 0.1)


def test_another_deferral_can_be_the_expert(serve, store, tmp_path):
    publish(store, "big", shift=1, c0=1)
    with InProcess(tmp_path, "--model", "big") as big:
        assert outcome(serve("--expert", f"{big.url}/predict").predict(HARD)) == DOG


@pytest.mark.process
def test_the_labels_path_and_headers_are_configurable_and_secrets_stay_out_of_sight(serve, store, peer):
    publish(store, "rows", spec=ROW)
    peer.respond = lambda call: (200, {"results": [{"name": "DOG"}]})
    server = serve(
        *("--model", "rows", "--expert", f"{peer.url}/SECRET?token=SECRET", "--expert-label-path", "results.0.name"),
        env={"DEFERRAL_EXPERT_HEADER": "Authorization: Bearer SECRET\nX-Team: a, b=c"},
    )
    reply = server.predict(row(0.4))
    (call,) = peer.calls
    assert outcome(reply) == DOG
    assert (call.path, json.loads(call.body)) == ("/SECRET?token=SECRET", row(0.4))
    assert call.headers.items() >= {"authorization": "Bearer SECRET", "x-team": "a, b=c"}.items()
    assert call.headers["idempotency-key"] == reply["id"]

    for response in [(500, {}), (302, {}), (200, []), (200, {"results": [{"name": "wolf"}]}), (200, "x" * 5_000_000)]:
        peer.respond = lambda call, response=response: response
        assert outcome(server.predict(row(0.4))) == (*FALLBACK[:3], 0.1 * (response[0] == 200))
    assert server.metric("deferral_expert_failures_total") == 5
    assert "SECRET" not in server.log + json.dumps([reply, server.get("/model")])


def test_a_stuck_expert_is_capped_timed_out_and_then_left_alone_while_other_requests_go_on(serve, peer):
    release = threading.Event()
    peer.respond = lambda call: (release.wait(30), (200, {"label": "dog"}))[1]
    server = serve(
        "--expert", peer.url, "--expert-concurrency", 5, "--expert-timeout-seconds", 3, "--expert-pause-seconds", 2
    )
    with ThreadPoolExecutor(12) as pool:
        stuck = [pool.submit(server.predict, HARD) for _ in range(12)]
        eventually(lambda: len(peer.calls) == 5 and server.get("/stats")["pending"] == 12)
        assert server.predict(EASY)["answered_by"] == "model"
        assert (len(peer.calls), any(each.done() for each in stuck)) == (5, False)
    # It may have done the work for those that were sent.
    assert {outcome(each.result()) for each in stuck} == {FALLBACK, (*FALLBACK[:3], 0.1)}
    assert server.get("/stats")["money"]["consultations"] == len(peer.calls)
    release.set()
    calls = len(peer.calls)
    assert (outcome(server.predict(HARD)), len(peer.calls)) == (FALLBACK, calls)
    eventually(lambda: outcome(server.predict(HARD)) == DOG)


def test_another_deferrals_fallback_is_not_an_experts_answer(serve, peer):
    peer.respond = lambda call: (200, {"label": "dog", "answered_by": "fallback"})
    assert outcome(serve("--expert", peer.url).predict(HARD)) == FALLBACK


@pytest.mark.databases("sqlite", "postgresql")
def test_an_answer_that_the_database_could_not_take_is_recorded_when_it_can(serve, peer, ledger):
    def rename(old, new):
        with ledger.write() as transaction:
            transaction.connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    peer.respond = lambda call: (rename("totals", "away"), (200, {"label": "dog"}))[1]
    server, retry = serve("--expert", peer.url), {"idempotency-key": "once"}
    assert server.http.post("/predict", content=HARD, headers=retry).status_code == 503
    rename("away", "totals")
    assert (outcome(server.predict(HARD, headers=retry)), len(peer.calls)) == (DOG, 1)


def test_a_failure_can_go_to_the_queue(serve, peer):
    peer.respond = lambda call: (503, {})
    server = serve("--expert", peer.url, "--on-expert-failure", "queue", "--max-cases", 1)
    reply = server.predict(HARD)
    assert (reply["status"], reply["expert"]["kind"]) == ("pending", "queue")
    assert (peer.calls[0].headers["content-type"], peer.calls[0].body) == ("image/png", HARD)
    assert server.predict(HARD)["reason"] == "queue_full"
    server.review("dog")
    assert outcome(server.get(f"/decisions/{reply['id']}")) == DOG


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--expert", "http://"], "not a valid URL"), (["--expert-header", "no colon"], "must be 'Name: value'")],
)
def test_bad_settings_are_refused_at_start(serve, peer, flags, cause):
    with pytest.raises(StartError, match=cause):
        serve(*(flags if "--expert" in flags else ["--expert", peer.url, *flags]))


@pytest.mark.parametrize(("cap", "calls"), [({"count": 3, "per": "day", "pace": "none"}, 3), (None, 12)])
def test_a_label_that_is_no_class_counts_against_the_cap_and_the_bill_and_pauses_nothing(serve, peer, cap, calls):
    peer.respond = lambda call: (200, {"label": "wolf"})
    server = serve("--expert", peer.url)
    server.set_policy(price=2, max_consultations=cap)
    assert {server.predict(HARD)["label"] for _ in range(12)} == {"cat"}
    assert (len(peer.calls), server.get("/stats")["money"]["spent"]) == (calls, 2 * calls)


@pytest.mark.parametrize(("keep", "exported"), [("consulted", 1), ("all", 2)])
def test_inputs_can_be_kept_to_learn_from(serve, peer, database, tmp_path, keep, exported):
    peer.respond = lambda call: (200, {"label": "dog"})
    server = serve("--expert", peer.url, "--keep-inputs", keep)
    server.predict(HARD)
    server.http.put(f"/decisions/{server.predict(EASY)['id']}/truth", json={"label": "cat"})
    export(["cases", str(tmp_path / "cases.csv"), "--database", database])
    assert len(list((tmp_path / "cases-images").iterdir())) == exported


@pytest.mark.databases("postgresql")
def test_thousands_of_results_at_once_are_all_recorded(serve, store, peer):
    """PostgreSQL takes at most 65,535 values in a statement."""
    publish(store, "rows", spec=ROW)
    peer.respond = lambda call: (500, {})
    server = serve("--model", "rows", "--expert", peer.url)
    for _ in range(5):  # The breaker opens, and so later calls all end together.
        server.predict(row(0.4))
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda _: server.post("/predict/batch", inputs=[row(0.4)] * 256), range(12)))
    assert {outcome(each) for reply in replies for each in reply["results"]} == {FALLBACK}
    assert server.get("/stats")["fallbacks"] == 5 + 12 * 256
