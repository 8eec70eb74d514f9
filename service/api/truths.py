"""The routes that record what was really right, for one decision or for many at once."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field, StrictInt, model_validator

from model_store.spelling import same
from service.accounting.decision import Decision
from service.api import problems
from service.api.callers import Caller
from service.api.decisions import DecisionReply, may_see, reply
from service.api.dependencies import Components, CurrentCaller, CurrentWorker, Id, Label, StrictBody, Text
from service.errors import ConflictError, InvalidError, NotFoundError, RequestError
from service.experts.dispatch import Dispatch
from service.ledger import Transaction, decisions, inputs, search
from service.scheduling.batching import unwrap

router = APIRouter(tags=["decisions"])

_MOST_ENTRIES = 1000
_MOST_SHARING = 20
# Entries to a transaction, so that other requests get their turn in between.
_CHUNK = 50
# Fewer than the database's connections, so that a stream of truth leaves some for reviewers and experts.
_THREADS = ThreadPoolExecutor(2)


class Truth(StrictBody):
    label: Label
    final_label: Label | None = Field(None, description="Under --expert none: the answer of the caller's own expert.")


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


@router.put("/decisions/{id}/truth", response_model=DecisionReply)
async def put_truth(id: Id, body: Truth, worker: CurrentWorker, caller: CurrentCaller) -> Response:
    """Says what was really right. Sending another replaces it."""
    entry = Entry.model_construct(id=id, **dict(body))
    (saved,) = await asyncio.wrap_future(_THREADS.submit(_record, [entry], worker, caller))
    return reply(worker.model.name, unwrap(saved)[0])


@router.post("/decisions/truth")
async def post_truths(body: Truths, worker: CurrentWorker, caller: CurrentCaller) -> TruthsReply:
    """Records many truths, and returns each entry's decisions or problem, in order. One that is bad fails alone."""
    results: list[Recorded | problems.Problem] = []
    for start in range(0, len(body.truths), _CHUNK):
        chunk = body.truths[start : start + _CHUNK]
        for saved in await asyncio.wrap_future(_THREADS.submit(_record, chunk, worker, caller)):
            if isinstance(saved, RequestError):
                results.append(problems.Problem(**problems.document(saved)))
            else:
                results.append(Recorded(ids=[each.id for each in saved]))
    return TruthsReply(results=results)


def _record(entries: Sequence[Entry], worker: Components, caller: Caller) -> list[list[Decision] | RequestError]:
    """Records some truths in one transaction, and returns each entry's decisions or error."""
    with worker.ledger.read() as transaction:
        matches = [_ids(transaction, entry, caller) for entry in entries]
    found = [_resolve_labels(entry, ids, worker) for entry, ids in zip(entries, matches, strict=True)]
    with worker.ledger.write() as transaction:
        wanted = [decision_id for each in found if isinstance(each, _ResolvedEntry) for decision_id in each.ids]
        latest = {each.id: each for each in decisions.get_many(transaction, wanted) if may_see(caller, each)}
        dispatch = Dispatch(worker.dispatcher, transaction)
        save = partial(_save, dispatch, latest, inputs.stored_among(transaction, latest), transaction.now)
        return [save(each) if isinstance(each, _ResolvedEntry) else each for each in found]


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


def _resolve_labels(entry: Entry, ids: list[str] | RequestError, worker: Components) -> _ResolvedEntry | RequestError:
    if isinstance(ids, RequestError):
        return ids
    resolve = partial(_class_of, worker, ids[-1])
    try:
        truth = resolve(entry.label)
        return _ResolvedEntry(ids, truth, None if entry.final_label is None else resolve(entry.final_label))
    except InvalidError as error:
        return error


def _class_of(worker: Components, decision_id: str, label: str | int) -> str:
    """Returns the class that a label means. It may be one that only a shadow has, which is how that earns credit."""
    try:
        return worker.dispatcher.resolve_label(worker.ledger, decision_id, label)
    except InvalidError:
        if (found := worker.shadow.find_class(label, decision_id)) is None:
            raise
        return found


def _save(
    dispatch: Dispatch, latest: dict[str, Decision], with_input: set[str], now: int, found: _ResolvedEntry
) -> list[Decision] | RequestError:
    """Saves all of an entry's decisions, or none. It updates `latest`, since a later entry may name them again."""
    try:
        changed = [_with_truth(latest[each], found.truth, found.final) for each in found.ids if each in latest]
    except InvalidError as error:
        return error
    for after in changed:
        if after != (before := latest[after.id]):
            noted = after.relabelled(before, now) if after.id in with_input else after
            latest[after.id] = dispatch.save(before, noted)
    return [latest[each.id] for each in changed] or NotFoundError(decisions.NOT_FOUND)


def _with_truth(decision: Decision, truth: str, final: str | None) -> Decision:
    after = replace(decision, truth=truth)
    if final is not None and decision.is_left_to_caller:
        return after.with_step(-1, label=final)
    if final is not None and not same(final, decision.label):
        raise InvalidError("final_label is for a deferral that the caller's own expert answered")
    return after
