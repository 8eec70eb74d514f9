import asyncio
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import httpx
import pytest

from service.accounting.goal import GoalTotals
from service.ledger import decisions
from service.models.scoring import Scorer
from tests.kit.chats import EASY, HARD, KEY, ROUTE, ask, by_tool, chat, relayed, source
from tests.kit.provider import DROP, EVENT_STREAM, Reply, error, events, usage, whole
from tests.kit.server import eventually

PRICES = ("--price-per-million", "input=1000,output=2000")
sqlite_only = pytest.mark.databases("sqlite")


def decision_of(proxy, reply):
    return proxy.get(f"/decisions/{reply.headers['deferral-id']}")


def test_a_deferral_is_the_callers_own_request_and_its_class_and_tokens_are_recorded(taught, provider):
    proxy, sent = taught(*PRICES), json.dumps(chat(), indent=3).encode()
    answer = json.dumps(whole(chat(), "dog"), indent=1).encode()
    provider.script(Reply(200, answer, {"x-ratelimit-remaining-requests": "7"}))
    headers = {"authorization": f"Bearer {KEY}", "openai-project": "p", "content-type": "application/json"}
    reply = proxy.http.post(f"{ROUTE}?api-version=1", content=sent, headers=headers)
    assert (reply.content, source(reply), reply.headers["x-ratelimit-remaining-requests"]) == (answer, "expert", "7")
    (call,) = provider.calls
    assert (call.path, call.body) == (f"{ROUTE}?api-version=1", sent)
    assert headers.items() <= call.headers.items()
    assert decision_of(proxy, reply)["label"] == "dog"
    tokens, figures = usage(chat(), "dog"), proxy.get("/stats")["experts"]["default"]
    assert (figures["input_tokens"], figures["output_tokens"]) == (tokens["prompt_tokens"], tokens["completion_tokens"])
    assert figures["spent"] == pytest.approx(0.001 * tokens["prompt_tokens"] + 0.002 * tokens["completion_tokens"])


