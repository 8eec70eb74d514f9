"""POST /predict and /predict/batch.

FastAPI documents these routes, but `DirectRouting` calls them, so they check their own parameters.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl

import orjson
from fastapi import APIRouter, Depends, FastAPI, Header, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, Field, ValidationError
from starlette.types import Receive, Scope, Send

from model_store.errors import InputError
from model_store.inputs import InputKind
from model_store.rule import MAX_C0
from service.api import problems
from service.api.callers import Caller
from service.api.decisions import DecisionReply
from service.api.middleware.parameters import repeated_parameter, unknown_parameter
from service.api.predict.metadata import CONTEXT, REFERENCE, REFERENCE_HELP, read_reference
from service.api.predict.payloads import Payload, batch_inputs, single_input
from service.api.predict.schemas import BATCH_BODY, SINGLE_BODY
from service.errors import InvalidError, UnavailableError
from service.monitoring import metrics
from service.prediction.outcome import Outcome
from service.prediction.pipeline import Pipeline
from service.prediction.question import Question, Terms
from service.scheduling.batching import unwrap

# Past this, parsing a body would hold up other requests.
_INLINE_BYTES = 256 * 1024

Parser = Callable[[InputKind[Any], str, bytes], Payload]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key gets the same decision, at no charge."),
]


class PredictOptions(BaseModel):
    """The options of a prediction, which come in its query or its form."""

    c0: float | None = Field(
        None, ge=0, le=MAX_C0, allow_inf_nan=False, description="Overrides the policy's c0 for this request."
    )
    dry_run: bool | None = Field(None, description="Decide, but record nothing, consult nobody and charge nothing.")
    reference: str | None = Field(None, description=f"{REFERENCE_HELP} In a batch, an input's own wins.")
    top: int | None = Field(None, ge=1, le=1000, description="Adds this many of the likeliest classes, as `model.top`.")


class _Parameters(PredictOptions):
    """The options and the header together, so that one error names all that is wrong with them."""

    idempotency_key: Annotated[IdempotencyKey, Field(validation_alias="idempotency-key")] = None


_NO_PARAMETERS = _Parameters()


class BatchReply(BaseModel):
    results: list[DecisionReply | problems.Problem]


class PredictRequest(NamedTuple):
    """A request for decisions, with its parameters checked and its body not yet parsed."""

    content_type: str
    body: bytes
    caller: Caller
    options: PredictOptions
    idempotency_key: str | None

    async def questions(self, parse: Parser, kind: InputKind[Any]) -> list[Question | InputError]:
        """Parses the body and applies the caller's quota. Returns each input's question, or why it is bad."""
        in_query = read_reference(self.options.reference)
        # A small batch is parsed even so, since only then can its refusal say how long all its inputs must wait.
        if (limits := self.caller.limits) and (parse is single_input or len(self.body) > _INLINE_BYTES):
            limits.check_rate(1)  # Before the work of parsing.
        if len(self.body) <= _INLINE_BYTES:
            payload = parse(kind, self.content_type, self.body)
        else:
            payload = await asyncio.to_thread(parse, kind, self.content_type, self.body)
        if in_query and read_reference(payload.shared_reference) not in (None, in_query):
            raise repeated_parameter(REFERENCE)
        options = self._options_with(payload.fields) if payload.fields else self.options
        if limits:
            limits.check_c0(options.c0)
            await limits.admit(len(payload.inputs))
        quota = limits.quota if limits else None
        terms = Terms(options.c0, self.caller.name or "", bool(options.dry_run), quota, options.top)
        key, inputs = self.idempotency_key, payload.inputs
        keys: Iterable[str | None] = repeat(key)
        if key and parse is not single_input:
            # A caller's own key can't hold a tab, so none is mistaken for part of a batch.
            keys = [f"{key}\t{index}" for index in range(len(inputs))]
        return [
            received
            if isinstance(received, Exception)
            else Question(received, terms, in_query, own_key)
            if reference is None
            else _with_reference(Question(received, terms, in_query, own_key), reference)
            for received, reference, own_key in zip(inputs, payload.references, keys, strict=False)
        ]

    def _options_with(self, form_fields: Sequence[tuple[str, str]]) -> PredictOptions:
        given: dict[str, object] = self.options.model_dump(exclude_none=True)
        for name, text in form_fields:
            if name not in PredictOptions.model_fields:
                raise unknown_parameter(name, "beside its inputs, the body", (*PredictOptions.model_fields, CONTEXT))
            # An empty field is how a browser sends none.
            if text and given.setdefault(name, value := getattr(_validated({name: text}), name)) != value:
                raise repeated_parameter(name)
        return PredictOptions.model_validate(given)


def _with_reference(question: Question, sent: object) -> Question | InputError:
    try:
        return Question(
            question.input, question.terms, read_reference(sent) or question.reference, question.idempotency_key
        )
    except InputError as error:
        return error


def _validated(parameters: dict[str, str]) -> _Parameters:
    try:
        return _Parameters.model_validate(parameters)
    except ValidationError as error:
        raise InvalidError(problems.invalid_fields(error)) from None


async def _read(request: Request) -> PredictRequest:
    """Checks a request's query and headers, and then reads its body."""
    query, headers = request.scope["query_string"], dict(request.scope["headers"])
    given = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)) if query else {}
    if (key := headers.get(b"idempotency-key")) is not None:
        given["idempotency-key"] = key.decode("latin-1")
    parameters = _validated(given) if given else _NO_PARAMETERS
    content_type, body = headers.get(b"content-type", b"").decode("latin-1"), await request.body()
    return PredictRequest(content_type, body, request.scope["caller"], parameters, parameters.idempotency_key)


