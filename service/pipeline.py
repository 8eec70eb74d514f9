"""The path of an input: decode → batch → score → decide → ledger → expert → ledger → reply.

Inputs that arrive together travel together, so each step's overhead is paid once for them all.
One that needs a thread or an expert leaves its group, and holds up no other.

A deferral is recorded before its expert is called. So a retry finds it and isn't charged again, and a crash in between
leaves a trace that upkeep settles.
"""

import asyncio
import time
from collections.abc import Coroutine, Sequence
from typing import Any

from service import metrics
from service.admission import Admission
from service.batching import Batcher
from service.consulting import Consultations
from service.deciding import MAX_COMMIT, Decider, Outcome, Question
from service.decoding import Decoder, Tensor
from service.following import Following
from service.ledger import Ledger
from service.queue import Queue
from service.scoring import Scored, Scorer
from service.settings import Settings

# A request takes a few turns of the event loop to get here from its socket. An idle turn lasts microseconds.
_QUIET_TURNS = 8
_FULL_GROUP = 128


class _Input:
    __slots__ = ("ended", "question")

    def __init__(self, question: Question, ended: asyncio.Future[Outcome | Exception]) -> None:
        self.question, self.ended = question, ended

    def end(self, result: Outcome | Exception) -> None:
        if not self.ended.done():
            self.ended.set_result(result)


class Pipeline:
    def __init__(
        self,
        decoder: Decoder,
        model: Following,
        consultations: Consultations,
        ledger: Ledger,
        queue: Queue,
        settings: Settings,
    ) -> None:
        self._decoder = decoder
        self._model = model
        self._consultations = consultations
        decider = Decider(ledger, consultations.expert, queue)
        self._deciding = Batcher(decider.decide, MAX_COMMIT, is_quick=decider.is_quick)
        self._admission = Admission(settings.max_waiting, settings.max_wait_seconds, "the model")
        self._arrived: list[_Input] = []
        self._tasks: set[asyncio.Task[None]] = set()

    def submit(self, questions: Sequence[Question]) -> list[asyncio.Future[Outcome | Exception]]:
        """For each question, in order, its outcome or why it has none."""
        # Before decoding, so that a refusal costs next to nothing.
        self._admission.check(len(self._arrived), self._model.scorer.seconds_each)
        if not self._arrived:
            self._arrived = []
            self._start(self._decode(self._arrived), self._arrived)
        loop, futures = asyncio.get_running_loop(), []
        for question in questions:
            futures.append(future := loop.create_future())
            self._arrived.append(_Input(question, future))
        return futures

    def _start(self, work: Coroutine[Any, Any, None], group: list[_Input]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                for each in group:
                    each.end(error)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(finished)

    async def _decode(self, group: list[_Input]) -> None:
        await _while_growing(group)
        self._arrived, scorer, started = [], self._model.scorer, time.perf_counter()
        decoded = []
        for each in group:
            tensor = self._decoder.at_once(scorer.spec, each.question.raw)
            if tensor is None:
                self._start(self._decode_on_a_thread(scorer, each), [each])
            elif isinstance(tensor, Exception):
                each.end(tensor)
            else:
                decoded.append((each, tensor))
        group[:] = [each for each, _ in decoded]  # The others have left, and don't share its failure.
        if decoded:
            metrics.DECODE_SECONDS.observe(time.perf_counter() - started)
            await self._decide(scorer, decoded)

    async def _decode_on_a_thread(self, scorer: Scorer, each: _Input) -> None:
        await self._decide(scorer, [(each, await self._decoder.on_a_thread(scorer.spec, each.question.raw))])

    async def _decide(self, scorer: Scorer, decoded: list[tuple[_Input, Tensor]]) -> None:
        with self._admission.place(len(decoded)):
            scored = []
            for (each, tensor), score in zip(decoded, await scorer.score([pair[1] for pair in decoded]), strict=True):
                if isinstance(score, Exception):
                    each.end(score)
                else:
                    scored.append((each, tensor, score))
            outcomes = await self._deciding.submit([(each.question, score) for each, _, score in scored])
        for (each, tensor, _), outcome in zip(scored, outcomes, strict=True):
            if isinstance(outcome, Exception) or not outcome.decision.is_being_consulted:
                each.end(outcome)
            else:
                self._start(self._consult(each, outcome, Scored(each.question.raw, scorer.spec, tensor)), [each])

    async def _consult(self, each: _Input, outcome: Outcome, scored: Scored) -> None:
        each.end(await self._consultations.complete(outcome, scored))


async def _while_growing(group: list[_Input]) -> None:
    """Lets in the requests that are already on their way. It sets no timer, so a lone one isn't kept waiting."""
    quiet = 0
    while quiet < _QUIET_TURNS and (length := len(group)) < _FULL_GROUP:
        await asyncio.sleep(0)
        quiet = quiet + 1 if len(group) == length else 0
