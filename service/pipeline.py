"""The path of a request's inputs: decode → batch → score → decide → ledger → expert → ledger → reply.

A deferral is recorded before its expert is called. So a retry finds it and isn't charged again, and a crash in between
leaves a trace that upkeep settles.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import TypeVar

from service import metrics
from service.admission import Admission
from service.batching import Batcher
from service.consulting import Consultations
from service.deciding import MAX_COMMIT, Decider, Outcome, Question
from service.decoding import Decoder
from service.following import Following
from service.ledger import Ledger
from service.queue import Queue
from service.scoring import Scored
from service.settings import Settings

T = TypeVar("T")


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
        self._deciding = Batcher(Decider(ledger, consultations.expert, queue).decide, MAX_COMMIT)
        self._admission = Admission(settings.max_waiting, settings.max_wait_seconds, "the model")

    async def predict(self, questions: Sequence[Question]) -> list[Outcome | Exception]:
        """For each question, in order, its outcome or why it has none."""
        started, scorer = time.perf_counter(), self._model.scorer
        self._admission.check()  # Before decoding too, so that a refusal costs next to nothing.
        failures: dict[int, Exception] = {}
        raws = [question.raw for question in questions]
        tensors = _sift(range(len(raws)), await self._decoder.decode(scorer.spec, raws), failures)
        with self._admission.place(len(tensors)):
            scores = _sift(tensors, await scorer.score(list(tensors.values())), failures)
            decided = await self._deciding.submit([(questions[index], score) for index, score in scores.items()])
        outcomes = _sift(scores, decided, failures)
        consulting = {
            index: self._consultations.complete(
                outcome, Scored(raws[index], scorer.spec, tensors[index], scores[index])
            )
            for index, outcome in outcomes.items()
            if outcome.decision.is_being_consulted
        }
        if consulting:
            outcomes |= _sift(consulting, await asyncio.gather(*consulting.values(), return_exceptions=True), failures)
        metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
        return [failures.get(index) or outcomes[index] for index in range(len(questions))]


def _sift(indices: Iterable[int], results: Sequence[T | BaseException], failures: dict[int, Exception]) -> dict[int, T]:
    """The results that go on to the next step. The others are added to `failures`."""
    passed = {}
    for index, result in zip(indices, results, strict=True):
        if isinstance(result, Exception):
            failures[index] = result
        elif isinstance(result, BaseException):
            raise result
        else:
            passed[index] = result
    return passed
