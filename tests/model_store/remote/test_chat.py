import json
import socket
import time
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_store.errors import DeferralError
from model_store.inputs import KINDS, Input
from model_store.remote.answers import ExpertError
from model_store.remote.chat import ChatClient, ChatOptions
from model_store.remote.chat_errors import failure_in
from model_store.remote.client import RemoteReply
from model_store.remote.experts_file import validate_options
from model_store.remote.token_costs import CostEstimator, PromptSize, TokenPrices
from tests.kit.chat import anthropic_failure, ask, completion, failure, google_failure
from tests.kit.peer import Peer

DOG = completion('{"label": "dog"}')


@pytest.fixture
def peer(monkeypatch):
    monkeypatch.setattr("model_store.remote.client._FIRST_BACKOFF_SECONDS", 0.001)
    with Peer(lambda call: DOG) as peer:
        yield peer


@pytest.mark.parametrize(
    ("response", "wait"),
    [
        (google_failure(429, "Quota exceeded for this minute.", retryDelay="0.3s"), 0.3),
        (anthropic_failure(529, "overloaded_error", "Overloaded", {"retry-after": "0.3"}), 0.3),
        (failure(429, "rate_limit_exceeded", headers={"retry-after-ms": "300", "retry-after": "0"}), 0.3),
        (failure(200, 429), 0),
        *((failure(status, "busy"), 0) for status in (409, 500, 502, 503)),
    ],
)
def test_a_busy_server_is_asked_again_with_the_same_key_once_it_has_said(peer, response, wait):
    times = []
    peer.respond = lambda call: (times.append(time.monotonic()), DOG if times[1:] else response)[1]
    assert ask(peer.url) == (["dog"], ["free", "unconfirmed"])
    assert times[1] >= times[0] + wait
    assert [call.headers["idempotency-key"] for call in peer.calls] == ["key", "key"]


def test_a_call_that_may_have_been_billed_stays_in_the_journal_and_one_that_never_arrived_does_not(peer):
    peer.respond = lambda call: (time.sleep(1), DOG)[1]
    (error,), journal = ask(peer.url, timeout_seconds=0.4)
    assert (str(error), journal) == ("no reply (TimeoutError)", ["unconfirmed"])
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert ask(f"http://127.0.0.1:{unheard.getsockname()[1]}")[1] == ["free"] * 3


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({}, {"max_tokens": 2048}),
        ({"add": {"max_tokens": 9}}, {"max_tokens": 9}),
        ({"add": {"max_completion_tokens": 9}}, {"max_completion_tokens": 9}),
        ({"drop": ["max_tokens"]}, {"max_completion_tokens": 2048}),
        ({"add": {"max_tokens": 9}, "drop": ["max_tokens"]}, {"max_completion_tokens": 9}),
    ],
)
def test_one_limit_on_output_tokens_is_always_sent(peer, options, limit):
    ask(peer.url, **options)
    assert {name: value for name, value in json.loads(peer.calls[0].body).items() if "max" in name} == limit


@pytest.mark.parametrize(
    "options",
    [
        {"drop": ["max_tokens", "max_completion_tokens"]},
        *({"add": each} for each in [{"max_tokens": -1}, {"max_tokens": "9"}, {"n": 3}, {"stream": True}]),
    ],
)
def test_settings_that_would_leave_a_call_unbounded_are_refused(options):
    with pytest.raises(DeferralError, match=f"^{next(iter(options))}: "):
        validate_options(ChatOptions, {"url": "http://localhost", "model": "m"} | options)


@pytest.mark.parametrize(
    ("refused", "response", "refusals"),
    [
        (b'"enum"', failure(400, None, 'Invalid schema: " is not allowed', param="response_format"), 1),
        (b'"enum"', google_failure(400, "The specified schema produces a constraint that has too many states."), 1),
        (b'"response_format"', (422, {"detail": "Unexpected fields in the request: {'response_format'}"}), 2),
        (b'"temperature"', failure(400, "unsupported_value", param="temperature"), 1),
        (b'"max_tokens"', failure(400, "unsupported_parameter", "Use 'max_completion_tokens' instead."), 1),
    ],
)
def test_a_field_that_is_refused_is_left_out_from_then_on(peer, refused, response, refusals):
    peer.respond = lambda call: response if refused in call.body else DOG
    assert ask(peer.url, ["one", "two"]) == (["dog", "dog"], ["free"] * refusals + ["unconfirmed"] * 2)
    keys = [call.headers["idempotency-key"] for call in peer.calls]
    assert len(set(keys)) == refusals + 1
    assert b'_tokens":2048' in peer.calls[-1].body


@pytest.mark.parametrize("text", ["My credit balance is too low", "API key not valid", "schema", "temperature"])
def test_an_error_that_quotes_the_input_is_about_that_input_alone(peer, text):
    peer.respond = lambda call: failure(400, None, f"Can't read: {text}") if text.encode() in sent(call) else DOG

    def sent(call):
        return json.loads(call.body)["messages"][1]["content"].encode()

    (error, label), _ = ask(peer.url, [text, "another"])
    assert (error.broken, label, text in str(error), len(peer.calls)) == (False, "dog", False, 2)


WORDS = st.sampled_from(["error", "choices", "code", "message", "details", "retryDelay", "reason", "param", "0"])
JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=5) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.sampled_from([200, 400, 429, 500]), JSON)
def test_a_reply_of_any_shape_is_a_completion_or_an_error_of_ours(status, document):
    found = failure_in(RemoteReply(status, {}, document), b"")
    assert isinstance(found, ExpertError) or (status == 200 and "choices" in document)


@settings(max_examples=40)
@given(st.text(min_size=1) | st.just("\ufdfa" * 500), st.none() | st.text(), st.integers(1, 5000))
def test_the_worst_case_covers_a_token_for_every_byte_and_the_whole_output_limit(text, note, limit):
    prices = {"input": 3, "output": 7}
    options = ChatOptions(url="http://localhost", model="m", price_per_million=prices, add={"max_tokens": limit})
    client = ChatClient(options, ["cat", "dog"])
    asked = Input(KINDS["text"], text, None if note is None else json.dumps({"note": note}).encode())
    prompt = "".join(each["content"] for each in client._prompt.messages(asked))
    tokens = max(len(each.encode()) for each in (prompt, unicodedata.normalize("NFKC", prompt)))
    estimate, worst_case = client.quote(asked)
    assert 0 < estimate <= worst_case >= (3 * tokens + 7 * limit) / 1e6


def test_estimates_follow_the_counts_and_the_worst_case_covers_a_server_that_passed_it():
    estimator = CostEstimator(TokenPrices(input=1e6, output=1e6), output_limit=100)
    estimator.usage({"prompt_tokens": 50, "completion_tokens": 7}, PromptSize(100))
    assert estimator.quote(PromptSize(1000)) == pytest.approx((507, 256 + 1000 + 100))
    estimator.usage({"prompt_tokens": 50, "completion_tokens": 5000}, PromptSize(100))
    assert estimator.quote(PromptSize(100)).worst_case == pytest.approx(5050)