@sqlite_only
def test_the_models_answer_makes_no_call_and_has_no_tokens(taught, provider):
    proxy = taught()
    reply = ask(proxy, chat(EASY))
    assert (source(reply), provider.calls) == ("model", [])
    assert reply.json()["choices"][0]["message"]["content"] == '{"label":"cat"}'
    assert reply.json()["usage"] == {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    assert decision_of(proxy, reply)["answered_by"] == "model"


@sqlite_only
def test_the_model_ends_a_tool_call_as_the_provider_does(taught):
    proxy = taught(body=chat(form=by_tool()))
    replies = [ask(proxy, chat(text, by_tool())) for text in (HARD, EASY)]
    assert [(source(each), each.json()["choices"][0]["finish_reason"]) for each in replies] == [
        *(("expert", "stop"), ("model", "stop"))
    ]


@sqlite_only
def test_a_deferred_stream_is_passed_on_as_it_comes(taught, provider):
    proxy, go_on = taught(), threading.Event()
    body = chat(stream=True, stream_options={"include_usage": True})
    first, *rest = events(body, "fox")
    provider.script(Reply(200, (first, go_on, *rest), EVENT_STREAM))
    with proxy.http.stream("POST", ROUTE, json=body) as reply:
        pieces = reply.iter_raw()
        assert next(pieces) == first
        go_on.set()
        assert b"".join(pieces) == b"".join(rest)
    assert decision_of(proxy, reply)["label"] == "fox"
    assert proxy.get("/stats")["experts"]["default"]["input_tokens"] == usage(body, "fox")["prompt_tokens"]


@sqlite_only
def test_an_answer_is_recorded_though_its_caller_has_gone(taught, provider):
    proxy, go_on, body = taught(), threading.Event(), chat(stream=True)
    first, *rest = events(body, "fox")
    provider.script(Reply(200, (first, go_on, *rest), EVENT_STREAM))
    with proxy.http.stream("POST", ROUTE, json=body) as reply:
        pass
    go_on.set()
    eventually(lambda: decision_of(proxy, reply)["label"] == "fox")


@sqlite_only
def test_a_reply_that_is_compressed_unasked_is_read(taught, provider):
    proxy = taught()
    provider.script(Reply(200, gzip.compress(json.dumps(whole(chat(), "fox")).encode()), {"content-encoding": "gzip"}))
    reply = ask(proxy)
    assert (reply.json(), decision_of(proxy, reply)["label"]) == (whole(chat(), "fox"), "fox")


def test_errors_come_back_unchanged_and_count_against_neither_the_bill_nor_the_goal(taught, provider):
    proxy = taught(*PRICES)
    proxy.set_policy(goal={"agreement": 0.95})
    failures = [error(status, "no", f"Bad key {KEY}", {"retry-after": "9"}) for status in 2 * (400, 401, 429, 500)]
    provider.script(*failures)
    for failure in failures:
        reply = ask(proxy)
        assert (reply.status_code, reply.json(), reply.headers["retry-after"]) == (failure.status, failure.body, "9")
        assert (source(reply), decision_of(proxy, reply)["label"]) == ("expert", None)
    assert (proxy.get("/stats")["money"]["spent"], len(provider.calls)) == (0, 8)
    assert ask(proxy).status_code == 200  # No breaker has opened.
    assert proxy.get("/stats")["agreement"]["final"]["value"] == 1
    assert proxy.get("/stats/now")["goal"]["estimate"] == 1
    assert KEY not in proxy.log


@sqlite_only
def test_an_answer_that_is_no_class_is_returned_and_billed_but_not_learnt(taught, provider):
    proxy = taught(*PRICES)
    provider.answer = lambda text: "wolf"
    reply = ask(proxy)
    assert (reply.json(), decision_of(proxy, reply)["label"]) == (whole(chat(), "wolf"), None)
    assert proxy.get("/stats")["money"]["spent"] > 0
    provider.answer = lambda text: "dog"
    ask(proxy)
    savings = proxy.get("/stats")["savings"]
    assert (savings["consultations"], savings["money"]["value"]) == (0, 0)  # The app would have paid for both.


@sqlite_only
def test_a_requests_user_is_the_reference_by_which_its_input_is_erased(taught):
    proxy = taught()
    replies = [ask(proxy, chat(user=each)) for each in ("customer-17", "a\nb")]
    assert [decision_of(proxy, each)["reference"] for each in replies] == ["customer-17", None]


@sqlite_only
def test_an_answer_that_is_no_class_is_a_miss_in_an_audit_and_none_in_a_deferral(taught, provider):
    proxy = taught()
    provider.answer = lambda text: "wolf"
    proxy.set_policy(audit_rate=1)
    assert [source(ask(proxy, chat(each))) for each in (EASY, HARD, HARD, HARD)] == ["model", *3 * ["expert"]]
    eventually(lambda: proxy.get("/stats")["audits"] == 1)
    assert proxy.get("/stats")["agreement"]["final"]["value"] == 0.75


@sqlite_only
def test_a_burst_that_the_model_is_slow_to_take_stays_under_a_spent_cap(taught, provider):
    proxy, score = taught("--ledger-timeout-seconds", 1.5), Scorer.score
    proxy.set_policy(max_consultations={"count": 0, "per": "hour"})
    one_at_a_time = asyncio.Lock()

    async def slowly(scorer, tensors):
        async with one_at_a_time:
            await asyncio.sleep(0.15 * len(tensors))
        return await score(scorer, tensors)

    with patch.object(Scorer, "score", slowly), ThreadPoolExecutor(16) as pool:
        assert set(map(source, pool.map(lambda _: ask(proxy), range(16)))) == {"model"}
    assert provider.calls == []


@sqlite_only
def test_a_call_that_breaks_off_is_an_error_for_the_caller_and_may_have_been_billed(taught, provider):
    proxy, body = taught(*PRICES), chat(stream=True)
    provider.script(DROP, Reply(200, (*events(body, "fox")[:2], DROP), EVENT_STREAM))
    reply = ask(proxy)
    assert (reply.status_code, reply.json()["error"]["message"][:30]) == (502, "the upstream's reply broke off")
    with pytest.raises(httpx.RemoteProtocolError):
        ask(proxy, body)
    eventually(lambda: proxy.get("/stats")["money"]["consultations"] == 2)
    assert len(provider.calls) == 2


def test_an_audit_sends_the_callers_request_after_the_models_answer(taught, provider):
    proxy, go_on = taught(), threading.Event()
    proxy.set_policy(audit_rate=1)
    provider.script(Reply(200, whole(chat(), "fox"), after=go_on))
    reply = ask(proxy, chat(EASY))
    assert source(reply) == "model"
    go_on.set()
    eventually(lambda: proxy.get("/stats")["audits"] == 1)
    assert [(each.json, each.headers["authorization"]) for each in provider.calls] == [(chat(EASY), f"Bearer {KEY}")]
    assert proxy.get("/stats")["agreement"]["final"]["value"] == 0


def test_a_cap_holds_for_requests_that_come_at_once_and_the_model_answers_the_rest(taught, provider):
    proxy = taught()
    proxy.set_policy(max_consultations={"count": 3, "per": "month", "pace": "none"})
    with ThreadPoolExecutor(8) as pool:
        sources = [source(each) for each in pool.map(lambda _: ask(proxy), range(24))]
    assert sources.count("expert") == len(provider.calls) == 3
    assert set(sources) == {"expert", "model"}


@sqlite_only
def test_a_cap_in_money_goes_by_each_requests_own_limit_on_tokens(taught):
    proxy = taught("--price-per-million", "input=1,output=1000")
    proxy.set_policy(max_spend={"amount": 1, "per": "hour"})
    sources = [source(ask(proxy, chat(max_tokens=limit))) for limit in (20, 128_000, 20, None)]
    assert sources == ["expert", "model", "expert", "model"]


@sqlite_only
def test_the_preview_prices_calls_as_they_were_billed_after_a_restart(taught):
    proxy = taught(*PRICES)
    ask(proxy)
    proxy.stop()
    spent = proxy.start().get("/stats")["money"]["spent"]
    assert proxy.post("/policy/preview")["current"]["spend"] == pytest.approx(spent)


@sqlite_only
def test_with_no_budget_and_nothing_learnt_the_caller_is_told_why(proxy, provider):
    started = proxy()
    ask(started)
    started.set_policy(max_consultations={"count": 1, "per": "month"})
    reply = ask(started)
    assert (reply.status_code, reply.json()["error"]["code"]) == (429, "budget_spent")
    assert (len(provider.calls), relayed(started)) == (1, {})
    assert started.get("/stats/now")["goal"]["estimate"] == started.get("/stats")["agreement"]["final"]["value"] == 1


@sqlite_only
def test_predict_never_calls_the_upstream(taught, provider):
    assert taught().predict({"text": HARD})["reason"] == "expert_failed"
    assert provider.calls == []


@sqlite_only
def test_under_a_goal_an_audit_that_gets_no_class_stands_for_misses(taught, provider, ledger):
    proxy = taught()
    provider.answer = lambda text: "wolf"
    decision_id, sums = ask(proxy).headers["deferral-id"], GoalTotals()
    with ledger.read() as transaction:
        sums.count(replace(decisions.get(transaction, decision_id), disagreement=0.1, audit_probability=0.25))
    # It stands for three answers of the model's, each with a miss where a tenth of one was expected.
    assert (sums.requests, sums.model_labels, sums.lost_weight, sums.surprise) == (1, 0, 0, pytest.approx(2.7))


@sqlite_only
@pytest.mark.parametrize(
    "cap",
    [
        {"max_consultations": {"count": 1, "per": "month"}},
        {"max_spend": {"amount": 1, "per": "month"}},
        {"experts": {"default": {"max_consultations": {"count": 1, "per": "month"}}}},
    ],
)
def test_under_a_goal_no_audit_passes_a_spent_cap(taught, provider, cap):
    proxy = taught("--price-per-million", "input=0,output=0")
    proxy.set_policy(price=1)
    ask(proxy)
    proxy.set_policy(goal={"agreement": 0.5}, **cap)
    with patch("service.prediction.turns.random.random", return_value=0):  # Any chance of an audit comes up.
        assert [source(ask(proxy, chat(each))) for each in (EASY, HARD)] == ["model", "model"]
    proxy.stop()  # It waits for audits.
    assert len(provider.calls) == 1
