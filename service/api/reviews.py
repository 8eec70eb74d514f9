"""The review queue's routes. No reply here shows the model's guess unless the operator has turned that on."""

from typing import Annotated, Any, Literal

import orjson
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StringConstraints

from model_store.inputs import Input, RowSpec
from model_store.remote.prompt import ClassNote
from model_store.spelling import same
from service.api.callers import Caller
from service.api.dependencies import CurrentCaller, CurrentWorker, Id, Label, StrictBody, Text, Time
from service.errors import ForbiddenError, InvalidError, NotFoundError
from service.experts.queue import QueueExpert
from service.ledger import cases, inputs
from service.review.leases import EndedCase, PresentedLease
from service.scheduling.clock import to_text

router = APIRouter(tags=["reviews"], prefix="/reviews")

# It may have line breaks and tabs, and no other control character.
Note = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=1000, pattern=r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$")
]


class QueueReply(BaseModel):
    model: str
    classes: tuple[str, ...]
    open: int = Field(description="Open cases, apart from those in `for_others`.")
    taken: int = Field(description="Open cases under a live lease.")
    skipped: int = Field(description="Open cases that this reviewer skipped.")
    for_others: int = Field(description="Open cases of inputs that this reviewer answered at an earlier step.")
    held: list[str] = Field(description="The ids of the cases in `taken` that this reviewer holds.")
    lease_seconds: float
    experts: list[str] = Field(description="The teams whose cases this caller may claim.")


class ClaimRequest(StrictBody):
    reviewer: Text | None = Field(None, description="Ignored with a key, which has a name.", examples=["reviewer-1"])
    id: Text | None = Field(None, description="Claim this case, if it is free or already yours.", examples=[None])
    expert: Text | None = Field(None, description="The team whose queue to take from; else any.", examples=[None])
    skipped: bool = Field(False, description="Also take cases that this reviewer skipped.")
    preload: bool = Field(False, description="The case is for later, so pass over those that others just skipped.")


class ClaimReply(BaseModel):
    id: str = Field(description="The decision's id.")
    expert: str = Field(description="The team that was asked.")
    lease: str
    expires_at: Time
    opened_at: Time
    input_kind: str = Field(examples=["image"])
    input_url: str
    context: dict[str, Any] | None = Field(description="What the caller sent for the reviewer. Show it as text.")
    model_label: str | None = Field(description="Null without --show-model-label, or if the model has no label.")
    classes: tuple[str, ...] = Field(description="Of the version that made the case. Offer the queue's too.")


class Leased(StrictBody):
    """A request about a case, under its lease."""

    lease: Text

    def presented(self, case_id: str, caller: Caller) -> PresentedLease:
        return PresentedLease(case_id, self.lease, caller.name)


class Noted(Leased):
    """A request under a lease, with an optional note."""

    note: Note | None = Field(None, description="For operators, in the case's history.", examples=[None])


class Answer(Noted):
    """A reviewer's answer to a leased case."""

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
    def of(cls, ended: EndedCase) -> "Ending":
        consultation = ended.consultation
        answered = consultation.label is not None
        return cls(
            id=ended.id,
            status="answered" if answered else "unanswerable",
            label=consultation.label,
            answered_by="expert" if answered else None,
            reviewer=consultation.reviewer,
            answered_at=to_text(ended.at),
        )


class Step(BaseModel):
    at: Time
    action: cases.ActionKind
    reviewer: str | None
    label: str | None
    note: str | None


class TeamGuide(BaseModel):
    expert: str
    instructions: str
    classes: dict[str, ClassNote] = Field(description="Those that the experts file describes.")


class GuideReply(BaseModel):
    teams: list[TeamGuide] = Field(description="Those of the service's queues whose cases this caller may claim.")
    features: list[str] = Field(description="In the served bundle's order. Empty unless it takes rows.")


def _team(caller: Caller, asked_for: str | None) -> str | None:
    if caller.expert and asked_for and not same(caller.expert, asked_for):
        raise ForbiddenError(f"this key is for the team {caller.expert!r}")
    return caller.expert or asked_for


@router.get("/queue")
def get_queue(
    worker: CurrentWorker, caller: CurrentCaller, reviewer: Text | None = None, expert: Text | None = None
) -> QueueReply:
    """Returns the classes to choose from, and whether the queue is empty or its cases are all taken."""
    return QueueReply(
        model=worker.model.name,
        classes=worker.model.bundle.manifest.classes,
        lease_seconds=worker.reviews.lease_seconds,
        experts=[name for name in worker.reviews.queues if caller.expert is None or same(name, caller.expert)],
        **worker.reviews.state(_team(caller, expert), caller.name or reviewer)._asdict(),
    )


