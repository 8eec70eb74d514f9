import json
import random
import time

import numpy as np
import onnx
import pytest

from service.export.__main__ import main as export
from tests.kit.bundles import CLASSES, ROW, graph, publish, publish_team, row, team_row
from tests.kit.server import StartError, eventually

GOAL = {"agreement": 0.9}
sqlite_only = pytest.mark.databases("sqlite")


@pytest.fixture(autouse=True)
def _repeatable(monkeypatch):
    """Seeds the audits' draws, and keeps the machine's speed from deciding when a plan is made."""
    monkeypatch.setattr("service.prediction.turns.random", random.Random(0))
    monkeypatch.setattr("service.goal.steering._PLAN_SECONDS", 3600)


@pytest.fixture
def store(tmp_path):
    publish(tmp_path / "models", spec=ROW)
    return tmp_path / "models"


class Traffic:
    """Rows of cats, on which the model is as right as it says, but for a `moved` share that it is wrong about."""

    def __init__(self, peer=None, expert_accuracy=1.0):
        self.random, self.truths, self.expert_accuracy = np.random.default_rng(1), {}, expert_accuracy
        if peer:
            peer.respond = lambda call: (200, {"label": self.truths[json.loads(call.body)["features"]["confidence"]]})

    def send(self, server, count, moved=0.0):
        """Returns each reply with the expert's answer."""
        found = []
        for _ in range(count // 20):
            confidences = (1 - self.random.beta(0.5, 3, 20)).tolist()
            right = (self.random.random(20) < confidences) & (self.random.random(20) >= moved)
            truths = [CLASSES[not each] for each in right]
            self.truths |= zip(confidences, truths, strict=True)
            inputs = [row(each, self.expert_accuracy) for each in confidences]
            found += zip(server.post("/predict/batch", inputs=inputs)["results"], truths, strict=True)
        return found


def agreement(found):
    return np.mean([reply["label"] == truth for reply, truth in found])


def calls(found):
    return np.mean([reply["decision"] == "defer" for reply, _ in found])


def state(server):
    goal = server.get("/stats/now")["goal"]
    return goal["state"], goal["cause"]


def test_a_goal_is_held_with_few_calls_and_then_under_a_change_that_the_model_cannot_see(
    serve, peer, database, tmp_path
):
    server, traffic = serve("--expert", peer.url, "--goal", "agreement=0.9"), Traffic(peer)
    assert state(server) == ("unknown", "no_requests")
    before = traffic.send(server, 1200)
    goal, stats = server.get("/stats/now")["goal"], server.get("/stats")
    assert agreement(before) >= 0.9
    assert calls(before) < 0.4
    assert goal["requests"] == 1200
    assert goal["low"] - 0.01 < agreement(before) < goal["high"] + 0.01
    assert stats["agreement"]["final"]["low"] < agreement(before) < stats["agreement"]["final"]["high"]
    audits = [reply for reply, _ in before if reply["reason"] == "audit"]
    assert stats["audits"] == len(audits) > 20
    listed = server.get("/decisions", audited=True, limit=500)["decisions"]
    assert {each["id"] for each in listed} == {each["id"] for each in audits}
    by_class = server.get("/stats/breakdown")["agreement"]
    assert by_class["hard_share"] == pytest.approx(1 - len(audits) / stats["deferred"])
    assert by_class["hard_share_of_requests"] == pytest.approx((stats["deferred"] - len(audits)) / 1200)
    export(["consultations", "--database", database, str(tmp_path / "calls.csv")])
    assert (tmp_path / "calls.csv").read_text().count(",audit,") == len(audits)
    assert stats["money"]["consultations"] == stats["deferred"] == len(peer.calls)
    assert all(each["answered_by"] == "expert" and each["gain"] <= each["threshold"] for each in audits)

    after = traffic.send(server, 1600, moved=0.15)
    assert agreement(before + after) >= 0.9
    assert calls(after) > calls(before) + 0.1


def test_replicas_and_a_restart_go_on_from_one_count(serve, peer):
    flags, traffic = ("--expert", peer.url, "--goal", "agreement=0.9,per=month"), Traffic(peer)
    one, other = serve(*flags), serve(*flags)
    for _ in range(5):
        traffic.send(one, 40)
        traffic.send(other, 40)
    goal = one.get("/stats/now")["goal"]
    assert (goal["requests"], goal["per"]) == (400, "month")
    one.stop()
    assert one.start().get("/stats/now")["goal"] == other.get("/stats/now")["goal"] == goal
    assert one.predict(row(0.99, 1), dry_run=True)["threshold"] == goal["threshold"]


@sqlite_only
def test_the_flag_seeds_the_goal_and_a_restart_does_not_undo_a_change(serve):
    server = serve("--goal", "Agreement = 0.9")
    seeded = server.get("/policy")
    assert (seeded["goal"]["agreement"], seeded["goal"]["per"], seeded["changed_by"]) == (0.9, "week", "--goal")
    server.set_policy(goal=None)
    server.stop()
    assert server.start().get("/stats/now")["goal"] is None
    assert server.post("/policy/rollback", version=seeded["version"])["goal"] == seeded["goal"]
    assert serve("--goal", "accuracy=0.8").get("/policy")["goal"]["accuracy"] == 0.8


@sqlite_only
@pytest.mark.parametrize(
    ("text", "cause"),
    [("agreement=95", "less than 1"), ("0.95", "0.95: Extra"), ("per=day", "either"), ("accuracy=.9,per=year", "per:")],
)
def test_a_malformed_goal_is_refused_with_its_cause(serve, text, cause):
    with pytest.raises(StartError, match=f"--goal: .*{cause}"):
        serve("--goal", text)


@sqlite_only
def test_only_a_new_goal_starts_the_count_again(serve, peer):
    server, traffic = serve("--expert", peer.url, "--goal", "agreement=0.9"), Traffic(peer)
    traffic.send(server, 40)
    server.set_policy(price=2)
    traffic.send(server, 20)
    assert server.get("/stats/now")["goal"]["requests"] == 60
    server.set_policy(goal={"agreement": 0.8})
    traffic.send(server, 20)
    assert server.get("/stats/now")["goal"]["requests"] == 20


@sqlite_only
@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ({"max_consultations": {"count": 30, "per": "month", "pace": "none"}}, "cap"),
        ({"max_deferral_rate": 0.02}, "cap"),
        ({"experts": {"default": {"paused": True}}}, "paused"),
    ],
)
def test_a_limit_wins_and_is_named(serve, peer, limit, cause):
    server = serve("--expert", peer.url)
    server.set_policy(goal={"agreement": 0.97}, **limit)
    found = Traffic(peer).send(server, 600)
    assert calls(found) <= 0.06
    assert agreement(found) < 0.97
    eventually(lambda: state(server) in [("at_risk", cause), ("breached", cause)])


