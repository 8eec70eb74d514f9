import csv
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from deferral import adopt
from deferral.learning.cases import read_cases
from model_store.store import Store
from service.errors import ModelError
from service.export.cases import export_cases
from service.ledger.totals import ALL_TIME
from service.models.scoring import Scorer
from tests.kit.bundles import publish_text
from tests.kit.chats import EASY, KEY, ROUTE, ask, by_schema, chat, question, relayed, schema, source
from tests.kit.provider import EVENT_STREAM, Reply, error, events
from tests.kit.server import StartError, eventually

sqlite_only = pytest.mark.databases("sqlite")
SPAM = chat("buy now", by_schema(schema({"type": "boolean"})), system="Is it spam?")


def task_of(proxy):
    return proxy.get("/stats/now")["proxy"]["task"]


def test_the_first_question_becomes_the_task_is_printed_and_outlives_a_restart(proxy):
    started = proxy()
    assert (source(ask(started, chat(form={}))), task_of(started)) == ("relayed", None)
    assert [source(ask(started, each)) for each in (chat(), SPAM)] == ["expert", "relayed"]
    task = {"id": question(chat()).task.id, "model": "mock", "instructions": "Name the pet."}
    assert (task_of(started), started.get("/model")["classes"]) == (task, ["cat", "dog", "fox"])
    assert started.log.count(f"the task is {task['id']}: mock, told 'Name the pet.', chooses among 3 classes") == 1
    started.stop()
    started.start()
    assert [source(ask(started, each)) for each in (SPAM, chat())] == ["relayed", "expert"]
    assert (started.get("/stats")["requests"], started.get("/policy")["goal"]["agreement"]) == (2, 0.95)
    assert started.get("/model")["warnings"] == []


@sqlite_only
def test_a_prompt_that_is_refused_is_no_task_but_one_that_meets_an_outage_is(proxy, provider):
    started = proxy()
    provider.script(error(404, "model_not_found"), error(429, "rate_limit_exceeded"))
    replies = [ask(started, chat(model="mcok")), ask(started)]
    assert [(each.status_code, source(each)) for each in replies] == [(404, "relayed"), (429, "expert")]
    assert task_of(started)["model"] == "mock"


@pytest.mark.process
@sqlite_only
def test_workers_agree_on_one_task_and_no_file_or_log_has_the_callers_key(proxy, provider, store, tmp_path):
    started = proxy("--workers", 2, "--log-decisions")
    provider.answer = lambda text: True if text == "buy now" else "dog"
    with ThreadPoolExecutor(16) as pool:
        sources = [source(each) for each in pool.map(lambda body: ask(started, body), 16 * [chat(), SPAM])]
    assert sorted([set(sources[::2]), set(sources[1::2])], key=sorted) == [{"expert"}, {"relayed"}]
    assert (len(provider.calls), started.get("/stats")["requests"], Store(store).versions("default")) == (
        32,
        16,
        [1, 2],
    )
    assert started.stop() == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()] == []


@sqlite_only
@pytest.mark.parametrize("stream", [False, True])
def test_with_classes_the_task_is_the_first_request_that_gets_a_bare_word(proxy, provider, stream):
    started = proxy("--classes", "Cat", "Dog")
    provider.answer = lambda text: "Dogs are loyal." if text == "a poem" else "dog."
    assert source(ask(started, chat("a poem", {}, "Write.", stream=stream))) == "relayed"
    eventually(lambda: relayed(started) == {"not_a_class": 1})
    reply = ask(started, chat(form={}, stream=stream))
    assert (source(reply), started.get(f"/decisions/{reply.headers['deferral-id']}")["label"]) == ("expert", "Dog")
    assert "dog." in reply.text
    assert (len(provider.calls), task_of(started)["instructions"]) == (2, "Name the pet.")


@sqlite_only
def test_a_stream_is_held_only_while_it_may_be_a_bare_word(proxy, provider):
    body = chat(form={}, stream=True)
    start = events(body, "Once upon a time")[:2]
    provider.script(Reply(200, (*start, threading.Event()), EVENT_STREAM))
    with proxy("--classes", "cat", "dog").http.stream("POST", ROUTE, json=body) as reply:
        assert next(reply.iter_raw()) == b"".join(start)


def test_an_adopted_prompt_starts_from_nothing_and_learns_only_its_own_answers(
    taught, provider, store, database, ledger, tmp_path, capsys
):
    proxy, changed = taught(), chat(EASY, system="Name the pet that isn't meant.")
    assert [source(ask(proxy, each)) for each in (chat(), chat(EASY), changed)] == ["expert", "model", "relayed"]
    flags = ["--store", str(store), "--database", database]
    (prompt,) = eventually(lambda: proxy.get("/stats/now")["proxy"]["prompts"])
    adopt.main(flags)
    assert prompt["id"] in capsys.readouterr().out
    assert proxy.log.count(f"`deferral adopt {prompt['id']}`") == 1
    adopt.main([prompt["id"], *flags])
    assert [source(ask(proxy, each)) for each in (changed, chat(EASY))] == ["expert", "relayed"]
    assert (proxy.get("/stats")["requests"], task_of(proxy)["id"]) == (3, prompt["id"])

    def texts(path):
        return [row["text"] for row in csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines())]

    read_cases(ledger, Store(store), Store(store).open("default"), tmp_path / "round.csv")
    with ledger.read() as transaction:
        export_cases(transaction, ALL_TIME, tmp_path / "export.csv")
    assert texts(tmp_path / "round.csv") == texts(tmp_path / "export.csv") == [EASY]
    with pytest.raises(SystemExit, match="no relayed prompt with classes has the id 'typo'"):
        adopt.main(["typo", *flags])