@router.get("/guide")
async def get_guide(worker: CurrentWorker, caller: CurrentCaller) -> GuideReply:
    """Returns the instructions and class descriptions of the experts file. They are plain text."""
    spec = worker.model.bundle.manifest.input
    return GuideReply(
        teams=[
            TeamGuide(expert=each.listed_as, instructions=each.instructions, classes=each.notes)
            for each in worker.experts
            if isinstance(each, QueueExpert) and (caller.expert is None or same(each.listed_as, caller.expert))
        ],
        features=[feature.name for feature in spec.features] if isinstance(spec, RowSpec) else [],
    )


@router.post("/claim", response_model=ClaimReply, responses={204: {"description": "No case is free."}})
def claim(worker: CurrentWorker, caller: CurrentCaller, body: ClaimRequest | None = None) -> ClaimReply | Response:
    """Takes the next free case, until its lease runs out. Nobody gets an input that they have already answered."""
    body = body or ClaimRequest.model_validate({})
    if (reviewer := caller.name or body.reviewer) is None:
        raise InvalidError('the service has no API keys, so give your name: {"reviewer": "…"}')
    team = _team(caller, body.expert)
    taken = worker.reviews.claim(reviewer, expert=team, only=body.id, skipped=body.skipped, preload=body.preload)
    if taken is None:
        return Response(status_code=204)
    return ClaimReply(
        id=taken.case.id,
        expert=taken.case.expert,
        lease=str(taken.case.lease),
        expires_at=to_text(taken.case.lease_expires_at),
        opened_at=to_text(taken.case.opened_at),
        input_kind=taken.input.kind,
        input_url=f"/reviews/{taken.case.id}/input",
        context=orjson.loads(taken.input.context or b"null"),
        model_label=taken.model_label,
        classes=worker.model.classes_of(taken.model_version),
    )


@router.get("/{id}/input", responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}}, response_model=None)
async def get_input(id: Id, worker: CurrentWorker, caller: CurrentCaller) -> Response:
    """Returns the input of a case that the caller has leased: an upright PNG or JPEG, `features` or `text`."""

    def read() -> Input:
        with worker.ledger.read() as transaction:
            theirs = caller.role == "admin" or any(
                each.reviewer == caller.name
                for each in cases.leases_of(transaction, cases.of_decision(transaction, id))
            )
            stored = inputs.get(transaction, id) if theirs else None
        if stored is None:
            raise NotFoundError("no input of yours is stored under this id")
        return stored

    content, media_type = await worker.decoder.shown(read, Input.for_reviewer)
    return Response(content, media_type=media_type, headers={"Cache-Control": "no-store"})


@router.post("/{id}/renew")
def renew(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> Renewal:
    """Starts the lease's time again."""
    return Renewal(expires_at=to_text(worker.reviews.renew(body.presented(id, caller))))


@router.post("/{id}/release", status_code=204)
def release(id: Id, body: Leased, worker: CurrentWorker, caller: CurrentCaller) -> None:
    """Hands the case back, for anyone to claim."""
    worker.reviews.release(body.presented(id, caller))


@router.post("/{id}/skip", status_code=204)
def skip(id: Id, body: Noted, worker: CurrentWorker, caller: CurrentCaller) -> None:
    """Hands the case back, for someone else."""
    worker.reviews.skip(body.presented(id, caller), body.note or None)


@router.post("/{id}/answer")
def answer(id: Id, body: Answer, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Ends the case, under any lease that it has had. The first answer counts, and sent again it counts once."""
    return Ending.of(worker.reviews.answer(body.presented(id, caller), body.label, body.note or None))


@router.post("/{id}/correct")
def correct(id: Id, body: Answer, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Replaces the answer that this lease's reviewer gave. It isn't charged again."""
    return Ending.of(worker.reviews.correct(body.presented(id, caller), body.label, body.note or None))


@router.post("/{id}/unanswerable")
def mark_unanswerable(id: Id, body: Noted, worker: CurrentWorker, caller: CurrentCaller) -> Ending:
    """Ends the case with no answer, so the next best expert is asked, or the model's label stands as a fallback."""
    return Ending.of(worker.reviews.mark_unanswerable(body.presented(id, caller), body.note or None))


@router.get("/{id}/history")
def get_history(id: Id, worker: CurrentWorker) -> list[Step]:
    """Returns what was done to the case, oldest first."""
    with worker.ledger.read() as transaction:
        steps = cases.history(transaction, cases.of_decision(transaction, id)[0].id)
    return [Step.model_validate(each._asdict() | {"at": to_text(each.at)}) for each in steps]