@sqlite_only
def test_a_limit_that_leaves_room_for_the_goal_does_not_keep_it_at_risk(serve, peer):
    server = serve("--expert", peer.url)
    server.set_policy(goal=GOAL, max_deferral_rate=0.5)
    found = Traffic(peer).send(server, 1500)
    assert np.mean([reply["threshold"] > 0 and reply["reason"] != "rate_limited" for reply, _ in found]) > 0.5
    assert calls(found) < 0.47


@sqlite_only
def test_labels_that_nobody_could_check_do_not_count_as_met(serve, peer):
    server, traffic = serve("--expert", peer.url, "--goal", "agreement=0.7"), Traffic(peer)
    traffic.send(server, 400)
    server.set_policy(experts={"default": {"paused": True}})
    traffic.send(server, 160, moved=1)
    assert state(server) == ("at_risk", "paused")


@sqlite_only
def test_a_change_since_the_last_truth_is_found_by_the_audits(serve, peer, monkeypatch):
    server, traffic = serve("--expert", peer.url, "--goal", "accuracy=0.9,per=month"), Traffic(peer)
    report(server, traffic.send(server, 800))
    assert state(server) == ("met", None)
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 120 * 10**9)
    after = traffic.send(server, 780, moved=0.6)
    assert calls(after[-200:]) > 0.6


@sqlite_only
def test_a_failed_deferral_goes_on_to_an_expert_whom_c0_alone_would_not_ask(serve, store, peer, tmp_path):
    publish_team(store, "team")
    peer.respond = lambda call: (400, {})
    experts = f'[junior]\nkind = "url"\nurl = "{peer.url}"\nc0 = 0.01\n[senior]\nkind = "queue"\nc0 = 0.9\n'
    (tmp_path / "team.toml").write_text(experts)
    server = serve("--model", "team", "--experts", tmp_path / "team.toml", "--goal", "agreement=0.9")
    assert [each["expert"] for each in server.predict(team_row())["consultations"]] == ["junior", "senior"]
    refused = server.http.patch("/policy", json={"combine": True})
    assert (refused.status_code, "combine may overrule" in refused.text) == (422, True)


@sqlite_only
def test_a_failed_expert_is_named(serve, peer):
    server, traffic = serve("--expert", peer.url, "--goal", "agreement=0.95"), Traffic()
    peer.respond = lambda call: (400, {})
    traffic.send(server, 200)
    assert state(server) == ("breached", "expert_failed")


