"""Work that no request asks for. Every worker does it, and the ledger's lock keeps them from doing it twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Literal

from service.clock import DAY
from service.errors import UnavailableError
from service.ledger import Ledger, actions, decisions, retention
from service.queue import Queue

log = logging.getLogger(__name__)

_CHUNK = 100
# Between chunks, so that requests get their turn at the lock.
_BREATH_SECONDS = 0.01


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
        await asyncio.sleep(_BREATH_SECONDS)


def give_up_overdue(ledger: Ledger, queue: Queue) -> bool:
    """Cases past their deadline, and consultations that were lost with their worker. True if there may be more."""
    with ledger.read() as transaction:  # A look first, so that an idle service takes no lock.
        if not decisions.overdue(transaction, 1):
            return False
    with ledger.write() as transaction:
        overdue = decisions.overdue(transaction, _CHUNK)
        for decision in overdue:
            if decision.has_open_case:
                actions.add(transaction, decision.id, "expired", None)
            reason = "expired" if decision.has_open_case else "expert_failed"
            queue.settle(transaction, decision, decision.given_up(reason, transaction.now))
    for decision in overdue:
        log.warning("decision %s got no expert's answer in time", decision.id, extra={"decision_id": decision.id})
    return True


def prune(ledger: Ledger, what: Literal["inputs", "decisions"], days: float) -> bool:
    with ledger.write() as transaction:
        return retention.prune(transaction, what, round(days * DAY))
