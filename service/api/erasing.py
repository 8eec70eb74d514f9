"""POST /decisions/erase: an operator erases what is stored about some decisions, and ends their open cases."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Self

from fastapi import APIRouter
from pydantic import BaseModel, Field, StrictBool, StrictInt, model_validator

from service.api.dependencies import Components, CurrentCaller, CurrentWorker, Prefix, StrictBody, Text
from service.experts.dispatch import Dispatch
from service.ledger import Ledger, Leftovers, decisions, inputs, retention, retried
from service.ledger.retention import ErasureSelection

log = logging.getLogger(__name__)

router = APIRouter(tags=["decisions"])

_MOST_LISTED = 1000
_CHUNK = 250
# Between chunks, so that requests get their turn at the ledger.
_PAUSE_SECONDS = 0.01
_WAL_TRIES, _WAL_PAUSE_SECONDS = 10, 0.2


class Erasure(StrictBody):
    """The decisions to erase, by one of `ids`, `references` and `reference_prefix`.

    References match in their letter case, for any client.
    """

    ids: list[Text] | None = Field(None, min_length=1, max_length=_MOST_LISTED, examples=[None])
    references: list[Text | StrictInt] | None = Field(
        None, min_length=1, max_length=_MOST_LISTED, examples=[["order-1234"]]
    )
    reference_prefix: Prefix | None = Field(None, description="No character in it is a wildcard.", examples=[None])
    dry_run: StrictBool = Field(False, description="Only count.")

    @model_validator(mode="after")
    def _names_decisions_one_way(self) -> Self:
        if len(self.model_dump(exclude={"dry_run"}, exclude_none=True)) != 1:
            raise ValueError("give exactly one of ids, references and reference_prefix")
        return self

    def selection(self) -> ErasureSelection:
        references = None if self.references is None else list(map(str, self.references))
        return ErasureSelection(self.ids, references, self.reference_prefix)


class Erased(BaseModel):
    erased: int = Field(description="The decisions that matched.")
    inputs: int = Field(description="How many of them had a stored input.")
    cancelled: int = Field(description="How many had an open case.")
    copies_remain: bool = Field(description="SQLite's files may still hold erased bytes. Send the request again.")
    dry_run: bool


@router.post("/decisions/erase")
async def erase_decisions(body: Erasure, worker: CurrentWorker, caller: CurrentCaller) -> Erased:
    """Removes the inputs, contexts, notes and references, and cancels open cases. The bill stays whole.

    It can't be undone. On SQLite it also rewrites the database's file, and other writes wait for that.
    """
    ids = await asyncio.to_thread(_matching, worker.ledger, body.selection())
    counts = Counter(erased=0, inputs=0, cancelled=0)
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK]
        counts.update(await asyncio.to_thread(_erase, worker, chunk, caller.name, dry_run=body.dry_run))
        await asyncio.sleep(_PAUSE_SECONDS)
    if body.dry_run:
        return Erased(**counts, copies_remain=False, dry_run=True)
    log.info("%s erased the data of %d decisions", caller.name or "a caller with no key", counts["erased"])
    return Erased(**counts, copies_remain=not await _remove_copies(worker.ledger), dry_run=False)


async def _remove_copies(ledger: Ledger) -> bool:
    """Removes what is left in the database's files, an earlier erasure's too, and returns whether all of it went."""
    await asyncio.to_thread(ledger.rewrite_file)
    for _ in range(_WAL_TRIES):
        if Leftovers.IN_WAL not in (left := await asyncio.to_thread(ledger.empty_wal)):
            return not left
        await asyncio.sleep(_WAL_PAUSE_SECONDS)
    return False


def _matching(ledger: Ledger, wanted: ErasureSelection) -> list[str]:
    with ledger.read() as transaction:
        return retention.matching(transaction, wanted)


@retried
def _erase(worker: Components, ids: Sequence[str], by: str | None, *, dry_run: bool) -> dict[str, int]:
    """Cancels the decisions' open cases, erases their data, and returns the counts for the reply.

    A question that a worker is already asking runs to its end, since it belongs on the bill. With the input gone, no
    other expert can be asked after it, and no worker can take it over.
    """
    with worker.ledger.read() if dry_run else worker.ledger.write() as transaction:
        found = decisions.get_many(transaction, ids)
        stored, still_open = inputs.stored_among(transaction, ids), [each for each in found if each.has_open_case]
        if not dry_run:
            dispatch = Dispatch(worker.dispatcher, transaction)
            for decision in still_open:
                dispatch.end_case(decision, "cancelled", by)
            retention.erase(transaction, ids)
            worker.ledger.note_leftovers(transaction, Leftovers.ANYWHERE)
    return {"erased": len(found), "inputs": len(stored), "cancelled": len(still_open)}
