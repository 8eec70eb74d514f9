"""A shadow beside a running service. Its candidate, default@2, moves every label on by one class."""

import os
import signal
import subprocess

import pytest

from model_store.inputs import ImageSpec
from model_store.store import Store
from service.errors import UnavailableError
from service.ledger import retention, shadows
from service.ledger.tables import shadow_pairs
from service.shadow import child, trial
from tests.kit.bundles import CLASSES, EASY, HARD, IMAGE, ROW, graph, picture, publish, publish_text
from tests.kit.server import eventually

COUNTS = ("scored", "dropped", "failed")


@pytest.fixture(autouse=True)
def candidate(store):
    publish(store, shift=1, spec=ImageSpec(height=2, width=2), classes=("Cat", "Dog", "Fox"))


def set_shadow(server, model="default@2"):
    return server.http.put("/shadow", json={"model": model}).raise_for_status().json()


def settled(server, requests):
    """The comparisons, once they account for this many requests."""

    def check():
        found = server.get("/stats/shadow")["comparisons"]
        return sum(each[name] for each in found for name in COUNTS) >= requests and found

    return eventually(check, 60)


def test_both_are_compared_on_the_same_requests_and_no_reply_changes(serve, store, ledger):
    server = serve()
    assert server.get("/stats/shadow") == {"shadow": None, "comparisons": []}
    before = server.predict(EASY)
    assert set_shadow(server)["state"] == "on"
    once = {"idempotency-key": "1"}
    easy, _, _ = server.predict(EASY, once), server.predict(EASY, once), server.predict(EASY, dry_run=True)
    varying = {"id": None, "created_at": None, "answered_at": None}
    assert easy | varying == before | varying
    hard, dear = server.predict(HARD), server.predict(HARD, c0=0.7)
    server.set_policy(c0=0.2, max_deferral_rate=0)
    assert server.predict(picture(0.4, label=1))["reason"] == "rate_limited"

    (found,) = settled(server, 4)
    assert [found[name] for name in (*COUNTS, "labels_differ", "decisions_differ")] == [4, 0, 0, 4, 0]
    expected = {"deferral_rate": 0.5, "expected_cost": pytest.approx((0.04 + 0.2 + 0.6 + 0.3) / 4), "accuracy": None}
    assert found["served"] == found["shadow"] == expected | {"expected_basis": "truth"}
    assert found["common_changes"] == [
        {"served": "cat", "shadow": "Dog", "requests": 3},
        {"served": "dog", "shadow": "Fox", "requests": 1},
    ]
    assert found["paired"] is None
    assert (server.get("/stats")["requests"], server.get("/stats/now")["queue"]["open"]) == (5, 1)
    eventually(lambda: server.metric("deferral_shadow_requests_total", outcome="scored") == 4)

    for decision, truth in [(before, "cat"), (easy, "dog"), (hard, "dog"), (dear, "cat")]:
        server.http.put(f"/decisions/{decision['id']}/truth", json={"label": truth}).raise_for_status()
    (found,) = settled(server, 4)
    paired = found["paired"]
    assert (paired["only_shadow_right"], paired["only_served_right"], paired["difference"]["rows"]) == (2, 1, 3)
    assert paired["difference"]["low"] < 0 < paired["difference"]["value"] == pytest.approx(1 / 3)
    assert (paired["at_worst"], paired["at_best"]) == (0, 0.5)
    assert found["shadow"]["accuracy"]["value"] == pytest.approx(2 / 3)

    with ledger.write() as transaction:
        retention.prune(transaction, "decisions", 0)
        assert [each.id for each in transaction.connection.execute(shadow_pairs.select())] == [hard["id"]]
    (found,) = settled(server, 4)
    assert (found["scored"], found["paired"]["difference"]["rows"]) == (4, 1)


@pytest.mark.databases("sqlite")
def test_a_promotion_starts_a_new_comparison_and_the_candidates_own_pauses_it(serve, store):
    publish(store, shift=1)
    server = serve("--shadow", "default@2")
    for version in (1, 3, 2):
        Store(store).promote("default", version)
        eventually(lambda: server.get("/model")["version"] == version)  # noqa: B023
        server.predict(EASY)
    found = settled(server, 2)
    assert [(each["served_version"], each["scored"], each["labels_differ"]) for each in found] == [(3, 1, 0), (1, 1, 1)]
    assert server.get("/stats/shadow")["shadow"]["state"] == "promoted"


@pytest.mark.databases("sqlite")
def test_the_flag_acts_once_and_a_restart_keeps_what_an_admin_chose(serve, store):
    publish(store)
    server = serve("--shadow", "default@2")

    def after_restart(*flags):
        server.stop()
        server.flags[2:] = flags
        shadow = server.start().get("/stats/shadow")["shadow"]
        return shadow["model"], shadow["state"], shadow["set_by"]

    assert after_restart() == ("default@2", "on", "--shadow")
    assert server.http.delete("/shadow").status_code == 204
    assert after_restart("--shadow", "default@2") == ("default@2", "cleared", "--shadow")
    assert "has since been cleared" in server.log
    assert after_restart("--shadow", "default@3") == ("default@3", "on", "--shadow")
    assert set_shadow(server) == set_shadow(server)
    assert after_restart("--shadow", "missing") == ("default@2", "on", "anonymous")
    assert "there is no model 'missing'" in server.log


