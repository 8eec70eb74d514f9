"""The path of an input: decode → batch → score → decide → ledger → expert → ledger → reply.

Inputs that arrive together travel together, so each step's overhead is paid once for them all.
One that needs a thread or an expert leaves its group, and holds up no other.

A deferral is recorded before its expert is called. So a retry finds it and isn't charged again, and a crash in between
leaves a trace that upkeep settles.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextvars import Context
from typing import TYPE_CHECKING, Any

from model_store.inputs import Tensor
from service.accounting.decision import Decision
from service.experts.protocol import Referral
from service.models.decoding import Decoder
from service.models.promotions import ServedModel
from service.models.scoring import Scorer
from service.monitoring import metrics
from service.prediction.consult import ExpertCaller
from service.prediction.decide import MAX_COMMIT, Decider, Outcome, Question
from service.scheduling.admission import Admission
from service.scheduling.batching import Batcher
from service.shadow.following import Shadow

if TYPE_CHECKING:
    from service.monitoring.spans import Traces

# A request takes a few turns of the event loop to get here from its socket. An idle turn lasts microseconds.
_QUIET_TURNS = 8
_FULL_GROUP = 128


class _PendingInput:
    """A question in the pipeline, with the future that its request awaits."""

    __slots__ = ("_end_span", "context", "future", "question")

    def __init__(
        self, question: Question, future: asyncio.Future[Outcome | Exception], traces: "Traces | None"
    ) -> None:
        self.question, self.future = question, future
        # The context is for its consultation. A group's own is that of whichever request came first.
        self.context: Context | None = None
        self._end_span: Callable[[Decision | Exception], None] | None = None
        if traces:
            self.context, self._end_span = traces.deciding()

    def end(self, result: Outcome | Exception) -> None:
        """Hands the result to the request, and ends the input's span. Only the first result counts."""
        if self._end_span:
            self._end_span(result if isinstance(result, Exception) else result.decision)
            self._end_span = None
        if not self.future.done():
            self.future.set_result(result)


class Pipeline:
    """One worker's path from inputs to their recorded decisions."""

    def __init__(
        self,
        decoder: Decoder,
        model: ServedModel,
        decider: Decider,
        expert_caller: ExpertCaller,
        admission: Admission,
        shadow: Shadow,
        traces: "Traces | None",
    ) -> None:
        self.model, self._shadow, self._traces = model, shadow, traces
        self._decoder, self._expert_caller, self._admission = decoder, expert_caller, admission
        self._deciding = Batcher(decider.decide, MAX_COMMIT, at_once=decider.decide_at_once)
        self._arrived: list[_PendingInput] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, questions: Sequence[Question]) -> list[asyncio.Future[Outcome | Exception]]:
        """Returns a future for each question, in order, which gives its outcome or why it has none."""
        group, loop = self._join_group(), asyncio.get_running_loop()
        pending = [_PendingInput(question, loop.create_future(), self._traces) for question in questions]
        group += pending
        return [each.future for each in pending]

    async def drain(self, seconds: float) -> None:
        """Waits for the inputs whose callers have gone, and that no request therefore waits for."""
        deadline = time.monotonic() + seconds
        while self._tasks and (left := deadline - time.monotonic()) > 0:
            await asyncio.wait(self._tasks, timeout=left)

    def _join_group(self) -> list[_PendingInput]:
        """Returns the group that is forming, or refuses an overload, which before decoding costs next to nothing."""
        self._admission.check(len(self._arrived), self.model.scorer.seconds_each)
        if not self._arrived:
            self._arrived = []
            self._start(self._decode(self._arrived), self._arrived)
        return self._arrived

    def _start(
        self, work: Coroutine[Any, Any, None], group: list[_PendingInput], context: Context | None = None
    ) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                for each in group:
                    each.end(error)

        self._tasks.add(task := asyncio.create_task(work, context=context))
        task.add_done_callback(finished)

    async def _decode(self, group: list[_PendingInput]) -> None:
        await _wait_while_growing(group)
        self._arrived, scorer, started = [], self.model.scorer, time.perf_counter()
        decoded = []
        for each in group:
            try:
                tensor = scorer.spec.encode_if_tiny(each.question.input.raw)
            except Exception as error:  # The rest of the group goes on.
                each.end(error)
                continue
            if tensor is None:
                self._start(self._decode_on_a_thread(scorer, each), [each])
            else:
                decoded.append((each, tensor))
        group[:] = [each for each, _ in decoded]  # The others have left, and don't share its failure.
        if decoded:
            metrics.DECODE_SECONDS.observe(time.perf_counter() - started)
            await self._decide(scorer, decoded)

    async def _decode_on_a_thread(self, scorer: Scorer, each: _PendingInput) -> None:
        await self._decide(scorer, [(each, await self._decoder.on_a_thread(scorer.spec, each.question.input.raw))])

    async def _decide(self, scorer: Scorer, decoded: list[tuple[_PendingInput, Tensor]]) -> None:
        with self._admission.place(len(decoded)):
            scored = []
            for (each, tensor), score in zip(decoded, await scorer.score([pair[1] for pair in decoded]), strict=True):
                if isinstance(score, Exception):
                    each.end(score)
                else:
                    scored.append((each, tensor, score))
                    if each.question.call:
                        each.question.call.scored.set_result(None)
            outcomes = await self._deciding.submit([(each.question, score) for each, _, score in scored])
        for (each, tensor, score), outcome in zip(scored, outcomes, strict=True):
            # A retry may get the decision of a version that no longer serves, whose probabilities are gone.
            if (
                each.question.top
                and isinstance(outcome, Outcome)
                and outcome.decision.model_version == score.model_version
                and outcome.decision.model_label
            ):
                outcome = outcome._replace(top=scorer.likeliest(score, each.question.top))
            if isinstance(outcome, Exception) or not outcome.decision.is_being_consulted:
                each.end(outcome)
            else:
                referral = Referral(
                    outcome.decision.id, each.question.input, scorer.spec, tensor, call=each.question.call
                )
                self._start(self._consult(each, outcome, referral), [each], each.context)
        # As a callback of its own, so that not even a failure of it reaches a reply.
        if self._shadow.trial:
            asyncio.get_running_loop().call_soon(
                self._shadow.offer,
                [
                    (each.question.input, outcome.decision, outcome.ranking)
                    for (each, _, _), outcome in zip(scored, outcomes, strict=True)
                    if isinstance(outcome, Outcome) and outcome.ranking
                ],
            )

    async def _consult(self, each: _PendingInput, outcome: Outcome, referral: Referral) -> None:
        ended = await self._expert_caller.complete(outcome, referral)
        each.end(ended._replace(top=outcome.top) if outcome.top else ended)


async def _wait_while_growing(group: list[_PendingInput]) -> None:
    """Lets in the requests that are already on their way. It sets no timer, so a lone one isn't kept waiting."""
    quiet = 0
    while quiet < _QUIET_TURNS and (length := len(group)) < _FULL_GROUP:
        await asyncio.sleep(0)
        quiet = quiet + 1 if len(group) == length else 0
