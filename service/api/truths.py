"""The routes that record what was really right, for one decision or for many at once."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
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
from service.ledger import decisions, inputs, search
from service.scheduling.batching import unwrap

router = APIRouter(tags=["decisions"])

_MOST_ENTRIES = 1000
_MOST_SHARING = 20
# Decisions to a transaction, so that other requests get their turn in between.
_CHUNK = 125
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
    (saved,) = [each async for each in _record([entry], worker, caller)]
    return reply(worker.model.name, unwrap(saved)[0])


@router.post("/decisions/truth")
async def post_truths(body: Truths, worker: CurrentWorker, caller: CurrentCaller) -> TruthsReply:
    """Records many truths, and returns each entry's decisions or problem, in order. One that is bad fails alone."""
    return TruthsReply(
        results=[
            problems.Problem(**problems.document(saved))
            if isinstance(saved, RequestError)
            else Recorded(ids=[each.id for each in saved])
            async for saved in _record(body.truths, worker, caller)
        ]
    )


async def _record(
    entries: Sequence[Entry], worker: Components, caller: Caller
) -> AsyncIterator[list[Decision] | RequestError]:
    """Records truths, and yields each entry's decisions or error."""
    chunk: list[_ResolvedEntry | RequestError] = []
    size, found = 0, await asyncio.wrap_future(_THREADS.submit(_resolve, entries, worker, caller))
    for count, each in enumerate(found, 1):
        chunk.append(each)
        size += len(each.ids) if isinstance(each, _ResolvedEntry) else 0
        if size >= _CHUNK or count == len(found):
            for saved in await asyncio.wrap_future(_THREADS.submit(_save, chunk, worker, caller)):
                yield saved
            chunk, size = [], 0


def _resolve(entries: Sequence[Entry], worker: Components, caller: Caller) -> list[_ResolvedEntry | RequestError]:
    """Finds the decisions and the classes that each entry names."""
    references = {str(entry.reference) for entry in entries if entry.id is None}
    client = None if caller.role == "admin" else caller.name
    with worker.ledger.read() as transaction:
        matches = search.with_references(transaction, references, client, _MOST_SHARING + 1)
    return [_resolve_labels(entry, _ids(entry, matches), worker) for entry in entries]


def _save(
    found: Sequence[_ResolvedEntry | RequestError], worker: Components, caller: Caller
) -> list[list[Decision] | RequestError]:
    """Saves some entries in one transaction."""
    with worker.ledger.write() as transaction:
        wanted = [decision_id for each in found if isinstance(each, _ResolvedEntry) for decision_id in each.ids]
        stored = {each.id: each for each in decisions.get_many(transaction, wanted) if may_see(caller, each)}
        latest = dict(stored)
        apply = partial(_apply, latest, inputs.stored_among(transaction, stored), transaction.now)
        results = [apply(each) if isinstance(each, _ResolvedEntry) else each for each in found]
        # Each decision is saved once, so all can go in one statement.
        dispatch, transaction.buffers_inserts = Dispatch(worker.dispatcher, transaction), True
        for key, before in stored.items():
            if latest[key] is not before:
                latest[key] = dispatch.save(before, latest[key])
    return [each if isinstance(each, RequestError) else [latest[key] for key in each] for each in results]


def _ids(entry: Entry, matches: Mapping[str, Mapping[str, str]]) -> list[str] | RequestError:
    if entry.id is not None:
        return [entry.id]
    clients = matches.get(str(entry.reference), {})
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


def _apply(
    latest: dict[str, Decision], with_input: set[str], now: int, found: _ResolvedEntry
) -> list[str] | RequestError:
    """Changes all of an entry's decisions in `latest`, or none, and returns their ids."""
    try:
        changed = [_with_truth(latest[each], found.truth, found.final) for each in found.ids if each in latest]
    except InvalidError as error:
        return error
    for after in changed:
        if after != (before := latest[after.id]):
            latest[after.id] = after.relabelled(before, now) if after.id in with_input else after
    return [each.id for each in changed] or NotFoundError(decisions.NOT_FOUND)


def _with_truth(decision: Decision, truth: str, final: str | None) -> Decision:
    after = replace(decision, truth=truth)
    if final is not None and decision.is_left_to_caller:
        return after.with_step(-1, label=final)
    if final is not None and not same(final, decision.label):
        raise InvalidError("final_label is for a deferral that the caller's own expert answered")
    return after
