"""The review queue's routes."""

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from service.api.context import Body, CurrentWorker, Id, Label, Text
from service.api.decisions import DecisionReply, reply
from service.clock import to_text
from service.errors import NotFoundError
from service.ledger import inputs
from service.pictures import for_display

router = APIRouter(tags=["reviews"], prefix="/reviews")


class ClaimRequest(Body):
    reviewer: Text = Field(examples=["reviewer-1"])
    id: Text | None = Field(None, description="Claim this case, rather than the next.", examples=[None])


class ClaimReply(BaseModel):
    id: str = Field(description="The decision's id.")
    lease: str
    expires_at: str | None = Field(examples=["2026-01-05T09:35:00.120Z"])
    input_url: str


class Answer(Body):
    lease: Text
    label: Label


@router.post("/claim", response_model=ClaimReply, responses={204: {"description": "No case is free."}})
def claim(body: ClaimRequest, worker: CurrentWorker) -> ClaimReply | Response:
    """Takes the oldest free case. Nobody else gets it until the lease runs out."""
    taken = worker.reviews.claim(body.reviewer, body.id)
    if taken is None:
        return Response(status_code=204)
    return ClaimReply(
        id=taken.id, lease=taken.lease, expires_at=to_text(taken.expires_at), input_url=f"/reviews/{taken.id}/input"
    )


@router.get("/{id}/input", responses={200: {"content": {"image/png": {}, "image/jpeg": {}}}}, response_model=None)
def get_input(id: Id, worker: CurrentWorker) -> Response | dict[str, object]:
    """The case's image, upright and as PNG or JPEG whatever was uploaded, or its row as `{"features": …}`."""
    with worker.ledger.read() as transaction:
        raw = inputs.get(transaction, id)
    if raw is None:
        raise NotFoundError("no input is stored under this id")
    if isinstance(raw, bytes):
        picture, media_type = for_display(raw)
        return Response(picture, media_type=media_type)
    return {"features": raw}


@router.post("/{id}/answer", response_model=DecisionReply)
def answer(id: Id, body: Answer, worker: CurrentWorker) -> Response:
    """Ends the case. The same answer sent again counts once; a lease that another has replaced gets 409."""
    return reply(worker, worker.reviews.answer(id, body.lease, worker.classes.named(body.label)))
