"""Accepted work gets its answer, and the rest gets 503 with nothing recorded."""

import asyncio
import functools
import time
from collections import Counter

import pytest

from deferral_client import Client
from model_store.inputs import ImageSpec
from model_store.remote.answers import ExpertOptions
from service.experts.line import SharedBoard, WaitingLine
from tests.kit.bundles import HARD, publish
from tests.kit.chat import Provider

pytestmark = pytest.mark.databases("sqlite")

DEFERRED, ANSWERED = {"text": "one two three four five"}, {"text": "one"}


def endings(server, inputs):
    results = server.post("/predict/batch", inputs=inputs)["results"]
    return Counter(each.get("answered_by") or each["status"] for each in results)


@pytest.mark.process
def test_a_batch_that_reaches_one_of_many_workers_uses_the_whole_concurrency_and_is_answered(text_llm, peer):
    peer.respond = provider = Provider(2, 10, seconds=0.5)
    server = text_llm("--workers", 4, concurrency=16, timeout_seconds=2)
    assert endings(server, [DEFERRED] * 96) == {"expert": 96}
    assert provider.most_at_once == 16


def test_what_would_not_be_in_time_gets_503_leaves_no_trace_and_is_answered_when_it_comes_again(text_llm, peer):
    peer.respond = Provider(2, 10, seconds=0.3)
    server = text_llm(concurrency=2, timeout_seconds=1.5)
    server.predict(DEFERRED)
    found = endings(server, [DEFERRED] * 12 + [ANSWERED])
    assert (found.keys(), found["model"], found["expert"] <= 8) == ({"expert", "model", 503}, 1, True)
    stats = server.get("/stats")
    assert (stats["requests"], stats["fallbacks"], len(peer.calls)) == (2 + found["expert"], 0, 1 + found["expert"])
    with Client(server.url) as client:
        assert {each.answered_by for each in client.predict_batch([DEFERRED] * 12)} == {"expert"}
    assert len(peer.calls) == 13 + found["expert"]


@pytest.mark.parametrize(("status", "least"), [(503, 64), (502, 32)])
def test_a_short_outage_does_not_drop_the_line(text_llm, peer, monkeypatch, status, least):
    monkeypatch.setattr("model_store.remote.client._FIRST_BACKOFF_SECONDS", 0.1)
    ends, provider = functools.cache(lambda: time.monotonic() + 0.6), Provider(2, 10)
    peer.respond = lambda call: (status, {}) if time.monotonic() < ends() else provider(call)
    assert endings(text_llm(concurrency=8), [DEFERRED] * 64)["expert"] >= least


def test_audits_give_way_when_the_line_is_full(text_llm, peer):
    peer.respond = Provider(2, 10, seconds=0.2)
    server = text_llm("--max-waiting", 3)
    server.set_policy(audit_rate=1)
    assert endings(server, [ANSWERED] * 10) == {"model": 10}
    assert len(server.get("/decisions", audited=True)["decisions"]) == 3


def test_a_model_as_the_expert_refuses_rather_than_falls_back(serve, store):
    publish(store, "big", spec=ImageSpec(height=6, width=6))
    server = serve("--expert", "model:big", "--max-waiting", 20)
    results = server.http.post("/predict/batch", files=[("file", HARD)] * 30).json()["results"]
    assert Counter(each.get("answered_by") or each["status"] for each in results) == {"expert": 20, 503: 10}


def lines(count, concurrency):
    board = SharedBoard(count)
    return [WaitingLine(board, each, ExpertOptions(concurrency=concurrency), max_waiting=100) for each in range(count)]


def test_workers_take_turns_in_the_order_of_arrival():
    async def run():
        order, (first, second) = [], lines(2, concurrency=1)

        async def call(line, name):
            async with line.turn():
                order.append(name)
                await asyncio.sleep(0.01)

        await asyncio.gather(*(call(line, name) for name, line in enumerate([first, first, second, first, second])))
        return order

    assert asyncio.run(run()) == [0, 1, 2, 3, 4]


def test_the_places_of_a_worker_that_has_died_go_to_the_others(monkeypatch):
    monkeypatch.setattr("service.experts.line._STALE_SECONDS", 0.2)

    async def run():
        dead, living = lines(2, concurrency=1)
        started = time.monotonic()
        async with dead.turn(), asyncio.timeout(5), living.turn():
            return time.monotonic() - started

    assert asyncio.run(run()) >= 0.2
