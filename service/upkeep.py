"""Work that no request asks for. Every worker does it, and the ledger's lock keeps them from doing it twice."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from service.errors import UnavailableError
from service.ledger import Ledger, decisions

log = logging.getLogger(__name__)

_CHUNK = 200


async def repeat(job: Callable[[], Awaitable[object]], seconds: float) -> None:
    while True:
        try:
            await job()
        except UnavailableError as error:
            log.warning("upkeep must wait: %s", error)
        except Exception:
            log.exception("upkeep failed, and will try again")
        await asyncio.sleep(seconds)


def give_up_overdue(ledger: Ledger) -> None:
    while True:
        # A look first, so that an idle service takes no lock.
        with ledger.read() as transaction:
            if not decisions.overdue(transaction, 1):
                return
        with ledger.write() as transaction:
            for decision in decisions.overdue(transaction, _CHUNK):
                decisions.update(transaction, decision, decision.given_up("expert_failed", transaction.now))
