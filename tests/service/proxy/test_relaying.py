import gzip
import http.client
import sqlite3
import threading
from contextlib import closing
from unittest.mock import patch

import httpx
import pytest

from service.errors import ModelError, UnavailableError
from service.ledger import relays
from service.ledger.relays import RelayRow
from service.models.scoring import Scorer
from service.prediction.consult import ExpertCaller
from service.scheduling.clock import DAY
from tests.kit.chats import EASY, HARD, KEY, ROUTE, ask, chat, relayed, source
from tests.kit.provider import DROP, EVENT_STREAM, Reply, whole
from tests.kit.server import eventually

sqlite_only = pytest.mark.databases("sqlite")


@sqlite_only
def test_another_route_is_relayed_byte_for_byte(proxy, provider):
    started, packed = proxy("--upstream", f"{provider.url}/openai/v2/"), gzip.compress(b"\xff" * 99)
    cookies = [("set-cookie", "a=1"), ("set-cookie", "b=2")]
    provider.script(Reply(307, packed, [("content-encoding", "gzip"), ("location", "/elsewhere"), *cookies]))
    headers = {"content-type": "audio/wav", "accept-encoding": "gzip", "api-key": KEY, "deferral-key": "ours"}
    body = bytes(range(256)) * 1000
    with started.http.stream("PUT", "/v1/files/a%2Fb?x=%20&x=2", content=body, headers=headers) as reply:
        assert (reply.status_code, b"".join(reply.iter_raw()), source(reply)) == (307, packed, "relayed")
    assert reply.headers.get_list("set-cookie") == ["a=1", "b=2"]
    (call,) = provider.calls
    assert (call.method, call.path, call.body) == ("PUT", "/openai/v2/files/a%2Fb?x=%20&x=2", body)
    sent = {name: value for name, value in reply.request.headers.items() if name not in ("connection", "deferral-key")}
    assert call.headers == sent | {"host": provider.url.removeprefix("http://")}
    httpx.get(f"{started.url}/v1/models", trust_env=False)
    assert "cookie" not in provider.calls[1].headers


@sqlite_only
def test_a_reply_with_a_length_and_no_body_is_relayed(proxy, provider):
    provider.script(Reply(304, headers={"content-length": 9}), Reply(200, b"123456789"))
    started = proxy()
    assert started.http.get("/v1/models").status_code == 304
    assert started.http.head("/v1/models").headers["content-length"] == "9"
    assert "Traceback" not in started.log


@sqlite_only
def test_a_path_cannot_leave_the_upstreams_base(proxy, provider):
    with closing(http.client.HTTPConnection("127.0.0.1", proxy().port)) as connection:
        connection.request("GET", "/v1/%2e%2e/admin")
        assert (connection.getresponse().status, provider.calls) == (400, [])


def test_relayed_prompts_are_listed_with_their_reasons_and_are_in_no_other_figure(taught):
    proxy = taught()
    bodies = [chat(EASY, system="New\x00 rules."), chat(system="New\x00 rules."), chat(EASY, n=2), chat(EASY, form={})]
    assert {source(ask(proxy, each)) for each in bodies} == {"relayed"}
    proxy.get("/v1/files/file-1")
    eventually(lambda: relayed(proxy) == {"other_prompt": 2, "several_choices": 1, "free_text": 1, "other_route": 1})
    first, *others = proxy.get("/stats/now")["proxy"]["prompts"]
    assert (first["requests"], first["excerpt"], first["classes"]) == (2, "New rules.", ["cat", "dog", "fox"])
    assert sorted(each["excerpt"] for each in others) == ["GET /v1/files", "Name the pet.", "Name the pet."]
    assert (proxy.get("/stats")["requests"], proxy.metric("deferral_relayed_total", reason="other_prompt")) == (0, 2)


