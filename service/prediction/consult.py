"""Asks a model, a URL or a language model about a decision that is in the ledger, and records how that ended."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from model_store.remote.answers import Answer, ExpertError, UnusableAnswerError
from service.accounting.decision import Decision
from service.errors import NotFoundError, UnavailableError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.experts.guard import ExpertGuard
from service.experts.protocol import Referral
from service.ledger import Ledger, decisions, inputs, retried
from service.monitoring import metrics
from service.prediction.calls import CallJournal, CallLog, OverBudgetError
from service.prediction.long_polls import LongPolls
from service.prediction.outcome import Outcome
from service.scheduling.batching import Batcher
from service.scheduling.clock import SECOND

if TYPE_CHECKING:
    from service.monitoring.spans import Traces

log = logging.getLogger(__name__)

# Past the experts' own time limits, how long a retry waits for the first request to record its answer.
_RETRY_GRACE_SECONDS = 5
_SETTLE_AGAIN_SECONDS = 0.5
_SETTLE_FOR_SECONDS = 60


class _CallResult(NamedTuple):
    """How a consultation ended, on its way to the ledger."""

    decision_id: str
    step: int
    takeovers: int
    answer: Answer | ExpertError
    last_call_was_free: bool
    in_reply: bool


class ExpertCaller:
    """Runs a worker's consultations, within a reply or in the background."""

    def __init__(
        self,
        guards: Mapping[str, ExpertGuard],
        ledger: Ledger,
        dispatcher: Dispatcher,
        long_polls: LongPolls,
        traces: "Traces | None",
    ) -> None:
        self._guards, self._ledger, self._dispatcher, self._long_polls = guards, ledger, dispatcher, long_polls
        self._traces = traces
        self._call_log = CallLog(ledger)
        self._settling = Batcher(self._settle_all, decisions.MOST_UPDATED)
        self._after_reply: set[asyncio.Task[Any]] = set()
        self._held_since: dict[tuple[str, int], float] = {}

    async def complete(self, outcome: Outcome, decision: Decision, referral: Referral) -> Outcome:
        """Consults as the outcome's decision requires, and returns the outcome as its caller should get it."""
        replayed = outcome.replayed
        if not decision.audit:
            ended = await (self._await_first_request(decision) if replayed else self._consult(decision, referral, True))
            return Outcome.of(ended, replayed=replayed)
        if not replayed:
            # After the reply, which an audit must neither change nor delay.
            self._in_background(self._consult(decision, referral, True))
        return outcome

    def resume(self, decision: Decision) -> None:
        """Asks, in the background, about a decision whose caller is no longer waiting on a worker."""

        def read() -> Referral:
            with self._ledger.read() as transaction:
                stored = inputs.get(transaction, decision.id)
            if stored is None:
                raise UnavailableError("another worker has ended it")
            return Referral(decision.id, stored)

        async def ask() -> None:
            await self._consult(decision, await asyncio.to_thread(read), False)

        self._in_background(ask())

    async def keep_holding(self) -> None:
        """Tells other workers that this one is still asking. Most consultations end before they need it."""

        def hold(steps: list[tuple[str, int]]) -> None:
            with self._ledger.write() as transaction:
                decisions.extend_deadlines(transaction, steps, transaction.now + self._dispatcher.hold_length)

        since = time.monotonic() - self._dispatcher.hold_length / SECOND / 5
        if steps := [step for step, started in self._held_since.items() if started < since]:
            await asyncio.to_thread(hold, steps)

    async def close(self, seconds: float) -> None:
        if self._after_reply:
            await asyncio.wait(self._after_reply, timeout=seconds)
        for guard in self._guards.values():
            await guard.expert.close()

    def _in_background(self, work: Coroutine[None, None, object]) -> None:
        async def quietly() -> None:
            with contextlib.suppress(UnavailableError):
                await work

        task = asyncio.create_task(quietly())
        self._after_reply.add(task)
        task.add_done_callback(self._after_reply.discard)

    async def _await_first_request(self, decision: Decision) -> Decision:
        limits = (guard.options for guard in self._guards.values())
        # The line, the pauses and the last call.
        seconds = sum(each.longest_wait_seconds + 2 * each.timeout_seconds for each in limits) + _RETRY_GRACE_SECONDS
        return await self._long_polls.until(decision, lambda latest: not latest.is_being_consulted, seconds)

    async def _consult(self, decision: Decision, referral: Referral, in_reply: bool) -> Decision:
        """Asks and records. Within a reply, it goes on for as long as the next expert is one that a worker asks."""
        while True:
            step, takeovers = decision.consultations[-1].step, decision.consultations[-1].takeovers
            self._held_since[decision.id, step] = time.monotonic()
            try:
                journal = CallJournal(self._call_log, decision)
                answer = await self._ask(decision, referral._replace(journal=journal))
                result = _CallResult(decision.id, step, takeovers, answer, journal.last_was_free, in_reply)
                decision, ours = await self._settle(result)
            finally:
                self._held_since.pop((decision.id, step), None)
            if not (ours and in_reply and decision.is_being_consulted):
                return decision

    async def _ask(self, decision: Decision, referral: Referral) -> Answer | ExpertError:
        started, (*_, consultation) = time.perf_counter(), decision.consultations
        # Two experts may be one server, which must not take the second question for a retry of the first.
        key = f"{decision.id}/{consultation.step}" if consultation.step else decision.id
        try:
            with (
                self._traces.consulting(decision.id, consultation.expert) if self._traces else contextlib.nullcontext()
            ):
                return await self._guards[consultation.expert].ask(referral._replace(key=key))
        except OverBudgetError as error:
            return error
        except ExpertError as error:
            about = {"decision_id": decision.id}
            log.warning("the expert %s failed on %s: %s", consultation.expert, decision.id, error, extra=about)
            metrics.EXPERT_FAILURES.inc()
            return error
        finally:
            metrics.EXPERT_SECONDS.observe(time.perf_counter() - started)

    async def _settle(self, result: _CallResult) -> tuple[Decision, bool]:
        try:
            return await self._settling.submit_one(result)
        except UnavailableError:
            self._in_background(self._settle_later(result._replace(in_reply=False)))
            raise

    async def _settle_later(self, result: _CallResult) -> None:
        """Keeps trying to record a result. The expert has done the work, so it belongs on the bill."""
        deadline = time.monotonic() + _SETTLE_FOR_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(_SETTLE_AGAIN_SECONDS)
            with contextlib.suppress(UnavailableError):
                await self._settling.submit_one(result)
                return

    @retried
    def _settle_all(self, batch: list[_CallResult]) -> list[tuple[Decision, bool] | Exception]:
        """Records the results. Returns each decision, and whether it was this worker that moved it on."""
        settled: list[tuple[Decision, bool] | Exception] = []
        with self._ledger.write() as transaction:
            latest = {each.id: each for each in decisions.get_many(transaction, (each.decision_id for each in batch))}
            dispatch = Dispatch(self._dispatcher, transaction)
            with dispatch.together(latest):
                for each in batch:
                    dispatch.in_reply = each.in_reply
                    if (before := latest.get(each.decision_id)) is None:
                        settled.append(NotFoundError(decisions.NOT_FOUND))
                    elif _is_settled_elsewhere(before, each):
                        settled.append((before, False))
                    else:
                        latest[each.decision_id] = _apply_result(dispatch, before, each)
                        settled.append((latest[each.decision_id], True))
        return settled


def _is_settled_elsewhere(decision: Decision, result: _CallResult) -> bool:
    """Returns whether this result comes too late.

    An answer counts from any worker. A failure mustn't end what another has taken over, and may yet get answered.
    """
    stored = decision.consultations[result.step]
    taken_over = stored.takeovers != result.takeovers
    return stored.status != "pending" or (taken_over and not isinstance(result.answer, Answer))


def _apply_result(dispatch: Dispatch, before: Decision, result: _CallResult) -> Decision:
    answer, consultation = result.answer, before.consultations[-1]
    if isinstance(answer, Answer):
        return dispatch.answer(before, answer)
    bill = consultation.unbilled() if result.last_call_was_free else {}
    if isinstance(answer, UnusableAnswerError):
        bill = consultation.billed(answer.usage) | {"unusable": True}
    if isinstance(answer, OverBudgetError):
        return dispatch.give_up(before, "budget_spent", **bill)
    return dispatch.give_up(before, "expert_failed", failure=str(answer), **bill)
