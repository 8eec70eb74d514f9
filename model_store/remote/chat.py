"""The client of a language model, behind any server that speaks OpenAI's chat completions.

It doesn't use the `openai` package, whose retries would go unrecorded and whose replies have no limit on their size.
"""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

import orjson
from pydantic import Field, JsonValue, field_validator

from model_store.inputs import Input
from model_store.remote.answers import Answer, Journal, Quote, UnusableAnswerError
from model_store.remote.chat_errors import FieldRefusedError, failure_in
from model_store.remote.client import RemoteCall, RemoteClient, RemoteOptions, RemoteReply, value_at
from model_store.remote.prompt import ClassNote, Prompt
from model_store.remote.token_costs import OUTPUT_TOKENS, CostEstimator, PaidByToken, PromptSize, TokenPrices
from model_store.spelling import fold

log = logging.getLogger(__name__)

_ROUTE = "/chat/completions"
# Every server either obeys the first or refuses it. Some ignore the second, which would leave a call with no limit.
_LIMITS = ("max_tokens", "max_completion_tokens")
# Among the dropped fields, this stands for the schema's list of classes.
_ENUM = "enum"


class ChatOptions(PaidByToken, RemoteOptions):
    model: str
    instructions: str = ""
    classes: dict[str, str | ClassNote] = Field(default_factory=dict)
    # Models differ in the fields that they want and refuse.
    add: dict[str, JsonValue] = Field(default_factory=dict)
    drop: tuple[str, ...] = ()
    timeout_seconds: float = Field(30, gt=0, le=3600)

    @field_validator("add")
    @classmethod
    def _can_be_priced(cls, add: dict[str, JsonValue]) -> dict[str, JsonValue]:
        limits = [add[name] for name in _LIMITS if name in add]
        if len(limits) > 1 or not all(type(each) is int and each > 0 for each in limits):
            raise ValueError("give one of max_tokens and max_completion_tokens, as a whole number above 0")
        if add.get("stream") or add.get("n", 1) != 1:
            raise ValueError("one whole answer is read from each call, so leave out stream and n")
        return add

    @field_validator("drop")
    @classmethod
    def _keeps_a_limit(cls, drop: tuple[str, ...]) -> tuple[str, ...]:
        if set(_LIMITS) <= set(drop):
            raise ValueError("a limit on output tokens is always sent, so keep max_tokens or max_completion_tokens")
        return drop

    @property
    def output_limit(self) -> int:
        return next((limit for name in _LIMITS if isinstance(limit := self.add.get(name), int)), OUTPUT_TOKENS)


class ChatClient(RemoteClient):
    Options = ChatOptions

    def __init__(self, options: ChatOptions, classes: Sequence[str]) -> None:
        super().__init__(options, classes)
        self._options = options
        self._route = self.url.copy_with(path=self.url.path.rstrip("/").removesuffix(_ROUTE) + _ROUTE)
        self._estimator = CostEstimator(
            options.price_per_million or TokenPrices(input=0, output=0), options.output_limit
        )
        # What the file drops, and what the server turns out to refuse.
        self._dropped = frozenset(options.drop)
        self._use(Prompt(options.instructions, classes, options.classes))

    def follow(self, classes: Sequence[str], known: Sequence[str]) -> None:
        offered = set(map(fold, classes))
        notes = {name: note for name, note in self._options.classes.items() if fold(name) in offered}
        self._use(Prompt(self._options.instructions, classes, notes))

    def quote(self, asked: Input | None = None) -> Quote:
        return self._estimator.quote(None if asked is None else PromptSize.of(asked))

    async def ask(self, asked: Input, key: str, journal: Journal) -> Answer:
        prompt = self._prompt  # An answer is read by the classes that it was chosen from.
        run = self.run_large if await asyncio.to_thread(asked.kind.is_large, asked.raw) else asyncio.to_thread
        messages, text, size = await run(partial(_prepare, prompt, asked))
        reply = await self._completion(prompt, messages, key, self._estimator.quote(size), journal)
        usage = self._estimator.usage(value_at(reply.document, "usage"), size)
        choice = value_at(reply.document, "choices.0")
        content, ending = value_at(choice, "message.content"), value_at(choice, "finish_reason")
        if isinstance(content, list):
            content = _text_of(content)
        if isinstance(content, str) and (label := prompt.named_class(content, text, cut_short=ending == "length")):
            return Answer(label, usage)
        # What it said stays out of the message, since it may quote the input.
        if value_at(choice, "message.refusal") or ending == "content_filter":
            raise UnusableAnswerError("it refused to answer", usage)
        if ending == "length":
            advice = f"add = {{ max_tokens = {2 * self._options.output_limit} }} allows more"
            raise UnusableAnswerError(f"it ran out of tokens before it named a class; {advice}", usage)
        raise UnusableAnswerError("its answer is not one of the model's classes", usage)

    async def _completion(
        self, prompt: Prompt, messages: bytes, key: str, quote: Quote, journal: Journal
    ) -> RemoteReply:
        """Returns a completion. If a field is refused it asks again without, and keeps to that once it has worked."""
        dropped = self._dropped
        while True:
            body = orjson.dumps(self._fields(prompt, dropped) | {"messages": orjson.Fragment(messages)})
            own_key = "-".join([key, *sorted(dropped - set(self._options.drop))])  # A key stands for one body.
            call = RemoteCall(self._route, body, "application/json", own_key, quote, partial(failure_in, sent=messages))
            try:
                reply = await self._send(call, journal)
            except FieldRefusedError as error:
                field = _ENUM if error.field == "response_format" and _ENUM not in dropped else error.field
                if field in dropped or (field == "max_tokens" and "max_completion_tokens" in dropped):
                    raise
                dropped |= {field}
                continue
            if learnt := dropped - self._dropped:
                log.warning("%s refuses %s, so it is asked without", self.address, " and ".join(sorted(learnt)))
                self._dropped |= learnt
            return reply

    def _fields(self, prompt: Prompt, dropped: frozenset[str]) -> dict[str, Any]:
        options, schema = self._options, prompt.response_format(listing=_ENUM not in dropped)
        fields = {"model": options.model, "temperature": 0, "response_format": schema} | options.add
        limit = next(name for name in sorted(_LIMITS, key=lambda name: name not in options.add) if name not in dropped)
        kept = {name: value for name, value in fields.items() if name not in dropped and name not in _LIMITS}
        return kept | {limit: options.output_limit}

    def _use(self, prompt: Prompt) -> None:
        self._prompt = prompt
        self._estimator.set_fixed_part(
            orjson.dumps([prompt.system, self._fields(prompt, frozenset(self._options.drop))])
        )


def _prepare(prompt: Prompt, asked: Input) -> tuple[bytes, str, PromptSize]:
    """Returns the messages to send, the words of the input, and its size."""
    shown = (messages := prompt.messages(asked))[-1]["content"]
    return orjson.dumps(messages), shown if isinstance(shown, str) else _text_of(shown), PromptSize.of(asked)


def _text_of(parts: list[Any]) -> str:
    return "".join(text for part in parts if isinstance(text := value_at(part, "text"), str))
