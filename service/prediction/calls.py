"""Puts each call to a remote expert in the ledger before it is sent, and holds it back if a cap has no room for it.

So a call whose worker is killed, or whose reply never comes, is on our bill as it may be on the provider's.
"""

import asyncio
import time
from typing import NamedTuple

from model_store.remote.answers import ExpertError, Quote
from service.accounting.decision import Decision
from service.errors import UnavailableError
from service.ledger import Ledger, Transaction, caps, decisions, policies, retried
from service.policy.policy import PolicyVersion
from service.scheduling.batching import Batcher

_AGAIN_SECONDS, _PATIENCE_SECONDS = 0.5, 60


class OverBudgetError(ExpertError):
    def __init__(self) -> None:
        super().__init__("the cap in money has no room for the call")


class _Call(NamedTuple):
    """A call that is about to be sent."""

    decision_id: str
    step: int
    takeovers: int  # It tells the worker that holds the consultation from one that held it before.
    number: int
    quote: Quote
    last_was_free: bool


class CallLog:
    """Records a worker's calls in the ledger, a batch to a transaction."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._recording = Batcher(self._record_all, decisions.MOST_UPDATED)

    async def record(self, call: _Call) -> None:
        """Records a call, or raises if it mustn't be sent. It waits out an outage, since the input was accepted."""
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self._recording.submit_one(call)
            except UnavailableError:
                if time.monotonic() > give_up_at:
                    raise ExpertError("the call couldn't be recorded, so it wasn't sent") from None
            await asyncio.sleep(_AGAIN_SECONDS)

    @retried
    def _record_all(self, batch: list[_Call]) -> list[Exception | None]:
        with self._ledger.write() as transaction:
            latest = {each.id: each for each in decisions.get_many(transaction, (each.decision_id for each in batch))}
            current, transaction.buffers_inserts = policies.current(transaction), True
            results = [_record(transaction, current, latest.get(call.decision_id), call) for call in batch]
            transaction.delta.written.clear()  # No decision has changed in a way that the log tells of.
        return results


def _record(transaction: Transaction, current: PolicyVersion, before: Decision | None, call: _Call) -> Exception | None:
    """Records one call, and returns why it mustn't be sent, if so."""
    if before is None or (was := before.consultations[call.step]).status != "pending":
        return ExpertError("the consultation has ended")
    if was.takeovers != call.takeovers:
        return ExpertError("another worker has taken the consultation over")
    if was.calls >= call.number:  # It was recorded, though we never heard so.
        return None
    after = before.with_step(call.step, **was.calling(call.quote, last_was_free=call.last_was_free))
    if caps.reserve_call(transaction, current, was, after.consultations[call.step]):
        decisions.update(transaction, before, after)
        return None
    may_have_been_billed = was.unconfirmed_calls - call.last_was_free
    if not may_have_been_billed:  # So the next in line may have its place at once.
        decisions.update(transaction, before, before.with_step(call.step, money=0, call_estimate=0, call_worst_case=0))
    return OverBudgetError()


class CallJournal:
    """The journal of a decision's open consultation, for as long as this worker holds it."""

    def __init__(self, log: CallLog, decision: Decision) -> None:
        self._log, self._decision_id, self._consultation = log, decision.id, decision.consultations[-1]
        self._count = self._consultation.calls
        self.last_was_free = False  # The ledger learns this with the next call, or with the consultation's end.

    async def sending(self, quote: Quote) -> None:
        step, takeovers = self._consultation.step, self._consultation.takeovers
        await self._log.record(_Call(self._decision_id, step, takeovers, self._count + 1, quote, self.last_was_free))
        self._count, self.last_was_free = self._count + 1, False

    def refused(self) -> None:
        self.last_was_free = True
