"""The dependencies that FastAPI injects into routes, and the field types that their schemas share."""

import asyncio
from typing import Annotated, Protocol

from fastapi import Depends, Path, Request
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StringConstraints

from service.api.callers import Caller, Keyring
from service.experts.dispatcher import Dispatcher
from service.experts.protocol import Expert
from service.ledger import Ledger
from service.models.decoding import Decoder
from service.models.promotions import ServedModel
from service.monitoring.metrics import Scrapes
from service.policy.team import Team
from service.prediction.long_polls import LongPolls
from service.prediction.pipeline import Pipeline
from service.review.leases import Reviews
from service.shadow.following import Shadow

# No control characters: NUL can't be stored in every database, and the rest have no place in a name.
_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"


class Components(Protocol):
    """The long-lived objects of a worker that its routes use."""

    ledger: Ledger
    keyring: Keyring
    model: ServedModel
    experts: list[Expert]
    team: Team
    dispatcher: Dispatcher
    pipeline: Pipeline
    reviews: Reviews
    long_polls: LongPolls
    stopping: asyncio.Event
    shadow: Shadow
    scrapes: Scrapes
    decoder: Decoder


async def _worker(request: Request) -> Components:
    worker: Components = request.app.state.worker
    return worker


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


CurrentWorker = Annotated[Components, Depends(_worker)]
CurrentCaller = Annotated[Caller, Depends(_caller)]
Time = Annotated[str | None, Field(json_schema_extra={"format": "date-time"}, examples=["2026-01-05T09:30:00.120Z"])]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=_PRINTABLE)]
# Its outer spaces count, or "acme " would also match "acme2".
Prefix = Annotated[str, StringConstraints(min_length=1, max_length=200, pattern=_PRINTABLE)]
Label = Annotated[str | StrictInt, Field(description="One of the model's classes, in any letter case.", examples=["7"])]
Id = Annotated[str, Path(max_length=200, pattern=_PRINTABLE, description="The decision's id.")]


class StrictBody(BaseModel):
    """A JSON body in which a misspelt field is refused rather than ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
