"""A bundle that has learnt nothing never answers by itself. At most it has a guess to fall back on."""

import pytest

import deferral
from tests.kit.server import eventually
from tests.kit.webhooks import SECRET
from training import fit

pytestmark = pytest.mark.databases("sqlite")

TEXT = {"text": "Where is my card?"}


@pytest.fixture
def store(tmp_path):
    fit.main(["--classes", "cat", "dog", "--input", "text", "--head", "ngrams", "--store", str(tmp_path / "models")])
    return tmp_path / "models"


def ending(reply):
    assert (reply["label"], reply["answered_by"], reply["model"]["label"]) == (None, None, None)
    assert (reply["decision"], reply["status"], reply["cost"]["expected_error"]) == ("defer", "unanswered", 1)
    return reply["reason"]


def test_it_has_no_label_when_its_expert_fails_or_a_limit_holds_the_input_back(serve, peer):
    peer.respond = lambda call: (500, {})
    server = serve("--expert", peer.url)
    failed = server.predict(TEXT, top=2)
    assert (ending(failed), "top" in failed["model"]) == ("expert_failed", False)
    for change, reason in [
        ({"max_deferral_rate": 0}, "rate_limited"),
        ({"max_consultations": {"count": 0, "per": "day"}}, "budget_spent"),
        ({"experts": {"default": {"paused": True}}}, "expert_paused"),
        ({"c0": 2}, "gain_below_threshold"),
    ]:
        server.set_policy(**change)
        assert [ending(server.predict(TEXT, dry_run=each)) for each in (False, True)] == [reason] * 2
    judged = server.http.put(f"/decisions/{failed['id']}/truth", json={"label": "cat"}).json()
    stats = server.get("/stats")
    assert (judged["cost"]["realized"], stats["fallbacks"], stats["system_cost"]["realized"]["value"]) == (1, 5, 100)
    assert server.get("/stats/breakdown")["accuracy"]["rows"] == 0


def test_it_has_no_label_when_people_give_none_and_the_webhook_says_so(serve, peer):
    server = serve("--max-cases", 1, "--webhook-url", peer.url, "--webhook-secret", SECRET)
    waiting = server.predict(TEXT)
    assert ending(server.predict(TEXT)) == "queue_full"
    server.post("/reviews/cancel", all=True)
    assert ending(server.get(f"/decisions/{waiting['id']}")) == "cancelled"
    assert b'"type":"decision.fallback"' in eventually(lambda: peer.calls)[0].body


def test_it_disagrees_with_nobody(serve, peer):
    peer.respond = lambda call: (200, {"label": "cat"})
    server = serve("--expert", peer.url)
    assert server.predict(TEXT)["label"] == "cat"
    assert [server.get("/decisions", disagreed=each)["decisions"] for each in (True, False)] == [[], []]


def test_it_has_no_label_offline_either(store):
    (decision,) = deferral.load(store=store).decide([TEXT["text"]], c0=2)
    assert (decision.decision, decision.label, decision.model_label) == ("defer", None, None)


def test_a_guess_is_a_fallback_and_counts_only_towards_what_callers_got(serve, peer, store, tiny_hub):
    fit.main(["--classes", "card", "loan", "--input", "text", "--store", str(store), "--promote"])
    peer.respond = lambda call: (200, {"label": "card"}) if b"card" in call.body else (500, {})
    server = serve("--expert", peer.url)
    answered, failed = server.predict({"text": "card"}), server.predict({"text": "loan"}, top=2)
    assert (answered["answered_by"], answered["model"]["label"]) == ("expert", "card")
    assert [each["label"] for each in failed["model"]["top"]] == ["loan", "card"]
    guesses = {"expert_failed": failed}
    for change, reason in [({"max_deferral_rate": 0}, "rate_limited"), ({"c0": 2}, "gain_below_threshold")]:
        server.set_policy(**change)
        guesses[reason] = server.predict({"text": "loan"})
    for reason, each in guesses.items():
        assert (each["decision"], each["answered_by"], each["reason"]) == ("defer", "fallback", reason)
        assert (each["label"], each["model"]["confidence"]) == ("loan", 0)

    for each, truth in zip([answered, *guesses.values()], ["card", "loan", "loan", "loan"], strict=True):
        server.http.put(f"/decisions/{each['id']}/truth", json={"label": truth}).raise_for_status()
    stats = server.get("/stats")
    assert (stats["accuracy"]["model"], stats["agreement"]["overall"], stats["fallbacks"]) == (None, None, 3)
    assert stats["accuracy"]["expert"]["value"] == 1
    assert stats["system_cost"]["realized"]["value"] == pytest.approx(100 * 0.1 / 4)  # No label was wrong.
    assert server.get("/stats/breakdown")["accuracy"]["rows"] == 0

    (decision,) = deferral.load(store=store).decide(["loan"], c0=2)
    assert (decision.decision, decision.label, decision.model_label, decision.confidence) == ("defer", None, "loan", 0)
