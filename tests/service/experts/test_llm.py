import json
import time
from email.utils import formatdate

import pytest

from tests.kit.bundles import HARD
from tests.kit.chat import USAGE, anthropic_failure, completion, failure, google_failure, upstream_failure

pytestmark = pytest.mark.databases("sqlite")
DOG = completion('{"label": "dog"}')
MONEY = (1000 * 2 + 10 * 10) / 1e6


@pytest.fixture
def llm(serve, peer, tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_KEY", "sk-SECRET")
    monkeypatch.setattr("model_store.remote.client._FIRST_BACKOFF_SECONDS", 0.001)
    peer.respond = lambda call: DOG

    def start(more=""):
        (tmp_path / "experts.toml").write_text(f"""
            [gpt]
            kind = "llm"
            url = "{peer.url}/v1/"
            model = "small"
            key_variable = "LLM_KEY"
            price_per_million = {{ input = 2, output = 10, cached_input = 1 }}
            {more}
        """)
        return serve("--experts", tmp_path / "experts.toml")

    return start


def test_it_is_asked_for_a_structured_answer_and_paid_by_its_tokens(llm, peer):
    server = llm('price = 0.5\ndrop = ["temperature"]\nadd = { max_completion_tokens = 50 }')
    reply = server.predict(HARD)
    assert (reply["label"], reply["expert"]) == ("dog", {"kind": "llm", "name": "gpt"})
    (call,) = peer.calls
    assert (call.path, call.headers["authorization"]) == ("/v1/chat/completions", "Bearer sk-SECRET")
    assert json.loads(call.body).keys() == {"model", "messages", "response_format", "max_completion_tokens"}
    its = server.get("/stats")["experts"]["gpt"]
    assert (its["spent"], its["input_tokens"], its["output_tokens"]) == (pytest.approx(0.5 + MONEY), 1000, 10)
    assert reply["consultations"][0]["money"] == pytest.approx(0.5 + MONEY)


@pytest.mark.parametrize(
    ("response", "label", "money"),
    [
        (completion("dog", USAGE | {"prompt_tokens_details": {"cached_tokens": 500}}), "dog", MONEY - 500 / 1e6),
        (completion("dog", USAGE | {"total_tokens": 1110}), "dog", MONEY + 1000 / 1e6),
        (completion("dog", None), "dog", MONEY),
        (completion([{"type": "text", "text": "Dog."}]), "dog", MONEY),
        (completion("wolf"), None, MONEY),
        (completion(None, refusal="I can't help with that."), None, MONEY),
        (completion("", USAGE | {"completion_tokens": 110}, "length"), None, MONEY + 1000 / 1e6),
        (failure(200, "server_error"), None, 0),
        (upstream_failure(), None, 0),
        (completion("dog", USAGE, "error"), None, 3 * MONEY),
        ((200, {"choices": [], "usage": USAGE}), None, MONEY),
        (failure(408, "timeout"), None, 3 * MONEY),
        ((200, "Please sign in."), None, 0),
        (failure(504, "timeout"), None, 3 * MONEY),
        (failure(400, "unsupported_value", param="temperature"), None, 0),
        (failure(401, "invalid_api_key", "Incorrect API key provided: sk-SECRET"), None, 0),
        ((500, [{"error": {"code": 500}}]), None, 0),
    ],
)
def test_what_is_billed_is_what_the_provider_would_bill(llm, peer, response, label, money):
    server = llm()
    server.predict(HARD)
    peer.respond = lambda call: response
    (consultation,) = server.predict(HARD)["consultations"]
    assert (consultation["label"], consultation["money"]) == (label, pytest.approx(money))
    assert len({call.headers["idempotency-key"][:36] for call in peer.calls}) == 2
    assert server.get("/stats")["money"]["spent"] == pytest.approx(MONEY + money)
    assert "SECRET" not in server.log + json.dumps([server.get(path) for path in ("/model", "/decisions", "/policy")])


def test_a_short_pause_is_waited_out(llm, peer):
    times = []

    def respond(call):
        times.append(time.monotonic())
        return DOG if times[1:] else failure(429, "rate_limit_exceeded", headers={"retry-after": "0.3"})

    peer.respond = respond
    reply = llm().predict(HARD)
    assert (reply["label"], len(reply["consultations"]), times[1] >= times[0] + 0.3) == ("dog", 1, True)


@pytest.mark.parametrize(
    "response",
    [
        failure(429, "insufficient_quota"),
        (429, [failure(429, "insufficient_quota")[1]]),
        failure(429, "rate_limit_exceeded", headers={"retry-after": "600"}),
        failure(503, "overloaded", headers={"retry-after": formatdate(4e9, usegmt=True)}),
    ],
)
def test_a_spent_quota_or_a_long_pause_stops_every_call(llm, peer, response):
    peer.respond = lambda call: response
    server = llm()
    assert {server.predict(HARD)["reason"] for _ in range(3)} == {"expert_failed"}
    assert (len(peer.calls), server.get("/stats")["money"]["spent"]) == (1, 0)


@pytest.mark.parametrize(
    ("response", "calls", "cause"),
    [
        (completion("I will not classify this."), 8, "not one of the model's classes"),
        (completion(None, refusal="No."), 8, "refused to answer"),
        (failure(400, "content_filter", param="prompt"), 8, "its filter refused this input"),
        (failure(403, None, "Your input was flagged for violence."), 8, "its filter refused this input"),
        (failure(400, "context_length_exceeded"), 8, "more than the model takes"),
        (failure(429, "rate_limit_exceeded", "Request too large for this model."), 8, "more than the model takes"),
        (failure(400, "json_validate_failed", "It doesn't match the schema."), 8, "didn't fit the schema"),
        ((403, "Blocked."), 8, "status 403"),
        (google_failure(400, "API key not valid.", reason="API_KEY_INVALID"), 5, "(API_KEY_INVALID): the key was"),
        (failure(400, "400", "No connected db.", type="no_db_connection"), 5, "the key was refused"),
        (failure(404, "model_not_found"), 5, "no such model"),
        (anthropic_failure(400, "invalid_request_error", "Your credit balance is too low."), 1, "credit or quota"),
        (upstream_failure(), 5 * 3, "the server failed"),
    ],
)
def test_only_a_failure_that_any_input_would_meet_pauses_the_calls(llm, peer, response, calls, cause):
    peer.respond = lambda call: response
    server = llm()
    assert {server.predict(HARD)["reason"] for _ in range(8)} == {"expert_failed"}
    assert (len(peer.calls), cause in server.log) == (calls, True)


def test_an_unusable_answer_has_one_outcome_in_the_metrics_and_is_on_the_bill(llm, peer):
    server = llm()
    server.predict(HARD)
    peer.respond = lambda call: completion("wolf")
    server.predict(HARD)
    for name in ("deferral_consultations_total", "deferral_ledger_consultations"):
        assert [server.metric(name, expert="gpt", outcome=each) for each in ("charged", "failed")] == [1, 1]
    assert server.get("/stats")["money"]["consultations"] == 2