@sqlite_only
def test_a_version_that_learnt_no_prompt_is_not_served(taught, store):
    proxy = taught()
    Store(store).promote("default", publish_text(store).version)
    assert "learnt by a proxy" in eventually(lambda: proxy.get("/model")["warnings"])[0]
    assert source(ask(proxy, chat(EASY))) == "model"


@sqlite_only
@pytest.mark.parametrize("stream", [False, True])
def test_a_second_proxy_takes_the_second_task(proxy, provider, tmp_path, stream):
    first = proxy()
    provider.answer = lambda text: True if text == "buy now" else "dog"
    with pytest.raises(StartError, match="give this one --model NAME"):
        proxy("--upstream", first.url)
    second = proxy("--upstream", first.url, "--model", "second", "--database", f"sqlite:///{tmp_path}/second.db")
    replies = [ask(second, each | {"stream": stream}) for each in (chat(), chat(), SPAM, SPAM, SPAM, chat(form={}))]
    assert [source(each) for each in replies] == [*5 * ["expert"], "relayed"]
    assert [(task_of(each)["instructions"], each.get("/stats")["requests"]) for each in (first, second)] == [
        *(("Name the pet.", 2), ("Is it spam?", 3))
    ]
    assert [each.headers["authorization"] for each in provider.calls] == 6 * [f"Bearer {KEY}"]
    eventually(lambda: relayed(second) == {"other_prompt": 2, "free_text": 1})


@sqlite_only
def test_a_task_that_the_first_proxy_failed_on_is_not_taken_by_the_second(taught, proxy, tmp_path):
    second = proxy("--upstream", taught().url, "--model", "second", "--database", f"sqlite:///{tmp_path}/second.db")
    with patch.object(Scorer, "score", side_effect=ModelError("it broke")):
        assert ask(second).headers["deferral-reason"] == "failed"
    assert task_of(second) is None


@sqlite_only
def test_a_truth_may_not_name_another_tasks_class(proxy):
    started = proxy()
    truth = f"/decisions/{ask(started).headers['deferral-id']}/truth"
    assert [started.http.put(truth, json={"label": each}).status_code for each in ("yet", "fox")] == [422, 200]


@sqlite_only
def test_each_of_two_proxies_takes_its_own_key_and_a_refusal_by_the_first_makes_no_task(proxy, provider, key, tmp_path):
    of_first = key("app", "client")["authorization"].split()[1]
    second = proxy("--upstream", proxy().url, "--model", "second", "--database", f"sqlite:///{tmp_path}/second.db")
    assert ask(second, **{"deferral-key": of_first}).status_code == 401
    assert source(ask(second, **{"deferral-key": f"none, {of_first}"})) == "expert"
    assert (task_of(second), ["deferral-key" in each.headers for each in provider.calls]) == (None, [False])


@sqlite_only
def test_with_keys_deferrals_own_goes_in_its_header_and_never_upstream(taught, provider, key):
    proxy = taught()
    ours, monitor = (key(role, role)["authorization"].split()[1] for role in ("client", "monitor"))
    eventually(lambda: proxy.http.get("/v1/models").status_code == 401)
    provider.calls.clear()
    refused = ask(proxy, authorization=f"Bearer {ours}")
    assert (refused.status_code, "Deferral-Key" in refused.json()["error"]["message"]) == (401, True)
    assert ask(proxy, **{"deferral-key": monitor}).status_code == 403
    assert source(ask(proxy, **{"deferral-key": ours})) == "expert"
    (call,) = provider.calls
    assert ours not in json.dumps(call.raw_headers)


@sqlite_only
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "--role admin`\n"),
        (["--upstream", "api.openai.com"], "give the app's base URL"),
        (["--upstream", "https://me:secret@example.test/v1"], "leave out any password"),
        (["--upstream", "http://localhost:8000/v1", "--port", "8000"], "the proxy's own"),
        (["--price-per-million", "input=1"], "output: Field required. Write it as input=2.5,output=10"),
        (["--classes", "a", "A"], "--classes takes 2 to 1,000 different names"),
        (["--model", "default@1"], "a name with no version"),
    ],
)
def test_a_bad_start_is_refused_with_its_cause(proxy, flags, message):
    with pytest.raises(StartError, match=message) as refusal:
        proxy(*flags, env={"DEFERRAL_NO_AUTH": "1"})
    assert "secret" not in str(refusal.value)


@sqlite_only
def test_a_proxy_leaves_an_ordinary_model_alone(proxy, store):
    publish_text(store)
    with pytest.raises(StartError, match="wasn't learnt by a proxy; give --model NAME"):
        proxy()
