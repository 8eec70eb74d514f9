"""The review queue's routes. No reply here shows the model's guess unless the operator has turned that on."""

from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from service.api.context import Body, CurrentCaller, CurrentWorker, Id, Label, Text, Time
from service.callers import Caller
from service.clock import to_text
from service.errors import InvalidError, NotFoundError
from service.ledger import actions, cases, inputs, totals
from service.pictures import for_display
from service.reviews import Ended, Hold

router = APIRouter(tags=["reviews"], prefix="/reviews")


class QueueReply(BaseModel):
    model: str
    classes: tuple[str, ...]
    open: int
    taken: int = Field(description="Open cases under a live lease.")
    skipped: int = Field(description="Open cases that this reviewer skipped.")
    lease_seconds: float


class ClaimRequest(Body):
    reviewer: Text | None = Field(None, description="Ignored with a key, which has a name.", examples=["reviewer-1"])
    id: Text | None = Field(None, description="Claim this case, rather than the next.", examples=[None])
    skipped: bool = Field(False, description="Also take cases that this reviewer skipped.")


class ClaimReply(BaseModel):
    id: str = Field(description="The decision's id.")
    lease: str
    expires_at: Time
    opened_at: Time
    input_kind: str = Field(examples=["image"])
    input_url: str
    model_label: str | None = Field(description="Null unless the service runs with --show-model-label.")


class Leased(Body):
    lease: Text

    def hold(self, case_id: str, caller: Caller) -> Hold:
        return Hold(case_id, self.lease, caller.name)


class Answer(Leased):
    label: Label


class Renewal(BaseModel):
    expires_at: Time


class Ending(BaseModel):
    id: str
    status: Literal["answered", "unanswerable"]
    label: str | None
    answered_by: Literal["expert"] | None
    reviewer: str | None
    answered_at: Time

    @classmethod
    def of(cls, ended: Ended) -> "Ending":
        decision = ended.decision
        answered = decision.expert_label is not None
        return cls(
            id=decision.id,
            status="answered" if answered else "unanswerable",
            label=decision.expert_label,
            answered_by="expert" if answered else None,
            reviewer=decision.reviewer,
            answered_at=to_text(ended.at),
        )


class Step(BaseModel):
    at: Time
    action: actions.Kind
    reviewer: str | None
    label: str | None


@router.get("/queue")
def get_queue(worker: CurrentWorker, caller: CurrentCaller, reviewer: Text | None = None) -> QueueReply:
    """The classes to choose from, and whether the queue is empty or its cases are all taken."""
    name = caller.name or reviewer
    with worker.ledger.read() as transaction:
        return QueueReply(
            model=worker.model_name,
            classes=worker.bundle.manifest.classes,
            open=totals.overall(transaction).open_cases,
            taken=cases.count_taken(transaction),
            skipped=cases.count_skipped(transaction, name) if name else 0,
            lease_seconds=worker.settings.lease_seconds,
        )


@router.post("/claim", response_model=ClaimReply, responses={204: {"description": "No case is free."}})
def claim(worker: CurrentWorker, caller: CurrentCaller, body: ClaimRequest | None = None) -> ClaimReply | Response:
    """Takes the next free case. Nobody else gets it until the lease runs out."""
    body = body or ClaimRequest.model_validate({})
    if (reviewer := caller.name or body.reviewer) is None:
        raise InvalidError('the service has no API keys, so give your name: {"reviewer": "…"}')
    taken = worker.reviews.claim(reviewer, only=body.id, skipped=body.skipped)
    if taken is None:
        return Response(status_code=204)
    return ClaimReply(
        id=taken.case.id,
        lease=str(taken.case.lease),
        expires_at=to_text(taken.case.lease_expires_at),
        opened_at=to_text(taken.case.opened_at),
        input_kind=taken.input_kind,
        input_url=f"/reviews/{taken.case.id}/input",
        model_label=taken.model_label,
    )


@router.get("/{id}/input", responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}}, response_model=None)
def get_input(id: Id, worker: CurrentWorker, caller: CurrentCaller) -> Response | dict[str, object]:
    """An upright PNG or JPEG, whatever was uploaded, or `{"features": …}`. A reviewer sees only their own."""
    with worker.ledger.read() as transaction:
        theirs = caller.role == "admin" or cases.get(transaction, id).reviewer == caller.name
        raw = inputs.get(transaction, id) if theirs else None
    if raw is None:
        raise NotFoundError("no input of yours is stored under this id")
    if isinstance(raw, bytes):
        picture, media_type = for_display(raw)
        return Response(picture, media_type=media_type, headers={"Cache-Control": "no-store"})
    return {"features": raw}


@router.post("/{id}/renew")
def renew(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> Renewal:
    """Starts the lease's time again."""
    return Renewal(expires_at=to_text(worker.reviews.renew(body.hold(id, caller))))


@router.post("/{id}/release", status_code=204)
def release(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> None:
    """Hands the case back, for anyone to claim."""
    worker.reviews.release(body.hold(id, caller))


@router.post("/{id}/skip", status_code=204)
def skip(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> None:
    """Hands the case back, for someone else."""
    worker.reviews.skip(body.hold(id, caller))


@router.post("/{id}/answer")
def answer(id: Id, body: Answer, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Ends the case. The same answer sent again counts once; a lease that another has replaced gets 409."""
    return Ending.of(worker.reviews.answer(body.hold(id, caller), worker.classes.named(body.label)))


@router.post("/{id}/correct")
def correct(id: Id, body: Answer, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Replaces the answer that was given under this lease. It isn't charged again."""
    return Ending.of(worker.reviews.correct(body.hold(id, caller), worker.classes.named(body.label)))


@router.post("/{id}/unanswerable")
def mark_unanswerable(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Ends the case with no answer, so the model's label stands as a fallback."""
    return Ending.of(worker.reviews.mark_unanswerable(body.hold(id, caller)))


@router.get("/{id}/history")
def get_history(id: Id, worker: CurrentWorker) -> list[Step]:
    """What was done to the case, oldest first."""
    with worker.ledger.read() as transaction:
        steps = actions.history(transaction, cases.get(transaction, id).id)
    return [
        Step(at=to_text(at), action=action, reviewer=reviewer, label=label) for at, action, reviewer, label in steps
    ]
