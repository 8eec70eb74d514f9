"""POST /reviews/cancel: an operator ends open cases with no answer."""

import asyncio
from dataclasses import replace
from typing import Self

from fastapi import APIRouter
from pydantic import AwareDatetime, BaseModel, Field, StrictBool, StrictInt, model_validator

from model_store.spelling import same
from service.api.dependencies import CurrentCaller, CurrentWorker, StrictBody, Text
from service.errors import InvalidError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, decisions, retried, search, totals
from service.ledger.search import CaseSearch
from service.scheduling.clock import from_datetime

router = APIRouter(tags=["reviews"], prefix="/reviews")

_CHUNK = 250
# Between chunks, so that requests get their turn at the ledger.
_PAUSE_SECONDS = 0.01


class Cancellation(StrictBody):
    """The cases to cancel. A case must meet every filter that is given."""

    ids: list[Text] | None = Field(None, min_length=1, max_length=1000, examples=[None])
    reference: Text | StrictInt | None = Field(None, examples=["order-1234"])
    expert: Text | None = Field(None, description="The team whose queue it is in.", examples=[None])
    model_version: int | None = Field(None, ge=1, lt=2**31, examples=[None])
    since: AwareDatetime | None = Field(None, description="Opened at this time or later.", examples=[None])
    until: AwareDatetime | None = Field(None, description="Opened before this time.", examples=[None])
    all: StrictBool = Field(False, description="It must be true when there is no filter.")
    dry_run: StrictBool = Field(False, description="Only count the cases.")

    @model_validator(mode="after")
    def _require_filter(self) -> Self:
        if not (self.all or self.model_dump(exclude={"all", "dry_run"}, exclude_none=True)):
            raise ValueError('give a filter, or "all": true to cancel every open case')
        if self.since and self.until and self.since > self.until:
            raise ValueError("`since` must come before `until`")
        return self

    def search(self) -> CaseSearch:
        return CaseSearch(
            ids=self.ids,
            reference=None if self.reference is None else str(self.reference),
            expert=self.expert,
            model_version=self.model_version,
            since=from_datetime(self.since) if self.since else None,
            until=from_datetime(self.until) if self.until else None,
        )


class Cancelled(BaseModel):
    cancelled: int = Field(description="In a dry run, how many would have been.")
    dry_run: bool


@router.post("/cancel")
async def cancel_cases(body: Cancellation, worker: CurrentWorker, caller: CurrentCaller) -> Cancelled:
    """Ends the open cases that match, uncharged, as fallbacks. No other expert is asked. It can't be undone."""
    found = await asyncio.to_thread(_matching, worker.ledger, worker.dispatcher, body.search())
    if body.dry_run:
        return Cancelled(cancelled=len(found), dry_run=True)
    cancelled = 0
    for start in range(0, len(found), _CHUNK):
        steps = dict(found[start : start + _CHUNK])
        cancelled += await asyncio.to_thread(_cancel, worker.ledger, worker.dispatcher, steps, caller.name)
        await asyncio.sleep(_PAUSE_SECONDS)
    return Cancelled(cancelled=cancelled, dry_run=False)


def _matching(ledger: Ledger, dispatcher: Dispatcher, wanted: CaseSearch) -> list[tuple[str, int]]:
    """Returns each open case's id and step. The team may be one that is no longer in the experts file."""
    with ledger.read() as transaction:
        if wanted.expert is not None:
            known = dict.fromkeys([*dispatcher.team.queues, *totals.by_expert(transaction)])
            if (expert := next((name for name in known if same(name, wanted.expert)), None)) is None:
                raise InvalidError(f"expert: no team has that name; there are: {', '.join(known) or 'none'}")
            wanted = replace(wanted, expert=expert)
        return search.open_cases(transaction, wanted)


@retried
def _cancel(ledger: Ledger, dispatcher: Dispatcher, steps: dict[str, int], by: str | None) -> int:
    """Cancels those that are still open, and returns how many. One answered meanwhile may be at another step."""
    with ledger.write() as transaction:
        found = decisions.get_many(transaction, steps)
        still_open = [each for each in found if each.has_open_case and each.consultations[-1].step == steps[each.id]]
        dispatch = Dispatch(dispatcher, transaction)
        with dispatch.together([each.id for each in still_open]):
            for decision in still_open:
                dispatch.end_case(decision, "cancelled", by)
    return len(still_open)
