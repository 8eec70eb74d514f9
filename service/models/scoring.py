"""A bundle that scores tensors, in batches that suit its speed."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.inputs import Tensor
from model_store.rule.rule import GRAPH_COLUMNS, pack
from model_store.runtime import Device, Runtime
from model_store.runtime.text_batches import holds_texts, next_batch
from service.errors import ModelError, UnavailableError
from service.monitoring import metrics
from service.policy.ranking import Score
from service.scheduling.batching import Batcher

log = logging.getLogger(__name__)

# A model this quick runs on the event loop: handing batches to a thread would cost more than it frees.
_INLINE_SECONDS = 0.002
# On a CPU, a longer batch gains nothing, and its first input waits for its last.
_BATCH_SECONDS = 0.1


class RuntimeOptions(NamedTuple):
    """The device, threads and batch size that a worker runs its models with."""

    device: Device
    threads: int
    max_batch: int


class Scorer:
    """Runs one bundle's graph. It scores a blank input when it is made, so the first request finds it warm."""

    def __init__(self, bundle: Bundle, compute: RuntimeOptions, stage: str) -> None:
        self.bundle, self.spec = bundle, bundle.manifest.input
        self.runtime = Runtime(bundle.model_path, compute.device, compute.threads, max_batch=compute.max_batch)
        self._seconds = metrics.STAGE_SECONDS.labels(stage)
        self._failing = False
        self._broken_since: float | None = None
        try:
            seconds = min(self._time_one_input() for _ in range(3))
        except Exception as error:
            raise BundleError(f"bundle {bundle.reference} can't be run: {error}") from error
        on_cpu = self.runtime.device == "cpu"
        # At best. A GPU's time for one input says little about its time for a batch.
        self.seconds_each = seconds / compute.threads if on_cpu else 0
        max_batch = min(compute.max_batch, max(1, int(_BATCH_SECONDS / seconds))) if on_cpu else compute.max_batch
        blank, choose = self.spec.blank(), None
        self.score_batch([blank])  # So a model that gives only NaN is never ready.
        if on_cpu and holds_texts(blank[None]):  # Their time goes by tokens, and only those of one length share a run.
            choose = partial(next_batch, rows=compute.max_batch, tokens=int(abs(blank[0]) * _BATCH_SECONDS / seconds))
        at_once = self.score_batch if on_cpu and seconds < _INLINE_SECONDS else None
        self._batcher = Batcher(self.score_batch, max_batch, at_once=at_once, choose=choose)

    def score(self, tensors: Sequence[Tensor]) -> asyncio.Future[list[Score | Exception]]:
        return self._batcher.submit(tensors)

    def likeliest(self, score: Score, count: int) -> list[tuple[str, float]]:
        """Returns the likeliest classes and their probabilities. Equals keep the classes' order, as the label does."""
        chances, classes = score.batch[score.row], self.bundle.manifest.classes
        return [(classes[index], float(chances[index])) for index in np.argsort(-chances, kind="stable")[:count]]

    async def check(self) -> None:
        """Raises unless the model works. It costs a run only after a failure."""
        if self._failing:
            try:
                await self._batcher.submit_one(self.spec.blank())
            except ModelError as error:
                raise UnavailableError(f"the model {self.bundle.reference} gives NaN for any input") from error

    @property
    def broken_seconds(self) -> float:
        """The time for which the session has been unable to run even a blank input."""
        return 0 if self._broken_since is None else time.monotonic() - self._broken_since

    def score_batch(self, tensors: list[Tensor]) -> list[Score | Exception]:
        """Scores the tensors as one batch, on the caller's thread."""
        started = time.perf_counter()
        try:
            scores = self.runtime.score(np.array(tensors))
        except Exception as error:
            return self._after_failure(tensors, error)
        self._broken_since = None
        self._seconds.observe(time.perf_counter() - started)
        metrics.BATCH_SIZE.observe(len(tensors))
        outputs = pack(scores, beliefs=bool(self.bundle.manifest.experts))
        # NaN > c0 is false, so an unchecked NaN would be answered as if the model were sure.
        finite = np.isfinite(np.concatenate([scores.probabilities, outputs], axis=1)).all(axis=1).tolist()
        self._failing = not any(finite)
        version, classes, batch = self.bundle.version, self.bundle.manifest.classes, scores.probabilities
        truncated, flags = list(map(self.spec.truncated, tensors)), scores.unfamiliar.tolist()
        return [
            Score(version, classes[int(label)], gain, outputs[row].tobytes(), truncated[row], batch, row, flags[row])
            if finite[row]
            else ModelError(f"the model {self.bundle.reference} gave NaN or infinity for this input")
            for row, (label, _, _, gain) in enumerate(outputs[:, :GRAPH_COLUMNS].tolist())
        ]

    def _time_one_input(self) -> float:
        started = time.process_time()  # Not the clock's time, which a busy machine would stretch.
        self.runtime.score(self.spec.blank()[None])
        return max(time.process_time() - started, 1e-6)

    def _after_failure(self, tensors: list[Tensor], error: Exception) -> list[Score | Exception]:
        """Scores a failed batch's inputs singly, so that one can't fail the rest, unless the session is broken."""
        reference = self.bundle.reference
        try:
            self.runtime.score(self.spec.blank()[None])
        except Exception as cause:
            if self._broken_since is None:
                log.error("the session of %s is broken: %s", reference, cause)
                self._failing, self._broken_since = True, time.monotonic()
            return [UnavailableError(f"the model {reference} can't be run")] * len(tensors)
        if len(tensors) > 1:
            return [self.score_batch([tensor])[0] for tensor in tensors]
        # onnxruntime's message may quote the input.
        log.error("%s failed on an input, with %s", reference, type(error).__name__)
        return [ModelError(f"the model {reference} failed on this input")]
