import itertools

import numpy as np
import pytest

from model_store.manifest import HeldOut
from service.ledger import decisions
from service.scheduling.clock import DAY, to_text
from tests.kit.bundles import EASY, HARD, picture, publish
from tests.kit.decisions import answered_by_model
from tests.kit.peer import Peer
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")


def tell_truth(server, decision, **body):
    return server.http.put(f"/decisions/{decision['id']}/truth", json=body)


@pytest.mark.databases("sqlite", "postgresql")
def test_an_audit_is_reviewed_and_billed_and_its_caller_sees_no_change(serve):
    server = serve()
    server.set_policy(audit_rate=1, price=3)
    reply = server.predict(EASY)
    assert (reply["decision"], reply["status"], reply["label"]) == ("predict", "answered", "cat")
    assert server.review("dog", reviewer="second")["id"] == reply["id"]
    assert server.get(f"/decisions/{reply['id']}") == reply

    stats = server.get("/stats")
    assert (stats["audits"], stats["deferred"], stats["money"]["spent"]) == (1, 0, 3)
    assert (stats["cost"]["audit"], stats["cost"]["consultation"]) == (0.1, 0)
    assert server.metric("deferral_cost_total", kind="audit") == 0.1
    assert (stats["agreement"]["overall"]["value"], stats["accuracy"]["model"]) == (0, None)
    assert [(each["name"], each["answered"]) for each in stats["reviewers"]] == [("second", 1)]
    assert server.get("/decisions")["decisions"][0]["audit_probability"] == 1


def test_audits_are_a_random_share_and_a_model_expert_answers_them(serve, store):
    publish(store, "big", shift=1)
    server = serve("--expert", "model:big")
    server.set_policy(audit_rate=0.25)
    replies = server.http.post("/predict/batch", files=[("file", EASY)] * 200).json()["results"]
    assert {each["label"] for each in replies} == {"cat"}
    audits = [each for each in server.get("/decisions", limit=200)["decisions"] if each["audit"]]
    assert 15 < len(audits) < 90
    eventually(lambda: server.get("/stats")["audits"] == len(audits))


def test_truth_gives_the_realized_cost_and_can_be_replaced(serve):
    server = serve()
    easy, hard = server.predict(EASY), server.predict(HARD)
    assert tell_truth(server, hard, label="Dog").json()["cost"]["realized"] is None
    server.review("dog")
    assert server.get(f"/decisions/{hard['id']}")["cost"]["realized"] == 0.1
    assert tell_truth(server, easy, label="wolf").status_code == 422
    assert [tell_truth(server, easy, label=each).json()["cost"]["realized"] for each in ("fox", "cat")] == [1, 0]

    stats = server.get("/stats")
    assert stats["system_cost"]["realized"]["value"] == pytest.approx(5)
    assert (stats["accuracy"]["model"]["value"], stats["accuracy"]["model"]["rows"]) == (0.5, 2)
    assert server.metric("deferral_system_cost", model_version="1", kind="realized", bound="value") == pytest.approx(5)


def test_a_callers_own_expert_is_reported_with_the_truth(serve):
    server = serve("--expert", "none")
    assert server.http.patch("/policy", json={"audit_rate": 0.1}).status_code == 422
    hard = server.predict(HARD)
    assert tell_truth(server, hard, label="dog").json()["cost"]["realized"] is None
    assert tell_truth(server, hard, label="dog", final_label="fox").json()["cost"]["realized"] == 1.1


@pytest.mark.databases("sqlite", "postgresql")
def test_windows_series_and_pages_show_the_decisions_made_in_them(serve, ledger):
    with ledger.write() as transaction:
        now = transaction.now
        decisions.insert(transaction, [answered_by_model(now - days * DAY) for days in (1, 3, 3)])
    server = serve()
    hard = server.predict(HARD)
    windows = [{}, {"last": 3600}, {"since": to_text(now - 2 * DAY)}, {"until": to_text(now - 2 * DAY)}]
    assert [server.get("/stats", **window)["requests"] for window in windows] == [4, 1, 2, 2]
    assert [point["requests"] for point in server.get("/stats/series")["points"]] == [2, 1, 1]
    joined = server.get("/stats/series", steps=4)
    assert joined["step_seconds"] == 24 * 3600
    assert [point["figures"]["deferred"] for point in joined["points"]] == [0, 0, 1]
    assert [point["model_versions"] for point in joined["points"]] == [[1]] * 3
    assert server.http.get("/stats", params={"since": to_text(now), "until": to_text(now - DAY)}).status_code == 422

    assert [each["id"] for each in server.get("/decisions", status="pending")["decisions"]] == [hard["id"]]
    first = server.get("/decisions", limit=3)
    rest = server.get("/decisions", before=first["next"])
    assert (len(first["decisions"]), len(rest["decisions"]), rest["next"]) == (3, 1, None)


