"""A decision as callers see it, and the routes that read one back or say what was right."""

import asyncio
from dataclasses import asdict, replace
from datetime import datetime
from typing import Annotated, Literal

import orjson
from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from service.api.context import Body, CurrentCaller, CurrentWorker, Id, Label, Text
from service.callers import Caller
from service.decision import Decision
from service.errors import InvalidError, NotFoundError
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
    truth: str | None = Field(description="What was really right, once someone has said.", examples=[None])
    cost: DecisionCost


class LedgerEntry(DecisionReply):
    price: float
    reviewer: str | None
    expert_label: str | None
    audit: Literal["pending", "answered", "dropped"] | None
    audit_probability: float


class Page(BaseModel):
    decisions: list[LedgerEntry]
    next: str | None = Field(description="Send it as `before` for older decisions; null when there are none.")


class Filters(Body):
    decision: Literal["predict", "defer"] | None = None
    status: Literal["answered", "pending", "unanswered"] | None = None
    answered_by: Literal["model", "expert", "fallback"] | None = None
    reason: Text | None = None
    model_version: int | None = Field(None, ge=1, lt=2**31)
    before: Text | None = None
    limit: int = Field(50, ge=1, le=1000)


class Truth(Body):
    label: Label
    final_label: Label | None = Field(None, description="Under --expert none: the answer of the caller's own expert.")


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
    return reply(worker, await worker.waiting.until(decision, lambda latest: latest.status != "pending", wait))


@router.put("/decisions/{id}/truth", response_model=DecisionReply)
def put_truth(id: Id, body: Truth, worker: CurrentWorker, caller: CurrentCaller) -> Response:
    """Says what was really right. Sending another replaces it."""
    truth = worker.classes.named(body.label)
    final = None if body.final_label is None else worker.classes.named(body.final_label)
    with worker.ledger.write() as transaction:
        before = visible(transaction, id, caller)
        after = replace(before, truth=truth)
        if final is not None and before.status == "unanswered":
            after = replace(after, expert_label=final)
        elif final not in (None, before.label):
            raise InvalidError("final_label is for a deferral that the caller's own expert answered")
        return reply(worker, decisions.update(transaction, before, after))


@router.get("/decisions")
def list_decisions(filters: Annotated[Filters, Query()], worker: CurrentWorker) -> Page:
    """Newest first. Each page searches 20,000 decisions at most, so a short one may still have a `next`."""
    matching = filters.model_dump(exclude={"before", "limit"}, exclude_none=True)
    with worker.ledger.read() as transaction:
        found, older = decisions.page(transaction, matching, filters.before, filters.limit)
    entries = [LedgerEntry.model_validate(asdict(each) | each.document(worker.model_name)) for each in found]
    return Page(decisions=entries, next=older)