@sqlite_only
def test_with_reviewers_the_goal_is_unknown_until_they_answer_the_audits(serve):
    server = serve("--goal", "agreement=0.9")
    truths = {reply["id"]: truth for reply, truth in Traffic().send(server, 300)}
    assert state(server) == ("unknown", "audits_open")
    waiting = server.get("/stats")["pending"]
    assert 0 < waiting < 200
    for _ in range(waiting):
        claim = server.post("/reviews/claim", reviewer="ada")
        server.post(f"/reviews/{claim['id']}/answer", lease=claim["lease"], label=truths[claim["id"]])
    reached = np.mean([server.get(f"/decisions/{each}")["label"] == truth for each, truth in truths.items()])
    assert server.get("/stats/now")["goal"]["estimate"] == pytest.approx(reached, abs=0.05)


def report(server, found):
    server.post("/decisions/truth", truths=[{"id": reply["id"], "label": truth} for reply, truth in found])


def test_an_accuracy_goal_is_unknown_without_truth_and_goes_by_it_once_it_comes(serve, peer):
    server, traffic = serve("--expert", peer.url, "--goal", "accuracy=0.9"), Traffic(peer)
    found = traffic.send(server, 200)
    assert state(server) == ("unknown", "no_truth")
    report(server, found)
    for _ in range(12):
        found += (more := traffic.send(server, 60, moved=0.1))
        report(server, more)
    assert server.get("/stats/now")["goal"]["estimate"] == pytest.approx(agreement(found))
    assert agreement(found) >= 0.9
    assert state(server) == ("met", None)
    assert calls(found) < 0.75


@sqlite_only
def test_an_accuracy_that_the_expert_cannot_give_is_out_of_reach(serve, peer):
    server, traffic = serve("--expert", peer.url, "--goal", "accuracy=0.99"), Traffic(expert_accuracy=0.8)
    peer.respond = lambda call: (200, {"label": "cat"})
    report(server, traffic.send(server, 200))
    assert state(server) == ("breached", "out_of_reach")


@sqlite_only
def test_the_preview_tells_what_a_goal_would_cost(serve, peer):
    server, traffic = serve("--expert", peer.url), Traffic(peer)
    traffic.send(server, 1000)
    loose, strict = (server.post("/policy/preview", goal={"agreement": each})["proposed"] for each in (0.9, 0.97))
    assert strict["expected_error"] < 0.03 < loose["expected_error"] < 0.1
    server.set_policy(goal=GOAL)
    assert calls(traffic.send(server, 1000)) == pytest.approx(loose["deferral_rate"], abs=0.12)
    assert server.post("/policy/preview", goal=None)["proposed"]["deferral_rate"] == pytest.approx(0.43, abs=0.05)


@sqlite_only
def test_an_unfamiliar_input_goes_to_the_expert_under_a_goal_alone(serve, store, peer):
    model = graph(ROW, CLASSES)
    model.graph.node.append(onnx.helper.make_node("Squeeze", ["third", "axis"], ["unfamiliarity"]))
    model.graph.output.append(onnx.helper.make_tensor_value_info("unfamiliarity", onnx.TensorProto.FLOAT, ["N"]))
    publish(store, "wary", spec=ROW, model=model)
    server, sure_but_odd = serve("--model", "wary", "--expert", peer.url), row(0.9999, 1, label=2)
    assert server.predict(sure_but_odd)["answered_by"] == "model"
    server.set_policy(goal=GOAL)
    Traffic(peer).send(server, 200)
    peer.respond = lambda call: (200, {"label": "dog"})
    assert server.predict(row(0.9999, 1), dry_run=True)["decision"] == "predict"
    reply = server.predict(sure_but_odd)
    assert (reply["reason"], reply["label"], reply["gain"]) == ("unfamiliar", "dog", 1)


@sqlite_only
def test_a_requests_own_c0_decides_it_and_it_still_counts(serve):
    server = serve("--goal", "agreement=0.99")
    assert server.predict(row(0.5, 1), c0=0.9)["answered_by"] == "model"
    assert server.predict(row(0.5, 1))["status"] == "pending"
    assert server.get("/stats/now")["goal"]["requests"] == 2


@sqlite_only
def test_under_an_accuracy_goal_a_strict_threshold_goes_to_the_better_expert_despite_its_price(serve, store, tmp_path):
    publish_team(store, "team")
    (tmp_path / "team.toml").write_text('[junior]\nkind = "queue"\nc0 = 0.01\n[senior]\nkind = "queue"\nc0 = 0.3\n')
    server = serve("--model", "team", "--experts", tmp_path / "team.toml")
    assert server.predict(team_row())["consultations"][0]["expert"] == "junior"
    server.set_policy(goal={"accuracy": 0.98})
    (consultation,) = server.predict(team_row())["consultations"]
    assert (consultation["expert"], consultation["c0"]) == ("senior", 0.3)
