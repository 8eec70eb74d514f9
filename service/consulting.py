"""Asks a model or a URL about a decision that is already in the ledger, and records how that ended."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine
from typing import NamedTuple

from model_store.inputs import RawInput
from service import clock, metrics
from service.batching import Batcher
from service.clock import SECOND
from service.deciding import MAX_COMMIT, Outcome
from service.decision import Decision
from service.errors import UnavailableError
from service.experts.protocol import Expert, ExpertError
from service.ledger import Ledger, Transaction, decisions
from service.queue import Queue
from service.scoring import Scored
from service.settings import Settings
from service.waiting import Waiting

log = logging.getLogger(__name__)

# Past the expert's own time limit, how long a retry waits for the first request to record its answer.
_RETRY_GRACE = 5 * SECOND
_SETTLE_AGAIN_SECONDS = 0.5


class _Consulted(NamedTuple):
    decision_id: str
    raw: RawInput
    label: str | None  # None if the expert failed.


class Consultations:
    def __init__(self, expert: Expert, ledger: Ledger, queue: Queue, waiting: Waiting, settings: Settings) -> None:
        self.expert = expert
        self._ledger = ledger
        self._queue = queue
        self._waiting = waiting
        self._settings = settings
        self._settling = Batcher(self._settle_all, MAX_COMMIT)
        self._after_reply: set[asyncio.Task[None]] = set()

    async def complete(self, outcome: Outcome, scored: Scored) -> Outcome:
        """The outcome as its caller should get it."""
        decision, replayed = outcome
        if not decision.audit:
            ended = await (self._await_first_request(decision) if replayed else self._consult(decision, scored))
            return Outcome(ended, replayed)
        if not replayed:
            self._in_background(self._audit(decision, scored))
        return outcome

    async def close(self) -> None:
        if self._after_reply:
            await asyncio.wait(self._after_reply, timeout=self._settings.expert_timeout_seconds)
        await self.expert.close()

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._after_reply.add(task)
        task.add_done_callback(self._after_reply.discard)

    async def _audit(self, decision: Decision, scored: Scored) -> None:
        """After the reply, which an audit must neither change nor delay."""
        with contextlib.suppress(UnavailableError):
            await self._consult(decision, scored)

    async def _await_first_request(self, decision: Decision) -> Decision:
        seconds = self._settings.expert_timeout_seconds + _RETRY_GRACE / SECOND
        return await self._waiting.until(decision, lambda latest: not latest.is_being_consulted, seconds)

    async def _consult(self, decision: Decision, scored: Scored) -> Decision:
        started = time.perf_counter()
        try:
            label = await self.expert.consult(decision.id, scored)
        except ExpertError as error:
            log.warning("the expert failed on %s: %s", decision.id, error, extra={"decision_id": decision.id})
            metrics.EXPERT_FAILURES.inc()
            label = None
        metrics.EXPERT_SECONDS.observe(time.perf_counter() - started)
        consulted = _Consulted(decision.id, scored.raw, label)
        try:
            return await self._settling.submit_one(consulted)
        except UnavailableError:
            self._in_background(self._settle_later(consulted, decision.deadline or 0))
            raise

    async def _settle_later(self, consulted: _Consulted, deadline: int) -> None:
        """The expert has done the work, so its answer belongs in the ledger and on the bill."""
        while clock.now() < deadline:
            await asyncio.sleep(_SETTLE_AGAIN_SECONDS)
            with contextlib.suppress(UnavailableError):
                await self._settling.submit_one(consulted)
                return

    def _settle_all(self, batch: list[_Consulted]) -> list[Decision]:
        settled = []
        with self._ledger.write() as transaction:
            room = self._queue.room(transaction)
            for consulted in batch:
                settled.append(self._settle(transaction, consulted, queue_has_room=room >= 1))
                room -= settled[-1].has_open_case
        return settled

    def _settle(self, transaction: Transaction, consulted: _Consulted, *, queue_has_room: bool) -> Decision:
        before, now = decisions.get(transaction, consulted.decision_id), transaction.now
        if not before.awaits_expert:  # Upkeep gave it up meanwhile.
            return before
        if consulted.label is not None:
            after = before.answered(consulted.label, now)
        elif self._settings.on_expert_failure == "fallback":
            after = before.given_up("expert_failed", now)
        elif not queue_has_room:
            after = before.given_up("queue_full", now)
        else:
            after = self._queue.taken_over(before, now)
            self._queue.open(transaction, [(after, consulted.raw)])
        return decisions.update(transaction, before, after)
