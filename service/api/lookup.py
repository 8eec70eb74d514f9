"""The operator's routes into the ledger: find decisions, and see all that is known of one."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Query, Response
from pydantic import AwareDatetime, BaseModel, Field

from model_store.inputs import Input, kind
from model_store.spelling import same
from service.accounting.decision import Decision
from service.api.decisions import ConsultationReply, DecisionReply
from service.api.dependencies import CurrentWorker, Id, StrictBody, Text, Time
from service.api.reviews import Step
from service.errors import InvalidError, NotFoundError
from service.ledger import cases, decisions, inputs, search
from service.scheduling.clock import from_datetime, to_text

router = APIRouter(tags=["decisions"])

_COLUMNS = {"decision", "status", "answered_by", "reason", "model_version"}
# What an operator sees beyond a caller's document.
_DECISION_FIELDS = ("price", "reviewer", "expert_label", "audit", "audit_probability", "wrong", "client")
_STEP_FIELDS = ("purpose", "reviewer", "input_tokens", "output_tokens", "failure")


class ConsultationEntry(ConsultationReply):
    purpose: Literal["deferral", "audit"]
    reviewer: str | None
    opened_at: Time
    ended_at: Time
    input_tokens: int | None
    output_tokens: int | None
    failure: str | None = Field(description="Why it failed.")


class LedgerEntry(DecisionReply):
    price: float
    reviewer: str | None
    expert_label: str | None
    audit: Literal["pending", "answered", "dropped"] | None
    audit_probability: float
    wrong: bool | None = Field(description="Whether the final label differs from the truth; null until both are known.")
    consultations: Sequence[ConsultationEntry] = Field(description="Audits included.")


class Page(BaseModel):
    decisions: list[LedgerEntry]
    next: str | None = Field(description="Send it as `before` for older decisions; null when there are none.")


class CaseAction(Step):
    expert: str


class Details(LedgerEntry):
    client: str = Field(description="The name on the caller's key; empty if it had none.")
    input: Literal["kept", "not_kept", "gone"] = Field(
        description="`not_kept`: --keep-inputs leaves it out. `gone`: it was deleted, or predates that setting."
    )
    context: dict[str, Any] | None = Field(description="Null too if the input isn't kept.")
    history: list[CaseAction] = Field(description="What was done to its cases, oldest first.")


class Filters(StrictBody):
    reference: Text | None = Field(None, description="As it was sent, whole and in the same letter case.")
    since: AwareDatetime | None = Field(None, description="Made at this time or later.")
    until: AwareDatetime | None = Field(None, description="Made before this time.")
    audited: bool | None = None
    wrong: bool | None = Field(None, description="Of those with a final label and a truth.")
    disagreed: bool | None = Field(None, description="Whether the last expert to answer differed from the model.")
    expert: Text | None = Field(None, description="This expert was consulted, if only for an audit.")
    reviewer: Text | None = Field(None, description="This reviewer answered it.")
    decision: Literal["predict", "defer"] | None = None
    status: Literal["answered", "pending", "unanswered"] | None = None
    answered_by: Literal["model", "expert", "combined", "fallback"] | None = None
    reason: Text | None = None
    model_version: int | None = Field(None, ge=1, lt=2**31)
    before: Text | None = None
    limit: int = Field(50, ge=1, le=1000)


@router.get("/decisions")
def list_decisions(filters: Annotated[Filters, Query()], worker: CurrentWorker) -> Page:
    """Lists decisions, newest first. A page searches 20,000 at most, so a short one may still have a `next`."""
    if filters.since and filters.until and filters.since > filters.until:
        raise InvalidError("`since` must come before `until`")
    expert = next((name for name in worker.team.everyone if same(name, filters.expert)), filters.expert)
    wanted = search.Search(
        since=from_datetime(filters.since) if filters.since else None,
        until=from_datetime(filters.until) if filters.until else None,
        columns=filters.model_dump(include=_COLUMNS, exclude_none=True),
        consulted={name: value for name, value in [("expert", expert), ("reviewer", filters.reviewer)] if value},
        **filters.model_dump(include={"reference", "audited", "wrong", "disagreed"}),
    )
    with worker.ledger.read() as transaction:
        found, older = search.page(transaction, wanted, filters.before, filters.limit)
    return Page(decisions=[LedgerEntry.model_validate(_entry(each, worker.model.name)) for each in found], next=older)


@router.get("/decisions/{id}/details")
def get_decision_details(id: Id, worker: CurrentWorker) -> Details:
    """Returns the ledger's entry, with what reviewers did, and whether the input is stored."""
    with worker.ledger.read() as transaction:
        decision, kept = decisions.get(transaction, id), inputs.outline(transaction, id)
        history = [
            done._asdict() | {"at": to_text(done.at), "expert": each.expert}
            for each in decision.consultations
            for done in cases.history(transaction, id, each.step)
        ]
    context = orjson.loads(kept.context) if kept and kept.context else None
    stored = "kept" if kept else "gone" if worker.dispatcher.needs_input(decision) else "not_kept"
    return Details.model_validate(
        _entry(decision, worker.model.name) | {"input": stored, "context": context, "history": history}
    )


@router.get(
    "/decisions/{id}/input", responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}}, response_model=None
)
async def get_decision_input(id: Id, worker: CurrentWorker) -> Response:
    """Returns an upright PNG or JPEG, or else the JSON that /predict takes, with scores hidden from reviewers."""

    def read() -> Input:
        with worker.ledger.read() as transaction:
            stored = inputs.get(transaction, id)
        if stored is None:
            raise NotFoundError("no input is stored under this id")
        return stored

    def show(stored: Input) -> kind.Body:
        body = stored.kind.as_request(stored.raw)
        return body if body.media_type == "application/json" else stored.kind.for_reviewer(stored.raw)

    body = await worker.decoder.shown(read, show)
    return Response(body.content, media_type=body.media_type, headers={"Cache-Control": "no-store"})


def _entry(decision: Decision, model_name: str) -> dict[str, Any]:
    consultations = [
        {name: getattr(each, name) for name in _STEP_FIELDS}
        | each.document()
        | {"opened_at": to_text(each.opened_at), "ended_at": to_text(each.ended_at)}
        for each in decision.consultations
    ]
    own = {name: getattr(decision, name) for name in _DECISION_FIELDS}
    return decision.document(model_name) | own | {"consultations": consultations}
