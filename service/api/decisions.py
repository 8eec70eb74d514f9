"""A decision as callers see it, and the route that reads one back."""

import asyncio
from datetime import datetime
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from service.api.context import CurrentCaller, CurrentWorker, Id
from service.callers import Caller
from service.decision import Decision
from service.errors import NotFoundError
from service.ledger import Transaction, decisions
from service.worker import Worker

router = APIRouter(tags=["decisions"])


class ModelAnswer(BaseModel):
    name: str = Field(examples=["default"])
    version: int = Field(examples=[3])
    label: str = Field(description="The model's own answer, whether or not it was used.", examples=["cat"])
    confidence: float = Field(description="The estimate that this label is right.", examples=[0.41])


class ExpertName(BaseModel):
    kind: str = Field(examples=["queue"])
    name: str | None = Field(examples=[None])


class DecisionCost(BaseModel):
    """In units of one wrong answer. Provisional while the decision is pending."""

    consultation: float = Field(description="c0 if the expert is consulted; 0 for a fallback.", examples=[0.1])
    expected_error: float = Field(description="The chance that the final label is wrong.", examples=[0.07])
    expected: float = Field(examples=[0.17])
    realized: float | None = Field(description="Null until the truth is known.", examples=[None])


class DecisionReply(BaseModel):
    id: str = Field(examples=["0194f3c2-5b1e-7a40-9d3e-6f0c2b7a91d4"])
    decision: Literal["predict", "defer"] = Field(examples=["defer"])
    status: Literal["answered", "pending", "unanswered"] = Field(examples=["pending"])
    label: str | None = Field(description="The final answer, once there is one.", examples=[None])
    answered_by: Literal["model", "expert", "fallback"] | None = Field(examples=[None])
    reason: str = Field(description="An open set.", examples=["gain_above_threshold"])
    model: ModelAnswer
    expert_accuracy: float = Field(description="The estimate that the expert would be right.", examples=[0.93])
    gain: float = Field(description="The input is deferred when this is above `threshold`.", examples=[0.52])
    c0: float = Field(examples=[0.1])
    threshold: float = Field(examples=[0.1])
    policy_version: int = Field(examples=[4])
    expert: ExpertName
    created_at: datetime
    answered_at: datetime | None = Field(examples=[None])
    cost: DecisionCost


def reply(worker: Worker, decision: Decision) -> Response:
    """DecisionReply only documents this, since validating each reply is slow. A test holds the two together."""
    return Response(orjson.dumps(decision.document(worker.model_name)), media_type="application/json")


def visible(transaction: Transaction, decision_id: str, caller: Caller) -> Decision:
    """Another client's decision looks the same as none at all."""
    decision = decisions.get(transaction, decision_id)
    if caller.role != "admin" and decision.client != caller.name:
        raise NotFoundError(decisions.NOT_FOUND)
    return decision


@router.get("/decisions/{id}", response_model=DecisionReply)
async def get_decision(
    id: Id,
    worker: CurrentWorker,
    caller: CurrentCaller,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait while it is pending.")] = 0,
) -> Response:
    """The decision as it stands now. After a wait that ran out it is still pending: ask again."""

    def read() -> Decision:
        with worker.ledger.read() as transaction:
            return visible(transaction, id, caller)

    decision = await asyncio.to_thread(read)
    return reply(worker, await worker.pipeline.waiting.until(decision, lambda latest: latest.status != "pending", wait))
