import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.proxy.completions import CompletionReader
from service.proxy.prompts import ChatQuestion, read_request
from tests.kit import provider
from tests.kit.chats import ROUTE, by_schema, by_tool, chat, question, schema

PETS = {"enum": ["cat", "dog"]}
NULL = {"type": "null"}


@pytest.mark.parametrize("form", [by_schema, by_tool])
@pytest.mark.parametrize(
    ("wanted", "label", "written"),
    [
        (schema(PETS), "dog", {"label": "dog"}),
        (schema({"type": "boolean"}), "false", {"label": False}),
        (schema({"enum": [1, 2]}), "2", {"label": 2}),
        (schema({"enum": ["true", " Dog "]}), "Dog", {"label": " Dog "}),
        (schema({"anyOf": [PETS, NULL]}), "null", {"label": None}),
        (schema({"type": ["boolean", "null"]}), "true", {"label": True}),
        (schema({"oneOf": [{"const": "a"}, {"const": "b"}]}), "b", {"label": "b"}),
        (schema({"$ref": "#/$defs/Pet"}) | {"$defs": {"Pet": PETS}}, "cat", {"label": "cat"}),
        (schema({"allOf": [{"$ref": "#/definitions/Pet"}]}) | {"definitions": {"Pet": PETS}}, "cat", {"label": "cat"}),
        ({"properties": {"a.b": schema(PETS)}}, "cat", {"a.b": {"label": "cat"}}),
        (PETS, "cat", "cat"),
    ],
)
def test_one_enum_or_boolean_is_a_question_whose_answer_keeps_its_type(form, wanted, label, written):
    answers = question(chat(form=form(wanted))).answers
    assert answers.written(label) == json.dumps(written, separators=(",", ":"))
    assert answers.class_in(json.dumps(written, indent=2)) == label


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}
TWO_TOOLS = {"tools": 2 * by_tool()["tools"], "tool_choice": "required"}


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (chat(form={}), "free_text"),
        (chat(form={"response_format": {"type": "json_object"}}), "free_text"),
        (chat(form=by_schema(schema(PETS, why={"type": "string"}))), "free_text"),
        (chat(form=by_schema(schema(PETS) | {"additionalProperties": True})), "free_text"),
        (chat(form=by_schema(schema({"anyOf": [PETS, {"type": "string"}]}))), "free_text"),
        (chat(form=by_schema(schema({"type": "array", "items": PETS}))), "free_text"),
        (chat(form=by_schema(schema({"enum": ["only"]}))), "free_text"),
        (chat(form=by_schema(schema({"enum": ["Yes", "yes", "no"]}))), "free_text"),
        (chat(form=by_schema(schema({"enum": [1, "1", 2]}))), "free_text"),
        (chat(form=by_schema(schema({"enum": ["", "a"]}))), "free_text"),
        (chat(form=by_schema(schema({"enum": [*range(1001)]}))), "free_text"),
        (chat(form=by_schema({"anyOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"$ref": "#/$defs/a"}}})), "free_text"),
        (chat(form=by_schema({"$ref": "#/a", "a": {"anyOf": 50 * [{"$ref": "#/a"}]}})), "free_text"),
        (chat(form=by_tool() | {"tool_choice": "auto"}), "free_text"),
        (chat(form=TWO_TOOLS), "free_text"),
        (chat(form=by_schema() | {"tools": by_tool()["tools"]}), "free_text"),
        (chat(n=2), "several_choices"),
        (chat(logprobs=True), "logprobs"),
        (chat([{"type": "text", "text": "this"}, IMAGE]), "not_text"),
        (chat(" "), "not_text"),
        (chat("a" * 100_001), "not_text"),
        (chat(messages=[{"role": "assistant", "content": "It is a"}]), "not_text"),
        (chat(messages=[]), "not_text"),
        (chat(system="a" * 2**20), "unreadable"),
        (chat("\ud800"), "unreadable"),
        ([chat()], "unreadable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_anything_else_is_relayed_for_its_reason(body, reason):
    assert question(body).reason == reason


def test_with_classes_only_a_request_for_plain_text_wants_a_bare_word():
    answers = question(chat(form={}), ("Billing", "Card arrival")).answers
    assert [answers.class_in(each) for each in ("billing.", "**card_arrival**", "Not billing")] == [
        *("Billing", "Card arrival", None)
    ]
    assert question(chat(form={"response_format": {"type": "json_object"}}), ("a", "b")).reason == "free_text"


def test_a_lone_message_that_lists_the_classes_is_not_the_task_of_one_that_does_not():
    texts = ["Cat or dog? Tom purrs", "Cat or dog? Rex barks", "Write a poem about my cat"]
    tom, rex, poem = (
        question(chat(form={}, messages=[{"role": "user", "content": each}]), ("cat", "dog")).task for each in texts
    )
    assert tom == rex != poem


def test_a_bare_word_is_written_as_it_was_given():
    answers = question(chat(form={}), ("1.0", "2.0")).answers
    assert answers.written(answers.class_in("2.0")) == "2.0"


def test_the_task_is_the_model_the_schema_and_every_message_but_the_last():
    task = question(chat()).task
    alike = [
        chat([{"type": "text", "text": "other"}]),
        chat(temperature=1, user="u", stream=True, stream_options={"include_usage": True}, n=1, logprobs=False),
        json.loads(json.dumps(chat(), sort_keys=True)),
    ]
    assert [question(each).task for each in alike] == 3 * [task]
    system, last = chat()["messages"]
    changed = [
        chat(model="other"),
        chat(system="Name the pet!"),
        chat(messages=[system, {"role": "user", "content": "Tom"}, {"role": "assistant", "content": "cat"}, last]),
        chat(form=by_tool()),
        chat(form=by_schema(schema() | {"description": "The pet that isn't named."})),
        chat(logit_bias={"1": 100}),
        chat(web_search_options={}),
    ]
    assert len({task.id, *(question(each).task.id for each in changed)}) == 8
    assert question(chat(form={}), ("a", "b")).task != question(chat(form={}), ("a", "c")).task


NAMES = st.sampled_from(
    ["properties", "enum", "const", "type", "$ref", "anyOf", "allOf", "function", "name", "role", "content", "text"]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | NAMES | st.sampled_from(["#/anyOf", "user", "boolean", "required"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=10,
)
FIELDS = st.sampled_from(["messages", "tools", "tool_choice", "response_format", "n", "max_tokens", "stream_options"])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(VALUES, st.sampled_from([by_schema, by_tool]), st.dictionaries(FIELDS, VALUES, max_size=1))
def test_any_json_is_read_as_a_question_or_relayed(wanted, form, fields):
    asked = read_request("POST", ROUTE, json.dumps(chat(form=form(wanted)) | fields).encode(), ())
    if isinstance(asked, ChatQuestion):
        assert all(asked.answers.class_in(asked.answers.written(each)) == each for each in asked.answers.values)
    else:
        assert not asked.classes


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sampled_from([by_schema, by_tool]), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 400))
def test_a_stream_gives_its_class_and_tokens_however_it_is_cut(form, line_end, size):
    body = chat(form=form(schema({"enum": ["chät", "犬"]})), stream=True, stream_options={"include_usage": True})
    stream = b"".join([b": waiting\n\n", *provider.events(body, "犬")]).replace(b"\n", line_end)
    reader = CompletionReader(streamed=True, of_tool=form is by_tool)
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
    assert reader.is_over
    assert question(body).answers.class_in(reader.text) == "犬"
    assert reader.document["usage"] == provider.usage(body, "犬")