@pytest.mark.databases("sqlite")
def test_a_candidate_that_cannot_serve_is_refused_or_fails_alone(serve, store):
    publish(store, "rows", spec=ROW)
    publish(store, "wrong", spec=ImageSpec(height=2, width=2), model=graph(IMAGE, CLASSES))
    server = serve()
    refusals = {"rows": "input kind row", "default@9": "no bundle", "default": "is the served", "../x": "can't name"}
    for model, cause in refusals.items():
        reply = server.http.put("/shadow", json={"model": model})
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)
    set_shadow(server, "wrong")
    assert server.predict(EASY)["label"] == "cat"
    assert settled(server, 1)[0]["failed"] == 1
    assert "wrong@1 can't be run" in server.get("/stats/shadow")["shadow"]["last_problem"]
    assert server.get("/readyz")


@pytest.mark.databases("sqlite")
def test_what_finds_the_queue_full_is_dropped_and_counted(serve, monkeypatch):
    monkeypatch.setattr(trial, "MAX_WAITING", 3)
    server = serve("--shadow", "default@2")
    server.http.post("/predict/batch", files=[("file", EASY)] * 10).raise_for_status()
    assert [settled(server, 10)[0][name] for name in COUNTS] == [3, 7, 0]


@pytest.mark.databases("sqlite")
def test_a_burst_is_handed_over_in_small_steps_and_none_of_it_is_lost(serve, monkeypatch):
    sent, send = [], child.Child.send
    monkeypatch.setattr(child.Child, "send", lambda self, message: (sent.append(message), send(self, message)))
    server = serve()
    set_shadow(server)
    server.http.post("/predict/batch", files=[("file", EASY)] * 150).raise_for_status()
    (found,) = settled(server, 150)
    assert [found[name] for name in COUNTS] == [150, 0, 0]
    assert [len(batch.requests) for batch in sent[1:]] == [64, 64, 22]


@pytest.mark.databases("sqlite")
def test_scores_that_cannot_be_written_are_counted_as_dropped(serve, store, monkeypatch):
    def away_once(*_):
        monkeypatch.undo()
        raise UnavailableError("away")

    for _ in range(2):
        publish_text(store, "texts")
    monkeypatch.setattr(shadows, "append", away_once)
    server = serve("--model", "texts", "--shadow", "texts@2")
    for requests, expected in [(1, [0, 1, 0]), (2, [1, 1, 0])]:
        server.predict({"text": "a cat"})
        assert [settled(server, requests)[0][name] for name in COUNTS] == expected


@pytest.mark.databases("sqlite")
def test_a_silent_process_is_ended_and_later_replaced(serve, monkeypatch):
    monkeypatch.setattr(trial, "_RETRY_SECONDS", 0)
    monkeypatch.setattr(child, "_SILENT_SECONDS", 0)
    server = serve("--shadow", "default@2")
    assert "gave no reply" in eventually(lambda: server.get("/stats/shadow")["shadow"]["last_problem"])
    monkeypatch.setattr(child, "_SILENT_SECONDS", 60)
    server.predict(EASY)
    assert settled(server, 1)[0]["scored"] == 1


@pytest.mark.process
@pytest.mark.databases("sqlite")
def test_every_worker_follows_and_outlives_a_shadow_that_hangs_or_dies(serve):
    server = serve("--workers", 2)

    def children():
        workers = ",".join(map(str, server.worker_pids()))
        return list(map(int, subprocess.run(["pgrep", "-P", workers], capture_output=True).stdout.split()))

    def send(requests):
        assert {server.predict(EASY, {"connection": "close"})["label"] for _ in range(requests)} == {"cat"}

    set_shadow(server)
    eventually(lambda: len(children()) == 2)
    send(10)
    assert settled(server, 10)[0]["scored"] == 10
    eventually(lambda: all(os.getpriority(os.PRIO_PROCESS, each) == 19 for each in children()))
    # Its own batches are not in the served model's histogram.
    assert server.metric("deferral_batch_size_sum") == 10

    hanging, dying = children()
    os.kill(hanging, signal.SIGSTOP)
    send(10)
    os.kill(dying, signal.SIGKILL)
    assert "its process ended" in eventually(lambda: server.get("/stats/shadow")["shadow"]["last_problem"])
    send(10)
    server.http.delete("/shadow").raise_for_status()
    assert sum(settled(server, 30)[0][name] for name in COUNTS) == 30
    eventually(lambda: not children())
    assert server.stop() == 0


@pytest.mark.databases("sqlite")
def test_truth_may_name_a_class_that_only_the_shadow_has_even_after_it_is_cleared(serve, store):
    publish(store, "wider", classes=("Wolf", *CLASSES), expert_unchecked=True)
    server = serve()

    def tell(decision, label):
        return server.http.put(f"/decisions/{decision['id']}/truth", json={"label": label})

    assert tell(server.predict(EASY), "wolf").status_code == 422
    set_shadow(server, "wider")
    first, late = server.predict(EASY), server.predict(EASY)
    assert (tell(first, "wolf").json()["truth"], tell(first, "bear").status_code) == ("Wolf", 422)
    (found,) = settled(server, 2)
    assert (found["paired"]["only_shadow_right"], found["shadow"]["expected_basis"]) == (1, "agreement")
    assert server.get("/stats/breakdown")["accuracy"]["confusions"][0]["label"] == "Wolf"

    server.http.delete("/shadow").raise_for_status()
    set_shadow(server)
    (result,) = server.post("/decisions/truth", truths=[{"id": late["id"], "label": "wolf"}])["results"]
    assert (result, tell(server.predict(EASY), "wolf").status_code) == ({"ids": [late["id"]]}, 422)
