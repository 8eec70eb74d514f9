"""Several answers for one input, through the service. In `team_row()` the model says cat at 0.6."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from model_store.rule import OUTSIDE
from model_store.rule.channels import Dependence
from model_store.rule.gains import run_chains
from model_store.runtime import Runtime
from model_store.store import Store
from service.export.__main__ import main as export
from tests.kit.bundles import CLASSES, publish_team, team_row
from tests.kit.server import eventually
from tests.kit.teams import DOUBTFUL, at, bills, now, review, steps
from tests.kit.webhooks import sending_to, verified

pytestmark = pytest.mark.databases("sqlite")


@pytest.mark.databases("sqlite", "postgresql")
def test_a_chain_asks_a_person_only_if_doubt_remains(team, peer, database, tmp_path):
    def respond(call):
        return 200, {"label": "cat" if json.loads(call.body).get("features", {}).get("fox") == 0.1 else "fox"}

    peer.respond = respond
    server = team(junior=at(peer), env=sending_to(peer))
    server.set_policy(max_experts=2)
    agreed, doubted = server.predict(DOUBTFUL), server.predict(team_row(0.6, 0.31, 0.09))
    assert (agreed["label"], steps(agreed)) == ("cat", [("junior", "answered", "cat", 1)])
    assert agreed["cost"]["expected_error"] == pytest.approx(0.03 / 0.54, abs=1e-6)
    assert (doubted["status"], doubted["cost"]["consultation"]) == ("pending", 0.25)
    review(server, "senior", "dog")
    (event,) = eventually(lambda: [verified(call) for call in peer.calls if call.path == "/hook"])
    assert steps(event["data"]) == [("junior", "answered", "fox", 1), ("senior", "answered", "dog", 5)]
    assert bills(server) == {"junior": 2, "senior": 5}
    assert server.http.get(f"/reviews/{agreed['id']}/input").status_code == 404

    export(["consultations", str(tmp_path / "bill.csv"), "--database", database])
    assert len((tmp_path / "bill.csv").read_text().splitlines()) == 4


@pytest.mark.databases("sqlite", "postgresql")
def test_two_teams_in_a_chain_each_have_a_case_and_can_repeat_or_correct_their_own_answer(team, store):
    server = team()
    server.set_policy(max_experts=2, combine=True)
    reply = server.predict(DOUBTFUL)
    publish_team(store, "team", classes=("fox", "cat", "dog"))
    Store(store).promote("team", 2)
    eventually(lambda: server.get("/model")["version"] == 2)

    first = review(server, "junior", "fox")
    again = server.post(f"/reviews/{reply['id']}/answer", lease=first["lease"], label="fox")
    assert (again["label"], now(server, reply)["status"]) == ("fox", "pending")
    second = server.post("/reviews/claim", reviewer="b", expert="senior")
    server.post(f"/reviews/{reply['id']}/unanswerable", lease=second["lease"])
    ended = now(server, reply)
    assert (ended["label"], ended["answered_by"], ended["cost"]["consultation"]) == ("fox", "expert", 0.05)
    server.post(f"/reviews/{reply['id']}/correct", lease=first["lease"], label="dog")
    assert (now(server, reply)["label"], bills(server)) == ("dog", {"junior": 1, "senior": 0})


def test_combining_overrules_an_answer_that_is_less_likely_than_the_models(team):
    server = team()
    server.set_policy(combine=True, experts={"senior": {"paused": True}})
    reply = server.predict(team_row(0.55, 0.44, 0.01, junior=0.8, senior=0.9))
    review(server, "junior", "fox")
    assert (now(server, reply)["label"], now(server, reply)["answered_by"]) == ("cat", "combined")


def test_the_service_and_the_report_agree_on_experts_who_repeat_each_other_or_give_no_class(team, peer, store):
    publish_team(store, "team", dependence=Dependence(2 - 2 * np.eye(2), np.array([[1, 0.8, 0, 0], [1, 1, 0, 0]])))
    Store(store).promote("team", 2)
    bundle, server = Store(store).open("team"), team(junior=at(peer, "/0"), senior=at(peer, "/1"))
    beliefs = Runtime(bundle.model_path, "cpu").score(np.float32([list(DOUBTFUL["features"].values())])).beliefs
    asked = []
    for c0, answers in [(0.2, [2, 1]), (0.05, [2, 1]), (0.05, [2, OUTSIDE]), (0.2, [OUTSIDE, 1]), (0.2, [OUTSIDE] * 2)]:
        policy = {"combine": True, "max_experts": 2}
        server.set_policy(**policy, experts={"junior": {"c0": 0.01}, "senior": {"c0": c0 + 0.1}})
        labels = [CLASSES[each] if each >= 0 else "77" for each in answers]
        peer.respond = lambda call, labels=labels: (200, {"label": labels[int(call.path[1:])]})
        reply = server.predict(DOUBTFUL)
        played = run_chains(beliefs, bundle.channels, np.array([answers]), [0.01, c0 + 0.1], **policy)
        assert reply["label"] == CLASSES[played.labels[0]]
        assert reply["cost"]["consultation"] == pytest.approx(played.consultation[0])
        asked.append(len(reply["consultations"]))
    # An independent senior would be worth 0.3 after the junior's first answer too.
    assert asked == [1, 2, 2, 2, 2]


def test_a_model_can_follow_a_person(team, peer):
    peer.respond = lambda call: (200, {"label": "dog"})
    server = team(senior=at(peer))
    server.set_policy(max_experts=2)
    reply = server.predict(DOUBTFUL)
    review(server, "junior", "fox")
    assert server.get(f"/decisions/{reply['id']}", wait=20)["label"] == "dog"
    assert json.loads(peer.calls[0].body) == DOUBTFUL


@pytest.mark.process
def test_a_chain_survives_a_kill_between_its_steps_and_bills_the_call_that_was_lost(team, peer):
    killed = threading.Event()
    peer.respond = lambda call: (200, {"label": "fox" if call.path == "/j" else (killed.wait(30), "dog")[1]})
    server = team(junior=at(peer, "/j"), senior=at(peer, "/s"))
    server.set_policy(max_experts=2)
    with ThreadPoolExecutor() as pool:
        lost = pool.submit(server.predict, DOUBTFUL, {"idempotency-key": "once"})
        eventually(lambda: len(peer.calls) == 2)
        server.kill()
        assert isinstance(lost.exception(), httpx.HTTPError)
    killed.set()
    reply = server.start().predict(DOUBTFUL, {"idempotency-key": "once"})
    assert steps(reply) == [("junior", "answered", "fox", 1), ("senior", "answered", "dog", 10)]
    assert [call.path for call in peer.calls] == ["/j", "/s", "/s"]
    assert peer.calls[1].headers["idempotency-key"] == peer.calls[2].headers["idempotency-key"]
    assert bills(server) == {"junior": 1, "senior": 10}
    its = server.get("/stats")["experts"]["senior"]
    assert (its["consultations"], its["unconfirmed_calls"], its["unconfirmed_spent"]) == (1, 1, 5)


@pytest.mark.slow
def test_an_expert_that_is_slow_but_alive_is_asked_once(team, peer, monkeypatch):
    monkeypatch.setattr("service.experts.dispatcher.HOLD", 4000)
    peer.respond = lambda call: (threading.Event().wait(6), (200, {"label": "dog"}))[1]
    assert (team(junior=at(peer)).predict(DOUBTFUL)["label"], len(peer.calls)) == ("dog", 1)


def test_the_callers_own_expert_has_the_last_word_in_a_chain(team, peer):
    peer.respond = lambda call: (200, {"label": "fox"})
    server = team(junior=at(peer), senior={"kind": "none"})
    server.set_policy(max_experts=2)
    reply = server.predict(DOUBTFUL)
    assert steps(reply) == [("junior", "answered", "fox", 1), ("senior", "unanswered", None, 5)]
    told = [{"label": "dog"}, {"label": "dog", "final_label": "dog"}]
    replies = [server.http.put(f"/decisions/{reply['id']}/truth", json=each).json() for each in told]
    assert [each["cost"]["realized"] for each in replies] == [None, 0.25]


def test_an_answer_that_is_still_in_doubt_is_not_exported_as_a_label(team, database, tmp_path, capsys):
    server = team()
    server.set_policy(max_experts=2)
    for label in ("cat", "fox"):
        server.predict(DOUBTFUL)
        review(server, "junior", label)
    export(["cases", str(tmp_path / "cases.csv"), "--database", database])
    assert "1 still waiting" in capsys.readouterr().out
    assert [line.split(",")[1] for line in (tmp_path / "cases.csv").read_text().splitlines()[1:]] == ["cat"]
