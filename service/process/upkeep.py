"""Work that no request asks for. Every worker does it, and the ledger's locks keep them from doing it twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal

from service.accounting.decision import Decision
from service.errors import UnavailableError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, Leftovers, decisions, retention, retried
from service.scheduling.clock import DAY

log = logging.getLogger(__name__)

_CHUNK = 100
# Between chunks, so that requests get their turn to write.
_PAUSE_SECONDS = 0.01


async def repeat(job: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        try:
            await job()
        except UnavailableError:
            pass  # Whatever is unavailable has logged why.
        except Exception:
            log.exception("upkeep failed, and will try again")
        await asyncio.sleep(seconds)


async def in_chunks(chunk: Callable[[], bool]) -> None:
    while await asyncio.to_thread(chunk):
        await asyncio.sleep(_PAUSE_SECONDS)


async def settle_overdue(ledger: Ledger, dispatcher: Dispatcher, resume: Callable[[Decision], None]) -> None:
    """Ends cases past their deadline, and takes over or ends consultations that no worker holds."""
    while (resumed := await asyncio.to_thread(_settle_some, ledger, dispatcher)) is not None:
        for decision in resumed:
            resume(decision)
        await asyncio.sleep(_PAUSE_SECONDS)


@retried
def _settle_some(ledger: Ledger, dispatcher: Dispatcher) -> list[Decision] | None:
    """Settles a chunk, and returns those that this worker is to ask about, or None once none is left for it."""
    with ledger.read() as transaction:  # A look first, so that an idle service takes no lock.
        if not decisions.overdue(transaction, 1):
            return None
    resumed, given_up = [], []
    with ledger.write() as transaction:
        dispatch = Dispatch(dispatcher, transaction)
        for decision in decisions.overdue(transaction, _CHUNK):
            if decision.has_open_case:
                given_up.append(dispatch.end_case(decision, "expired"))
            elif held := dispatch.take_over(decision):
                resumed.append(held)
            else:
                given_up.append(dispatch.give_up(decision, "expert_failed", failure="the worker that asked it stopped"))
    for decision in given_up:
        log.warning("decision %s got no expert's answer in time", decision.id, extra={"decision_id": decision.id})
    return resumed if resumed or given_up else None


def prune(ledger: Ledger, what: Literal["inputs", "decisions"], days: float) -> bool:
    """Deletes a chunk of old rows, and returns whether there may be more."""
    with ledger.write(alone=True) as transaction:
        if deleted := retention.prune(transaction, what, round(days * DAY)):
            ledger.note_leftovers(transaction, Leftovers.IN_WAL)
    if deleted == retention.CHUNK:
        return True
    ledger.empty_wal()
    return False