@pytest.mark.databases("sqlite", "postgresql")
def test_an_experts_failures_are_counted_until_it_answers_and_only_operators_see_their_cause(serve):
    with Peer() as peer:
        server = serve("--expert", peer.url)

        def failing_after(*labels):
            for label in labels:
                peer.respond = lambda _, label=label: (200, {"label": label})
                assert "classes" not in str(server.predict(HARD))
            return server.get("/stats/now")["experts"]["default"]["failing"]

        cause = "its label is not one of the model's classes"
        assert failing_after("owl", "dog", "owl", "owl").items() >= {"in_a_row": 2, "cause": cause}.items()
        assert failing_after("dog") is None
    listed = server.get("/decisions", limit=2)["decisions"]
    assert [each["consultations"][0]["failure"] for each in listed] == [None, cause]


def test_drift_is_signalled_once_gains_leave_the_held_out_ones(serve, store):
    figures = {"model_accuracy": 0.9, "expert_accuracy": 0.9, "deferral_rate": 0.1, "system_cost": {}}
    held_out = HeldOut(rows=1000, gain_percentiles=tuple(np.linspace(0, 0.4, 101)), **figures)
    publish(store, "measured", held_out=held_out)
    server = serve("--model", "measured", "--expert", "none")
    for confidences, drifted in [(np.linspace(0.5, 0.9, 100), 0), ([0.2] * 50, 1)]:
        server.http.post("/predict/batch", files=[("file", picture(each)) for each in confidences]).raise_for_status()
        assert server.metric("deferral_gain_drifted") == drifted


def test_an_audit_ends_at_the_time_of_the_reviewers_step_as_a_deferral_does(serve):
    server = serve()
    server.set_policy(audit_rate=1)
    for image in (EASY, HARD):
        for steps in ([("answer", {"label": "cat"}), ("correct", {"label": "dog"})], [("unanswerable", {})]):
            server.predict(image)
            claim = server.post("/reviews/claim", reviewer="first")
            for step, body in steps:
                first, again = (
                    server.post(f"/reviews/{claim['id']}/{step}", lease=claim["lease"], **body) for _ in "12"
                )
                assert first == again
                assert first["answered_at"] == server.get(f"/reviews/{claim['id']}/history")[-1]["at"]


@pytest.mark.databases("sqlite", "postgresql")
def test_a_bundle_with_no_sample_of_traffic_is_compared_with_its_own_first_requests(serve, ledger):
    server, draw = serve(), np.random.default_rng(0)
    with ledger.read() as transaction:
        moments = itertools.count(transaction.now - DAY, 2000)

    def drift_after(requests, most_confidence, version=1):
        confidences = draw.uniform(0.3, most_confidence, requests).tolist()
        made = [answered_by_model(next(moments), confidence=each, model_version=version) for each in confidences]
        with ledger.write() as transaction:
            decisions.insert(transaction, made)
        return server.get("/stats/now")["drift"]

    assert drift_after(300, 0.4, version=7) is drift_after(150, 1) is None
    for requests in (50, 700, 1500):
        assert drift_after(requests, 1).items() >= {"drifted": False, "reference": "first_requests"}.items()
    assert drift_after(400, 0.6)["drifted"]
    assert drift_after(2000, 0.6)["drifted"]


def test_expected_errors_say_when_they_take_the_expert_to_be_right_and_the_preview_shows_the_real_ones(serve, store):
    publish(store, "taught", expert_unchecked=True)
    server = serve("--model", "taught")
    replies = [server.predict(picture(confidence, 1)) for confidence in (0.96, 0.96, 0.4, 0.4)]
    for _ in range(2):
        server.review("dog")
    preview = server.post("/policy/preview", c0=0.2)
    assert (preview["basis"], preview["realized_error"]) == ("agreement", None)

    for decision in replies:
        tell_truth(server, decision, label="cat")
    preview, stats = server.post("/policy/preview", c0=0.2), server.get("/stats", last=3600)
    assert (preview["current"]["expected_error"], preview["realized_error"]["value"]) == pytest.approx(
        (0.02, 0.5), 1e-4
    )
    for figures in (stats, *stats["versions"]):
        assert figures["system_cost"]["expected_basis"] == "agreement"
        assert figures["accuracy"]["final"] == {"value": 0.5, "low": 0.5, "high": 0.5, "rows": 4}
        against_model = figures["savings"]["cost_against_model"]
        assert (figures["savings"]["consultations"], against_model["value"], against_model["basis"]) == (
            2,
            -55,
            "truth",
        )
