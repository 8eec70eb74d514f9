"""POST /predict and /predict/batch"""

import asyncio
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple, TypeVar

import orjson
from fastapi import APIRouter, Header, Query, Request, Response
from pydantic import BaseModel

from model_store.rule import MAX_C0
from service import metrics
from service.api import problems
from service.api.context import CurrentCaller, CurrentWorker
from service.api.decisions import DecisionReply
from service.api.input_schemas import BATCH_BODY, SINGLE_BODY
from service.api.payloads import batch_inputs, single_input
from service.batching import unwrap
from service.callers import Caller
from service.deciding import Question
from service.errors import UnavailableError
from service.worker import Worker

router = APIRouter(tags=["decisions"])

# Past this, parsing a body would hold up other requests.
_INLINE_BYTES = 256 * 1024

T = TypeVar("T")

C0Query = Annotated[
    float | None,
    Query(ge=0, le=MAX_C0, allow_inf_nan=False, description="Overrides the policy's c0 for this request."),
]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key gets the same decision, at no charge."),
]


class BatchReply(BaseModel):
    results: list[DecisionReply | problems.Problem]


class Sent(NamedTuple):
    content_type: str
    body: bytes
    caller: Caller
    c0: float | None
    idempotency_key: str | None

    async def parsed(self, parse: Callable[[str, bytes], T]) -> T:
        if len(self.body) <= _INLINE_BYTES:
            return parse(self.content_type, self.body)
        return await asyncio.to_thread(parse, self.content_type, self.body)


class Reply(NamedTuple):
    json: bytes
    replayed: bool

    def response(self) -> Response:
        headers = {"Idempotent-Replayed": "true"} if self.replayed else None
        return Response(self.json, headers=headers, media_type="application/json")


async def answer_one(worker: Worker, sent: Sent) -> Reply:
    started = time.perf_counter()
    question = Question(await sent.parsed(single_input), sent.c0, sent.caller.name or "", sent.idempotency_key)
    decision, replayed = unwrap(await worker.pipeline.submit([question])[0])
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    return Reply(orjson.dumps(decision.document(worker.model_name)), replayed)


async def answer_batch(worker: Worker, sent: Sent) -> Reply:
    started = time.perf_counter()
    inputs, key = await sent.parsed(batch_inputs), sent.idempotency_key
    questions = [
        # A caller's own key can't hold a tab, so none is mistaken for part of a batch.
        Question(raw, sent.c0, sent.caller.name or "", key and f"{key}\t{index}")
        for index, raw in enumerate(inputs)
        if not isinstance(raw, Exception)
    ]
    outcomes = [await each for each in worker.pipeline.submit(questions)]
    metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
    if outcomes and all(isinstance(outcome, UnavailableError) for outcome in outcomes):
        unwrap(outcomes[0])  # As a whole 503, which clients and proxies know to retry.
    remaining = iter(outcomes)
    results = [raw if isinstance(raw, Exception) else next(remaining) for raw in inputs]
    for error in {each for each in results if isinstance(each, Exception)}:
        problems.log_if_unforeseen(error)
    documents = [
        problems.document(each) if isinstance(each, Exception) else each.decision.document(worker.model_name)
        for each in results
    ]
    replayed = any(not isinstance(each, Exception) and each.replayed for each in results)
    return Reply(orjson.dumps({"results": documents}), replayed)


@router.post("/predict", response_model=DecisionReply, openapi_extra={"requestBody": SINGLE_BODY})
async def predict(
    request: Request,
    worker: CurrentWorker,
    caller: CurrentCaller,
    c0: C0Query = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Answers, or defers to the expert. The decision is in the ledger before this replies."""
    sent = Sent(request.headers.get("content-type", ""), await request.body(), caller, c0, idempotency_key)
    return (await answer_one(worker, sent)).response()


@router.post("/predict/batch", response_model=BatchReply, openapi_extra={"requestBody": BATCH_BODY})
async def predict_batch(
    request: Request,
    worker: CurrentWorker,
    caller: CurrentCaller,
    c0: C0Query = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """For each input, in order, a decision or a problem. One that is bad fails alone."""
    sent = Sent(request.headers.get("content-type", ""), await request.body(), caller, c0, idempotency_key)
    return (await answer_batch(worker, sent)).response()
