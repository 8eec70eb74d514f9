"""Callers who wait for a decision to change. Any worker may change it, so one poll of the ledger serves them all."""

import asyncio
import contextlib
from collections.abc import Callable

from service.accounting.decision import Decision
from service.errors import UnavailableError
from service.ledger import Ledger, decisions

_POLL_SECONDS = 0.1


class LongPolls:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._waiters: dict[asyncio.Future[Decision], tuple[Decision, Callable[[Decision], bool]]] = {}
        self._polling: asyncio.Task[None] | None = None
        self._closed = False

    async def until(self, decision: Decision, done: Callable[[Decision], bool], seconds: float) -> Decision:
        """Returns the decision once it is done, or as last seen when time runs out or the service stops."""
        if done(decision) or self._closed or not seconds:
            return decision
        future: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self._waiters[future] = (decision, done)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            return await asyncio.wait_for(future, seconds)
        except TimeoutError:
            return self._waiters[future][0]
        finally:
            del self._waiters[future]

    def close(self) -> None:
        """Ends every wait, so that none holds up a shutdown."""
        self._closed = True
        for future, (decision, _) in self._waiters.items():
            if not future.done():
                future.set_result(decision)

    async def _poll(self) -> None:
        while self._waiters:
            await asyncio.sleep(_POLL_SECONDS)
            with contextlib.suppress(UnavailableError):
                latest = await asyncio.to_thread(self._read, {decision.id for decision, _ in self._waiters.values()})
                for future, (decision, done) in self._waiters.items():
                    self._waiters[future] = (decision := latest.get(decision.id, decision), done)
                    if done(decision) and not future.done():
                        future.set_result(decision)

    def _read(self, ids: set[str]) -> dict[str, Decision]:
        with self._ledger.read() as transaction:
            return {decision.id: decision for decision in decisions.get_many(transaction, list(ids))}