def test_only_common_new_and_recent_prompts_keep_a_row_and_no_count_is_lost(ledger):
    with ledger.write(alone=True) as transaction:
        now = transaction.now
        rows = [RelayRow(f"p{index}", "other_prompt", "m", "text", "[]", 1, now + index) for index in range(300)]
        stale = RelayRow("stale", "free_text", "m", "text", "[]", 999, now - 8 * DAY)
        relays.add(transaction, [*rows, stale, rows[0]._replace(id="common", requests=9)])
        kept = {each.id: each.requests for each in relays.every(transaction)}
    assert (len(kept) <= 102, sum(kept.values())) == (True, 1308)
    assert (kept["common"], kept["p299"], kept["free_text"], "stale" in kept) == (9, 1, 999, False)


@sqlite_only
def test_a_stream_is_passed_on_as_it_comes_and_ends_when_its_caller_leaves(proxy, provider):
    provider.script(Reply(200, (b"data: 1\n\n", threading.Event()), EVENT_STREAM))
    with proxy().http.stream("POST", ROUTE, json=chat(form={}, stream=True)) as reply:
        assert next(reply.iter_raw()) == b"data: 1\n\n"
    assert provider.calls[0].hung_up.wait(10)


@sqlite_only
def test_a_reply_that_breaks_off_or_takes_too_long_never_looks_whole(proxy, provider):
    started, never = proxy("--upstream-timeout-seconds", 0.5), threading.Event()
    provider.script(Reply(200, (b"a", DROP)), Reply(200, (b"a", never)), Reply(200, after=never))
    for _ in range(2):
        with pytest.raises(httpx.RemoteProtocolError):
            started.get("/v1/models")
    assert started.http.get("/v1/models").status_code == 504


@sqlite_only
def test_an_unreachable_upstream_and_a_long_body_get_errors_in_openais_shape(proxy, provider):
    started = proxy("--max-body-bytes", 2000)
    reply = ask(started, chat("a" * 2000))
    assert (reply.status_code, reply.json()["error"]["message"]) == (
        413,
        "the body is too large: the limit is 2,000 bytes",
    )
    assert "ends in /v1" in started.http.post("/chat/completions", json=chat()).json()["error"]["message"]
    provider.__exit__()
    reply = ask(started)
    assert (reply.status_code, "can't be reached" in reply.json()["error"]["message"]) == (502, True)


@sqlite_only
def test_when_the_model_fails_the_request_is_relayed_and_counted(taught, provider):
    proxy = taught()
    with patch.object(Scorer, "score", side_effect=ModelError("it broke")):
        replies = [ask(proxy, chat(EASY)) for _ in range(8)]
    assert {(source(each), each.status_code) for each in replies} == {("relayed", 200)}
    eventually(lambda: relayed(proxy) == {"failed": 8})
    eventually(lambda: source(ask(proxy, chat(EASY))) == "model")


@sqlite_only
def test_while_the_ledger_is_stuck_requests_are_relayed_once_each_and_counted_later(taught, provider, database):
    proxy = taught("--ledger-timeout-seconds", 0.5)
    with closing(sqlite3.connect(database.removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [source(ask(proxy, chat(each))) for each in (HARD, EASY, EASY)] == 3 * ["relayed"]
        assert proxy.get("/readyz") == {"status": "ok"}
    eventually(lambda: relayed(proxy) == {"failed": 3} and not proxy.get("/stats")["pending"])
    assert (len(provider.calls), proxy.get("/stats")["money"]["consultations"]) == (3, 0)
    assert source(ask(proxy, chat(EASY))) == "model"  # After those that were waiting.
    assert proxy.get("/stats")["savings"]["consultations"] == 1


@sqlite_only
def test_a_reply_that_was_paid_for_is_delivered_though_it_cannot_be_recorded(taught, provider):
    proxy = taught()
    with patch.object(ExpertCaller, "_settle", side_effect=UnavailableError("away")):
        reply = ask(proxy)
    assert (reply.json(), source(reply), len(provider.calls)) == (whole(chat(), "dog"), "expert", 1)
