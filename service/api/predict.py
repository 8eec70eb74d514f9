"""POST /predict and /predict/batch"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

import orjson
from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel, ValidationError

from model_store.errors import InputError
from model_store.inputs import Input, InputKind
from model_store.rule import MAX_C0
from service.api import parameters, problems, references, sent_context
from service.api.callers import Caller
from service.api.context import CurrentCaller, CurrentPipeline
from service.api.decisions import DecisionReply
from service.api.input_schemas import BATCH_BODY, SINGLE_BODY
from service.api.payloads import Payload, batch_inputs, single_input
from service.errors import InvalidError, UnavailableError
from service.monitoring import metrics
from service.prediction.decide import Outcome, Question
from service.prediction.pipeline import Pipeline
from service.scheduling.batching import unwrap

router = APIRouter(tags=["decisions"])

# Past this, parsing a body would hold up other requests.
_INLINE_BYTES = 256 * 1024


Parse = Callable[[InputKind[Any], str, bytes], Payload]
C0Query = Annotated[
    float | None,
    Query(ge=0, le=MAX_C0, allow_inf_nan=False, description="Overrides the policy's c0 for this request."),
]
DryRun = Annotated[bool | None, Query(description="Decide, but record nothing, consult nobody and charge nothing.")]
Reference = Annotated[str | None, Query(description=f"{references.DESCRIPTION} In a batch, an input's own wins.")]
Top = Annotated[
    int | None, Query(ge=1, le=1000, description="Adds this many of the likeliest classes, as `model.top`.")
]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key gets the same decision, at no charge."),
]


class BatchReply(BaseModel):
    results: list[DecisionReply | problems.Problem]


class Options(BaseModel):
    """What the query may hold, and a form too."""

    c0: C0Query = None
    dry_run: DryRun = None
    reference: Reference = None
    top: Top = None


_BESIDE_INPUTS = (*Options.model_fields, sent_context.FIELD)


class Sent(NamedTuple):
    content_type: str
    body: bytes
    caller: Caller
    options: Options
    idempotency_key: str | None

    async def questions(self, parse: Parse, kind: InputKind[Any]) -> list[Question | InputError]:
        in_query = references.read(self.options.reference)
        # A small batch is parsed even so, since only then can its refusal say how long all its inputs must wait.
        if (limits := self.caller.limits) and (parse is single_input or len(self.body) > _INLINE_BYTES):
            limits.check_rate(1)  # Before the work of parsing.
        if len(self.body) <= _INLINE_BYTES:
            inputs, beside, fields, for_all = parse(kind, self.content_type, self.body)
        else:
            inputs, beside, fields, for_all = await asyncio.to_thread(parse, kind, self.content_type, self.body)
        if in_query and references.read(for_all) not in (None, in_query):
            raise parameters.given_twice(references.FIELD)
        options = self._with_form(fields) if fields else self.options
        if limits:
            limits.check_c0(options.c0)
            await limits.admit(len(inputs))
        return [self.question(*each, in_query, options) for each in zip(inputs, beside, strict=True)]

    def question(
        self, received: Input | InputError, beside: object, in_query: str | None, options: Options
    ) -> Question | InputError:
        if isinstance(received, InputError):
            return received
        try:
            reference = references.read(beside) or in_query
        except InputError as error:
            return error
        client, quota = self.caller.name or "", self.caller.limits.quota if self.caller.limits else None
        return Question(
            received, options.c0, client, self.idempotency_key, bool(options.dry_run), reference, quota, options.top
        )

    def _with_form(self, fields: Sequence[tuple[str, str]]) -> Options:
        given: dict[str, object] = self.options.model_dump(exclude_none=True)
        for name, text in fields:
            if name not in Options.model_fields:
                raise parameters.unknown(name, "beside its inputs, the body", _BESIDE_INPUTS)
            # An empty field is how a browser sends none.
            if text and given.setdefault(name, value := _option(name, text)) != value:
                raise parameters.given_twice(name)
        return Options.model_validate(given)


def _option(name: str, text: str) -> object:
    try:
        return getattr(Options.model_validate({name: text}), name)
    except ValidationError as error:
        raise InvalidError(f"{name}: {error.errors()[0]['msg']}") from None


class Reply(NamedTuple):
    json: bytes
    replayed: bool

    def response(self) -> Response:
        headers = {"Idempotent-Replayed": "true"} if self.replayed else None
        return Response(self.json, headers=headers, media_type="application/json")


async def answer_one(pipeline: Pipeline, sent: Sent) -> Reply:
    started = time.perf_counter()
    (question,) = await sent.questions(single_input, pipeline.model.input_kind)
    outcome = unwrap(await pipeline.submit([unwrap(question)])[0])
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    return Reply(orjson.dumps(outcome.document(pipeline.model.name)), outcome.replayed)


async def decide_batch(pipeline: Pipeline, sent: Sent, parse: Parse) -> list[Outcome | Exception]:
    """For each input, in order, its outcome or why it has none."""
    started = time.perf_counter()
    asked, key = await sent.questions(parse, pipeline.model.input_kind), sent.idempotency_key
    questions = [
        # A caller's own key can't hold a tab, so none is mistaken for part of a batch.
        each._replace(idempotency_key=f"{key}\t{index}") if key else each
        for index, each in enumerate(asked)
        if not isinstance(each, Exception)
    ]
    outcomes = [await each for each in pipeline.submit(questions)]
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    if outcomes and all(isinstance(outcome, UnavailableError) for outcome in outcomes):
        unwrap(outcomes[0])  # As a whole 503, which clients and proxies know to retry.
    remaining = iter(outcomes)
    results = [each if isinstance(each, Exception) else next(remaining) for each in asked]
    for error in {each for each in results if isinstance(each, Exception)}:
        problems.log_if_unforeseen(error)
    return results


async def answer_batch(pipeline: Pipeline, sent: Sent) -> Reply:
    results = await decide_batch(pipeline, sent, batch_inputs)
    documents = [
        problems.document(each) if isinstance(each, Exception) else each.document(pipeline.model.name)
        for each in results
    ]
    replayed = any(not isinstance(each, Exception) and each.replayed for each in results)
    return Reply(orjson.dumps({"results": documents}), replayed)


async def _sent(request: Request, caller: Caller, options: Options, idempotency_key: str | None) -> Sent:
    content_type = request.headers.get("content-type", "")
    return Sent(content_type, await request.body(), caller, options, idempotency_key)


@router.post("/predict", response_model=DecisionReply, openapi_extra={"requestBody": SINGLE_BODY})
async def predict(
    request: Request,
    pipeline: CurrentPipeline,
    caller: CurrentCaller,
    c0: C0Query = None,
    dry_run: DryRun = None,
    reference: Reference = None,
    top: Top = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Answers, or defers to the expert. The decision is in the ledger before this replies."""
    sent = await _sent(request, caller, Options(c0=c0, dry_run=dry_run, reference=reference, top=top), idempotency_key)
    return (await answer_one(pipeline, sent)).response()


@router.post("/predict/batch", response_model=BatchReply, openapi_extra={"requestBody": BATCH_BODY})
async def predict_batch(
    request: Request,
    pipeline: CurrentPipeline,
    caller: CurrentCaller,
    c0: C0Query = None,
    dry_run: DryRun = None,
    reference: Reference = None,
    top: Top = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """For each input, in order, a decision or a problem. One that is bad fails alone."""
    sent = await _sent(request, caller, Options(c0=c0, dry_run=dry_run, reference=reference, top=top), idempotency_key)
    return (await answer_batch(pipeline, sent)).response()
