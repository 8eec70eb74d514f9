"""POST /decisions/truth: what was really right, for many decisions at once."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple, Self

from fastapi import APIRouter
from pydantic import BaseModel, Field, StrictInt, model_validator

from service.accounting.decision import Decision
from service.api import problems
from service.api.callers import Caller
from service.api.decisions import TRUTH_THREADS, Truth, may_see, with_truth
from service.api.dependencies import CurrentCaller, CurrentDispatcher, CurrentLedger, StrictBody, Text
from service.errors import ConflictError, InvalidError, NotFoundError, RequestError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, Transaction, decisions, search

router = APIRouter(tags=["decisions"])

_MOST_ENTRIES = 1000
_MOST_SHARING = 20
# Entries to a transaction, so that other requests get their turn in between.
_CHUNK = 50


class Entry(Truth):
    id: Text | None = Field(None, examples=[None])
    reference: Text | StrictInt | None = Field(None, description="Give it or `id`.", examples=["order-1234"])

    @model_validator(mode="after")
    def _names_decisions_one_way(self) -> Self:
        if (self.id is None) == (self.reference is None):
            raise ValueError("give either a reference or an id")
        return self


class Truths(StrictBody):
    truths: list[Entry] = Field(min_length=1, max_length=_MOST_ENTRIES)


class Recorded(BaseModel):
    ids: list[str] = Field(description="The decisions that now have this truth.")


class TruthsReply(BaseModel):
    results: list[Recorded | problems.Problem]


class _ResolvedEntry(NamedTuple):
    ids: list[str]
    truth: str
    final: str | None


@router.post("/decisions/truth")
async def post_truths(
    body: Truths, ledger: CurrentLedger, dispatcher: CurrentDispatcher, caller: CurrentCaller
) -> TruthsReply:
    """Records many truths, and returns each entry's decisions or problem, in order. One that is bad fails alone."""
    results: list[Recorded | problems.Problem] = []
    for start in range(0, len(body.truths), _CHUNK):
        chunk = body.truths[start : start + _CHUNK]
        ended = await asyncio.get_running_loop().run_in_executor(
            TRUTH_THREADS, _record, chunk, ledger, dispatcher, caller
        )
        results += [
            each if isinstance(each, Recorded) else problems.Problem(**problems.document(each)) for each in ended
        ]
    return TruthsReply(results=results)


def _record(
    entries: Sequence[Entry], ledger: Ledger, dispatcher: Dispatcher, caller: Caller
) -> list[Recorded | RequestError]:
    with ledger.read() as transaction:
        matches = [_ids(transaction, entry, caller) for entry in entries]
    found = [_resolve_labels(entry, ids, ledger, dispatcher) for entry, ids in zip(entries, matches, strict=True)]
    with ledger.write() as transaction:
        wanted = [decision_id for each in found if isinstance(each, _ResolvedEntry) for decision_id in each.ids]
        latest = {each.id: each for each in decisions.get_many(transaction, wanted) if may_see(caller, each)}
        dispatch = Dispatch(dispatcher, transaction)
        return [_save(dispatch, latest, each) if isinstance(each, _ResolvedEntry) else each for each in found]


def _ids(transaction: Transaction, entry: Entry, caller: Caller) -> list[str] | RequestError:
    if entry.id is not None:
        return [entry.id]
    client = None if caller.role == "admin" else caller.name
    clients = search.with_reference(transaction, str(entry.reference), client, _MOST_SHARING + 1)
    if len(clients) > _MOST_SHARING:
        return ConflictError(f"more than {_MOST_SHARING} decisions have this reference; send their ids instead")
    if len(set(clients.values())) > 1:
        return ConflictError("several clients have used this reference; send an id, or use that client's key")
    return list(clients) or NotFoundError("there is no decision with this reference")


def _resolve_labels(
    entry: Entry, ids: list[str] | RequestError, ledger: Ledger, dispatcher: Dispatcher
) -> _ResolvedEntry | RequestError:
    if isinstance(ids, RequestError):
        return ids
    try:
        final = None if entry.final_label is None else dispatcher.resolve_label(ledger, ids[-1], entry.final_label)
        return _ResolvedEntry(ids, dispatcher.resolve_label(ledger, ids[-1], entry.label), final)
    except InvalidError as error:
        return error


def _save(dispatch: Dispatch, latest: dict[str, Decision], found: _ResolvedEntry) -> Recorded | RequestError:
    """Saves all of an entry's decisions, or none. It updates `latest`, since a later entry may name them again."""
    try:
        changed = [with_truth(latest[each], found.truth, found.final) for each in found.ids if each in latest]
    except InvalidError as error:
        return error
    for after in changed:
        if after != latest[after.id]:
            latest[after.id] = dispatch.save(latest[after.id], after)
    return Recorded(ids=[each.id for each in changed]) if changed else NotFoundError(decisions.NOT_FOUND)
