"""A decision as callers see it, and the route that reads one back."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from service.accounting.consultation import Status
from service.accounting.decision import Decision
from service.api.callers import Caller
from service.api.dependencies import CurrentCaller, CurrentWorker, Id
from service.errors import NotFoundError
from service.ledger import decisions

router = APIRouter(tags=["decisions"])


class Likely(BaseModel):
    label: str = Field(examples=["cat"])
    probability: float = Field(examples=[0.41])


class ModelAnswer(BaseModel):
    name: str = Field(examples=["default"])
    version: int = Field(examples=[3])
    label: str | None = Field(description="Its own answer, used or not. Null if it has none.", examples=["cat"])
    confidence: float = Field(description="The estimate that this label is right; 0 for a guess.", examples=[0.41])
    top: list[Likely] | None = Field(
        None, exclude_if=lambda top: top is None, description="Only with `?top=`: the likeliest classes, in order."
    )


class ExpertName(BaseModel):
    kind: str = Field(examples=["queue"])
    name: str | None = Field(examples=[None])


class DecisionCost(BaseModel):
    """A decision's cost, provisional while it is pending. The unit is the policy's, by default one wrong answer."""

    consultation: float = Field(description="The c0 of each expert that is paid, or may yet be.", examples=[0.1])
    expected_error: float = Field(description="The expected cost of a wrong final label.", examples=[0.07])
    expected: float = Field(examples=[0.17])
    realized: float | None = Field(description="Null until the truth is known.", examples=[None])


class ConsultationReply(BaseModel):
    expert: str = Field(examples=["default"])
    status: Status = Field(examples=["pending"])
    label: str | None = Field(examples=[None])
    c0: float = Field(description="0 if it ended unpaid.", examples=[0.1])
    money: float = Field(description="Likewise.", examples=[0.25])


class DecisionReply(BaseModel):
    id: str = Field(examples=["0194f3c2-5b1e-7a40-9d3e-6f0c2b7a91d4"])
    reference: str | None = Field(description="The caller's own id, if it sent one.", examples=["order-1234"])
    decision: Literal["predict", "defer"] = Field(examples=["defer"])
    status: Literal["answered", "pending", "unanswered"] = Field(examples=["pending"])
    label: str | None = Field(description="The final answer, once there is one.", examples=[None])
    answered_by: Literal["model", "expert", "combined", "fallback"] | None = Field(examples=[None])
    reason: str = Field(description="An open set.", examples=["gain_above_threshold"])
    model: ModelAnswer
    truncated: bool | None = Field(
        None, exclude_if=lambda cut: cut is None, description="Only for a text: the model read just part of it."
    )
    expert_accuracy: float = Field(description="The estimate that the expert would be right.", examples=[0.93])
    gain: float = Field(description="The input is deferred when this is above `threshold`.", examples=[0.52])
    c0: float = Field(examples=[0.1])
    threshold: float = Field(examples=[0.1])
    policy_version: int = Field(examples=[4])
    expert: ExpertName = Field(description="Who was asked first, or came nearest to it. `gain` and `c0` are theirs.")
    gains: dict[str, float] = Field(description="Of asking each expert.", examples=[{"default": 0.52}])
    consultations: Sequence[ConsultationReply]
    created_at: datetime
    answered_at: datetime | None = Field(examples=[None])
    truth: str | None = Field(description="What was really right, once someone has said.", examples=[None])
    cost: DecisionCost
    dry_run: bool = Field(False, description="Present only when nothing was recorded, so that the id finds nothing.")
    input_dropped: bool = Field(False, description="Present only when the key had no room to keep the input.")


def reply(model_name: str, decision: Decision) -> Response:
    """Returns the decision as JSON. Validating it is slow, so a test holds it to DecisionReply instead."""
    return Response(orjson.dumps(decision.document(model_name)), media_type="application/json")


def may_see(caller: Caller, decision: Decision) -> bool:
    """Returns whether the caller may see a decision. Another client's must look the same as none at all."""
    return caller.role == "admin" or decision.client == caller.name


@router.get("/decisions/{id}", response_model=DecisionReply)
async def get_decision(
    request: Request,
    id: Id,
    worker: CurrentWorker,
    caller: CurrentCaller,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait while it is pending.")] = 0,
) -> Response:
    """Returns the decision as it stands now. After a wait that ran out it is still pending: ask again."""

    def read() -> Decision:
        with worker.ledger.read() as transaction:
            found = decisions.get(transaction, id)
        if not may_see(caller, found):
            raise NotFoundError(decisions.NOT_FOUND)
        return found

    decision = await asyncio.to_thread(read)
    if wait and decision.status == "pending":
        # The server doesn't cancel a route whose caller has gone, so the ledger would be polled to the end.
        waiting = asyncio.create_task(
            worker.long_polls.until(decision, lambda latest: latest.status != "pending", wait)
        )
        leaving = asyncio.create_task(_until_disconnected(request))
        try:
            await asyncio.wait([waiting, leaving], return_when=asyncio.FIRST_COMPLETED)
            decision = waiting.result() if waiting.done() else decision
        finally:
            waiting.cancel()
            leaving.cancel()
    return reply(worker.model.name, decision)


async def _until_disconnected(request: Request) -> None:
    with suppress(HTTPException):  # From a body past its limit, which is no more worth waiting on.
        while (await request.receive())["type"] != "http.disconnect":
            pass
