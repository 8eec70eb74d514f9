"""Apps that use OpenAI's own package, or LangChain, and change nothing but their base URL."""

import asyncio
import enum
import json
import os
from itertools import islice
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.kit.bundles import CLASSES
from tests.kit.chats import EASY, HARD, KEY, by_schema, by_tool, chat, relayed, source, teach
from tests.kit.language_models import TOPICS, messages
from tests.kit.provider import DROP, EVENT_STREAM, Reply, error, events
from tests.kit.server import eventually

pytestmark = pytest.mark.databases("sqlite")

Kind = enum.StrEnum("Kind", CLASSES)
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


class Pet(pydantic.BaseModel):
    label: Literal[CLASSES]


class KindOfPet(pydantic.BaseModel):
    label: Kind = pydantic.Field(description="Its kind.")


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    """Keeps the user's own settings, which may turn on LangChain's tracing, from the clients."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "LANGCHAIN_", "LANGSMITH_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def client(server, kind=openai.OpenAI, max_retries=0):
    return kind(base_url=f"{server.url}/v1", api_key=KEY, max_retries=max_retries)


def completions(server):
    return client(server).chat.completions


def langchain(server, method):
    from langchain_openai import ChatOpenAI  # It takes seconds, which collecting the tests shouldn't.

    model = ChatOpenAI(base_url=f"{server.url}/v1", api_key=KEY, model="mock", max_retries=0)
    return model.with_structured_output(KindOfPet, method=method)


# Each app takes a server, and a request's model and messages, and returns the label.


def schema(server, asked):
    return json.loads(completions(server).create(**asked, **by_schema()).choices[0].message.content)["label"]


def parse(server, asked):
    return completions(server).parse(**asked, response_format=Pet).choices[0].message.parsed.label


def stream_helper(server, asked):
    with completions(server).stream(**asked, response_format=KindOfPet) as stream:
        (done,) = [event for event in stream if event.type == "content.done"]
        assert stream.get_final_completion().choices[0].message.parsed == done.parsed
    return done.parsed.label


def tool(server, asked):
    (call,) = completions(server).create(**asked, **by_tool()).choices[0].message.tool_calls
    return json.loads(call.function.arguments)["label"]


def streamed_tool(server, asked):
    with completions(server).stream(**asked, tools=[openai.pydantic_function_tool(Pet)], tool_choice="required") as got:
        (choice,) = got.get_final_completion().choices
    assert choice.finish_reason == "tool_calls"
    return choice.message.tool_calls[0].function.parsed_arguments.label


def word(server, asked):
    return completions(server).create(**asked, max_tokens=5, temperature=0).choices[0].message.content


def streamed_word(server, asked):
    return "".join(chunk.choices[0].delta.content or "" for chunk in completions(server).create(**asked, stream=True))


def async_parse(server, asked):
    async def run():
        async with client(server, openai.AsyncOpenAI) as app:
            return await app.chat.completions.parse(**asked, response_format=Pet)

    return asyncio.run(run()).choices[0].message.parsed.label


def async_stream(server, asked):
    async def run():
        async with client(server, openai.AsyncOpenAI) as app:
            return [chunk async for chunk in await app.chat.completions.create(**asked, **by_schema(), **WITH_USAGE)]

    *chunks, last = asyncio.run(run())
    assert (last.choices, last.usage.total_tokens) == ([], last.usage.prompt_tokens + last.usage.completion_tokens)
    return json.loads("".join(chunk.choices[0].delta.content or "" for chunk in chunks))["label"]


def langchain_schema(server, asked):
    return langchain(server, "json_schema").invoke(asked["messages"]).label


def langchain_tool(server, asked):
    return langchain(server, "function_calling").invoke(asked["messages"]).label


def langchain_stream(server, asked):
    return list(langchain(server, "function_calling").stream(asked["messages"]))[-1].label


@pytest.mark.parametrize(
    "app",
    [
        *(schema, parse, stream_helper, tool, streamed_tool, word, streamed_word, async_parse, async_stream),
        *(langchain_schema, langchain_tool, langchain_stream),
    ],
)
def test_an_app_reads_the_answers_of_the_model_the_expert_and_a_relay(taught, provider, app):
    assert app(provider, chat(HARD, {})) == "dog"
    (direct,) = provider.calls
    proxy = taught(body=direct.json, words=CLASSES if app in (word, streamed_word) else ())

    assert app(proxy, chat(EASY, {})) == "cat"
    assert len(provider.calls) == 1

    assert app(proxy, chat(HARD, {})) == "dog"
    assert (provider.calls[1].body, provider.calls[1].headers["authorization"]) == (direct.body, f"Bearer {KEY}")

    assert app(proxy, chat(EASY, {}, system="Name the animal.")) == "dog"
    assert eventually(lambda: relayed(proxy)) == {"other_prompt": 1}
    recorded = [(each["answered_by"], each["label"]) for each in proxy.get("/decisions")["decisions"]]
    assert sorted(recorded) == [("expert", "dog"), ("model", "cat")]


@pytest.mark.parametrize(
    ("kind", "classes", "values"),
    [
        (bool | None, ("false", "null", "true"), (False, None)),
        (enum.StrEnum("Size", "small large") | None, ("null", "large", "small"), (None, "large")),
        (enum.IntEnum("Stars", "one two three"), ("3", "1", "2"), (3, 1)),
    ],
)
def test_parse_gets_values_of_its_own_types(proxy, provider, store, kind, classes, values):
    """The model gives the first of the classes, and the provider the second of the values."""
    wanted, provider.answer = pydantic.create_model("Answer", value=kind), lambda text: values[1]

    def parsed(server, text):
        return completions(server).parse(**chat(text, {}), response_format=wanted).choices[0].message.parsed.value

    parsed(provider, HARD)
    teach(store, provider.calls[0].json, classes=classes)
    server = proxy()
    server.set_policy(goal=None)
    assert (parsed(server, EASY), parsed(server, HARD)) == values
    assert sorted(each["label"] for each in server.get("/decisions")["decisions"]) == sorted(classes[:2])


def unknown_fields(value):
    if isinstance(value, list):
        return [name for each in value for name in unknown_fields(each)]
    if isinstance(value, pydantic.BaseModel):
        return [*value.model_extra, *unknown_fields([field for _, field in value])]
    return []


@pytest.mark.parametrize("form", [by_schema(), by_tool(), {}], ids=["schema", "tool", "word"])
def test_the_models_replies_are_strictly_of_openais_types(taught, form):
    create = completions(taught(body=chat(form=form), words=() if form else CLASSES)).with_raw_response.create
    whole, streamed = create(**chat(EASY, form)), create(**chat(EASY, form), **WITH_USAGE)
    assert (source(whole), source(streamed)) == ("model", "model")
    completion = ChatCompletion.model_validate_json(whole.content, strict=True)
    *lines, done = filter(None, streamed.http_response.iter_lines())
    chunks = [ChatCompletionChunk.model_validate_json(line.removeprefix("data: "), strict=True) for line in lines]
    assert unknown_fields([completion, *chunks]) == []
    assert (done, len({chunk.id for chunk in chunks})) == ("data: [DONE]", 1)
    assert (completion.model, completion.usage.total_tokens, chunks[-1].usage.total_tokens) == ("mock", 0, 0)


@pytest.mark.parametrize("stream", [False, True])
def test_the_providers_errors_raise_what_they_would_have(taught, provider, stream):
    proxy = taught()
    create, raised = completions(proxy).create, {}
    for status in (400, 401, 403, 404, 429, 500):
        for system in ("Name the pet.", "Name the animal."):
            provider.script(error(status, "its_code", "Its message.", {"x-request-id": "req_its"}))
            with pytest.raises(openai.APIStatusError, match=r"Its message\.") as caught:
                create(**chat(system=system), stream=stream)
            assert (caught.value.code, caught.value.request_id) == ("its_code", "req_its")
            raised.setdefault(source(caught.value.response), []).append(caught.type)
    kinds = [openai.BadRequestError, openai.AuthenticationError, openai.PermissionDeniedError, openai.NotFoundError]
    assert raised["expert"] == raised["relayed"] == [*kinds, openai.RateLimitError, openai.InternalServerError]


def test_a_client_retries_when_the_provider_says_to_or_hangs_up(taught, provider):
    create = client(taught(), max_retries=2).chat.completions.with_raw_response.create
    provider.script(error(429, "rate_limit_exceeded", headers={"retry-after-ms": "1"}), DROP)
    reply = create(**chat())
    assert (reply.retries_taken, source(reply), len(provider.calls)) == (2, "expert", 3)
    provider.script(error(500, "server_error", headers={"x-should-retry": "false"}))
    with pytest.raises(openai.InternalServerError):
        create(**chat())
    assert len(provider.calls) == 4


@pytest.mark.parametrize("system", ["Name the pet.", "Name the animal."], ids=["expert", "relayed"])
@pytest.mark.parametrize("end", [b'data: {"error": {"message": "Overloaded."}}\n\n', DROP], ids=["error", "cut"])
def test_a_stream_that_fails_midway_raises_what_it_would_have(taught, provider, system, end):
    def raised(server):
        provider.script(Reply(200, (*events(chat(), "dog")[:2], end), EVENT_STREAM))
        stream = completions(server).create(**chat(system=system), stream=True)
        with pytest.raises(openai.APIError) as caught:
            list(stream)
        return caught.type, caught.value.message

    assert raised(taught()) == raised(provider)


def test_the_proxys_own_errors_raise_with_their_cause(proxy):
    server = proxy("--max-body-bytes", 2000)
    with pytest.raises(openai.APIStatusError) as caught:
        completions(server).create(**chat("long " * 1000))
    assert (caught.value.status_code, caught.value.type) == (413, "deferral_error")
    assert "2,000" in caught.value.body["message"]


def test_other_routes_reach_the_provider(proxy, provider):
    app, content = client(proxy()), bytes(range(256)) * 400
    assert [model.id for model in app.models.list()] == ["mock"]
    provider.script(Reply(200, {"data": [{"index": 0, "embedding": [0.5]}]}), Reply(200, {"id": "file-1"}))
    assert app.embeddings.create(model="mock", input="a text").data[0].embedding == [0.5]
    assert app.files.create(file=("rows.jsonl", content), purpose="batch").id == "file-1"
    assert content in provider.calls[-1].body
    provider.script(Reply(200, content, {"content-type": "application/octet-stream"}))
    assert app.files.content("file-1").content == content
    assert [call.path for call in provider.calls[1:]] == ["/v1/embeddings", "/v1/files", "/v1/files/file-1/content"]


@pytest.mark.process
@pytest.mark.usefixtures("tiny_hub")
def test_a_proxy_learns_from_nothing_and_answers_by_itself_after_a_restart(proxy, provider):
    wanted = pydantic.create_model("Topic", label=Literal[tuple(TOPICS)])
    truth = {text: label for text, label, _ in messages(2000)}
    provider.answer, texts = truth.get, iter(truth)
    server = proxy()
    parse = completions(server).with_raw_response.parse

    def send(count, system="Name the topic."):
        """Returns each reply's source, and whether its label is the provider's."""
        replies = {text: parse(**chat(text, {}, system), response_format=wanted) for text in islice(texts, count)}
        return [
            (source(each), each.parse().choices[0].message.parsed.label == truth[text])
            for text, each in replies.items()
        ]

    assert set(send(100)) == {("expert", True)}
    task = server.get("/stats/now")["proxy"]["task"]
    assert f"the task is {task['id']}" in server.log
    eventually(lambda: server.get("/model")["version"] > 2, 120)
    learnt = send(150)
    assert learnt.count(("model", True)) >= 30
    assert sum(agrees for _, agrees in learnt) >= 0.9 * len(learnt)

    server.stop()
    server.start()
    assert send(1, "Name the subject.") == [("relayed", True)]
    assert ("model", True) in (restarted := send(50))
    assert server.get("/stats/now")["proxy"]["task"] == task
    assert len(provider.calls) == 100 + sum(each != "model" for each, _ in learnt + restarted) + 1
