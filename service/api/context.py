"""What routes are handed, and the types of what they take."""

from typing import Annotated

from fastapi import Depends, Path, Request
from pydantic import BaseModel, ConfigDict, Field, StrictInt, StringConstraints

from service.callers import Caller
from service.worker import Worker

# No control characters: NUL can't be stored in every database, and the rest have no place in a name.
_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"


async def _worker(request: Request) -> Worker:
    worker: Worker = request.app.state.worker
    return worker


async def _caller(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


CurrentCaller = Annotated[Caller, Depends(_caller)]
Time = Annotated[str | None, Field(json_schema_extra={"format": "date-time"}, examples=["2026-01-05T09:30:00.120Z"])]
CurrentWorker = Annotated[Worker, Depends(_worker)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=_PRINTABLE)]
Label = Annotated[str | StrictInt, Field(description="One of the model's classes, in any letter case.", examples=["7"])]
Id = Annotated[str, Path(max_length=200, pattern=_PRINTABLE, description="The decision's id.")]


class Body(BaseModel):
    """A misspelt field is refused rather than ignored."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
