"""POST /predict"""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response

from model_store.rule import MAX_C0
from service.api.context import CurrentCaller, CurrentWorker
from service.api.decisions import DecisionReply, reply
from service.api.payloads import single_input
from service.deciding import Question

router = APIRouter(tags=["decisions"])

# Past this, parsing a body would hold up other requests.
_INLINE_BYTES = 256 * 1024

_FILE = {"type": "string", "format": "binary"}
_DIGIT = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAIAQAAAADsdIMmAAAAGElEQVR42mOoY2BiYmJiYGJhYmDiYGIAAAgqAJtILQS4AAAAAElFTkSuQmCC"
_JSON_INPUT = {
    "type": "object",
    "properties": {
        "image": {"type": "string", "description": "Base64, with or without line breaks or a `data:` prefix."},
        "features": {"type": "object", "additionalProperties": {"type": ["number", "string", "boolean", "null"]}},
    },
    "minProperties": 1,
    "maxProperties": 1,
    "additionalProperties": False,
}
_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}},
        "application/octet-stream": {"schema": _FILE},
        "application/json": {
            "schema": _JSON_INPUT,
            "examples": {
                "image": {"value": {"image": _DIGIT}},
                "row": {"value": {"features": {"amount": 120.5, "country": "PT", "age": None}}},
            },
        },
    },
}

C0Query = Annotated[
    float | None,
    Query(ge=0, le=MAX_C0, allow_inf_nan=False, description="Overrides the policy's c0 for this request."),
]
IdempotencyKey = Annotated[
    str | None,
    Header(pattern=r"^[ -~]{1,255}$", description="A retry with the same key gets the same decision, at no charge."),
]


@router.post("/predict", response_model=DecisionReply, openapi_extra={"requestBody": _BODY})
async def predict(
    request: Request,
    worker: CurrentWorker,
    caller: CurrentCaller,
    c0: C0Query = None,
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Answers, or defers to the expert. The decision is in the ledger before this replies."""
    content_type, body = request.headers.get("content-type", ""), await request.body()
    if len(body) <= _INLINE_BYTES:
        raw = single_input(content_type, body)
    else:
        raw = await asyncio.to_thread(single_input, content_type, body)
    decision, replayed = await worker.pipeline.predict(Question(raw, c0, caller.name or "", idempotency_key))
    response = reply(worker, decision)
    if replayed:
        response.headers["Idempotent-Replayed"] = "true"
    return response