def decisions_response(body: bytes, *, replayed: bool) -> Response:
    return Response(body, headers={"Idempotent-Replayed": "true"} if replayed else None, media_type="application/json")


async def decide_batch(pipeline: Pipeline, request: PredictRequest, parse: Parser) -> list[Outcome | Exception]:
    """Returns each input's outcome, or why it has none, in order."""
    started = time.perf_counter()
    asked = await request.questions(parse, pipeline.model.input_kind)
    questions = [each for each in asked if type(each) is Question]
    results = outcomes = await pipeline.submit(questions) if questions else []
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    if outcomes and all(isinstance(outcome, UnavailableError) for outcome in outcomes):
        unwrap(outcomes[0])  # As a whole 503, which clients and proxies know to retry.
    if len(questions) < len(asked):
        remaining = iter(outcomes)
        results = [each if isinstance(each, Exception) else next(remaining) for each in asked]
    for error in {each for each in results if isinstance(each, Exception)}:
        problems.log_if_unforeseen(error)
    return results


def _documented(options: Annotated[PredictOptions, Query()], idempotency_key: IdempotencyKey = None) -> None:
    """Puts the parameters that `_read` checks in the OpenAPI document."""


router = APIRouter(tags=["decisions"], dependencies=[Depends(_documented)])


@router.post("/predict", response_model=DecisionReply, openapi_extra={"requestBody": SINGLE_BODY})
async def predict(request: Request) -> Response:
    """Answers, or defers to the expert. The decision is in the ledger before this replies."""
    pipeline: Pipeline = request.app.state.worker.pipeline
    asked = await _read(request)
    started = time.perf_counter()
    (question,) = await asked.questions(single_input, pipeline.model.input_kind)
    outcome = unwrap((await pipeline.submit([unwrap(question)]))[0])
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    return decisions_response(outcome.json(pipeline.model.name), replayed=outcome.replayed)


@router.post("/predict/batch", response_model=BatchReply, openapi_extra={"requestBody": BATCH_BODY})
async def predict_batch(request: Request) -> Response:
    """Returns a decision or a problem for each input, in order. A bad input fails alone."""
    pipeline: Pipeline = request.app.state.worker.pipeline
    asked, name = await _read(request), pipeline.model.name
    results = await decide_batch(pipeline, asked, batch_inputs)
    replies = [
        each.json(name) if isinstance(each, Outcome) else orjson.dumps(problems.document(each)) for each in results
    ]
    replayed = bool(asked.idempotency_key) and any(isinstance(each, Outcome) and each.replayed for each in results)
    return decisions_response(b'{"results":[%b]}' % b",".join(replies), replayed=replayed)


class DirectRouting:
    """ASGI middleware that calls this module's endpoints itself, and passes every other request to FastAPI.

    FastAPI's middleware, routing and injection would cost as much as a small model's run.
    """

    def __init__(self, api: FastAPI) -> None:
        self._api = api
        self._endpoints = {route.path: route.endpoint for route in router.routes if isinstance(route, APIRoute)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST" or scope["path"] not in self._endpoints:
            await self._api(scope, receive, send)
            return
        scope["app"] = self._api
        try:
            response = await self._endpoints[scope["path"]](Request(scope, receive))
        except Exception as error:
            problems.log_if_unforeseen(error)
            response = problems.response(error)
        await response(scope, receive, send)
