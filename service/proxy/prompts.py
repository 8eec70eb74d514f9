"""Reads a request to the provider: as a question that a classifier could answer, or as something to relay."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import orjson

from model_store.errors import InputError
from model_store.inputs.text import checked_text
from model_store.manifest import Task
from model_store.remote.client import parse_or_none, value_at
from service.proxy.answers import AnswerFormat, NoFixedAnswersError

CHAT_PATH = "/v1/chat/completions"
# A longer body is relayed unread, since parsing it would hold up other requests.
_LONGEST_REQUEST_BYTES = 2**20
_EXCERPT_CHARACTERS = 200
# Beside the messages, these say what the LLM reads and may answer. All but the first line are vLLM's or llama.cpp's.
_PROMPT_FIELDS = (
    *("response_format", "tools", "tool_choice", "logit_bias", "web_search_options"),
    *("guided_choice", "guided_json", "guided_regex", "guided_grammar", "structured_outputs", "grammar", "json_schema"),
    *("documents", "chat_template", "chat_template_kwargs"),
)

Reason = Literal[
    "other_prompt",
    "free_text",
    "not_a_class",
    "several_choices",
    "logprobs",
    "not_text",
    "unreadable",
    "other_route",
    "failed",
]


class Relayed(NamedTuple):
    """A kind of request that is relayed, as the console lists it. It holds nothing of an input."""

    id: str
    reason: Reason
    model: str = ""
    excerpt: str = ""  # The start of its instructions, or else its route.
    classes: tuple[str, ...] = ()  # Of a prompt that could be adopted.

    @classmethod
    def because(cls, reason: Reason, model: str = "", excerpt: str = "") -> "Relayed":
        return cls(_digest([reason, model, excerpt]) if model or excerpt else reason, reason, model, excerpt)


class ChatQuestion(NamedTuple):
    """A chat request that asks for one class of a text."""

    task: Task
    answers: AnswerFormat
    text: str
    prompt: bytes  # All that the provider reads beside the text.
    model: str
    user: object  # The app's id for whoever wrote the text, if it sends one.
    output_limit: int | None
    streamed: bool
    streams_usage: bool

    @property
    def as_relayed(self) -> Relayed:
        return Relayed(self.task.id, "other_prompt", self.task.model, self.task.instructions, (*self.answers.values,))


def read_request(method: str, path: str, body: bytes, words: Sequence[str]) -> ChatQuestion | Relayed:
    """Returns the question in a request, or why it has none. `words` are the classes of a request with no schema."""
    if (method, path) != ("POST", CHAT_PATH):
        # Later parts of a path are ids, which would each get a row.
        return Relayed.because("other_route", excerpt=_excerpt(f"{method} {'/'.join(path.split('/')[:3])}"))
    request: Any = parse_or_none(body) if len(body) <= _LONGEST_REQUEST_BYTES else None
    if isinstance(value_at(request, "model"), str) and isinstance(value_at(request, "messages"), list):
        with suppress(orjson.JSONEncodeError):  # It is nested too deeply.
            return _read_chat(request, words)
    return Relayed.because("unreadable")


def _read_chat(request: dict[str, Any], words: Sequence[str]) -> ChatQuestion | Relayed:
    *earlier, last = request["messages"] or [None]
    instructions = next((each for each in earlier if value_at(each, "role") in ("system", "developer")), None)
    model, excerpt = _excerpt(request["model"]), _excerpt(_text_of(instructions) or "")
    try:
        answers = AnswerFormat.of(request, words)
    except NoFixedAnswersError:
        return Relayed.because("free_text", model, excerpt)
    if request.get("n") not in (None, 1):
        return Relayed.because("several_choices", model, excerpt)
    if request.get("logprobs") or request.get("top_logprobs"):
        return Relayed.because("logprobs", model, excerpt)
    if request.get("audio") or (text := _input_in(last)) is None:
        return Relayed.because("not_text", model, excerpt)
    schema = {name: request[name] for name in _PROMPT_FIELDS if request.get(name) not in (None, [])}
    identity = [request["model"], earlier, schema, sorted(words) if answers.path is None else None]
    if answers.path is None and not earlier:  # Nothing else tells it from any other chat of one message.
        identity.append(_names_all(text, words))
    limit = request.get("max_completion_tokens") or request.get("max_tokens")
    return ChatQuestion(
        task=Task(id=_digest(identity), model=model, instructions=excerpt),
        answers=answers,
        text=text,
        prompt=orjson.dumps([earlier, schema]),
        model=request["model"],
        user=request.get("safety_identifier") or request.get("user"),
        output_limit=limit if isinstance(limit, int) and limit > 0 else None,
        streamed=bool(request.get("stream")),
        streams_usage=bool(value_at(request, "stream_options.include_usage")),
    )


def _names_all(text: str, words: Sequence[str]) -> bool:
    folded = text.casefold()
    return all(word.casefold() in folded for word in words)


def _input_in(message: Any) -> str | None:
    try:
        return checked_text(_text_of(message) or "") if value_at(message, "role") == "user" else None
    except InputError:
        return None


def _text_of(message: Any) -> str | None:
    """Returns a message's content, if that is nothing but text."""
    content = value_at(message, "content")
    parts: list[Any] = [value_at(each, "text") for each in content] if isinstance(content, list) else [content]
    return "\n".join(parts) if all(isinstance(each, str) for each in parts) else None


def _excerpt(text: str) -> str:
    start = " ".join(text[: 2 * _EXCERPT_CHARACTERS].split())[:_EXCERPT_CHARACTERS]
    return start if start.isprintable() else "".join(filter(str.isprintable, start))


def _digest(identity: object) -> str:
    return hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
