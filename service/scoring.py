"""A bundle that scores tensors, in batches that suit its speed."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.inputs import InputSpec, RawInput
from model_store.runtime import Runtime
from service import metrics
from service.batching import Batcher
from service.decision import Score
from service.decoding import Tensor
from service.errors import ModelError, UnavailableError
from service.settings import Settings

log = logging.getLogger(__name__)

# A model this quick runs on the event loop: handing batches to a thread would cost more than it frees.
_INLINE_SECONDS = 0.002
# On a CPU, a longer batch gains nothing, and its first input waits for its last.
_BATCH_SECONDS = 0.1


class Scored(NamedTuple):
    """The tensor is kept for an expert with the same preprocessing."""

    raw: RawInput
    spec: InputSpec
    tensor: Tensor


class Scorer:
    """It has scored a blank input by the time it exists, so the first request finds it warm and working."""

    def __init__(self, bundle: Bundle, settings: Settings, stage: str = "score") -> None:
        self.bundle, self.spec = bundle, bundle.manifest.input
        self.runtime = Runtime(bundle.model_path, settings.device, settings.threads, max_batch=settings.max_batch)
        self._seconds = metrics.STAGE_SECONDS.labels(stage)
        self._failing = False
        self._broken_since: float | None = None
        try:
            seconds = min(self._time_one_input() for _ in range(3))
        except Exception as error:
            raise BundleError(f"bundle {bundle.reference} can't be run: {error}") from error
        on_cpu = self.runtime.device == "cpu"
        # At best. A GPU's time for one input says little about its time for a batch.
        self.seconds_each = seconds / settings.threads if on_cpu else 0
        max_batch = min(settings.max_batch, max(1, int(_BATCH_SECONDS / seconds))) if on_cpu else settings.max_batch
        self._score_batch([self._blank()])  # So a model that gives only NaN is never ready.
        self._batcher = Batcher(self._score_batch, max_batch, is_quick=lambda _: on_cpu and seconds < _INLINE_SECONDS)

    def score(self, tensors: Sequence[Tensor]) -> asyncio.Future[list[Score | Exception]]:
        return self._batcher.submit(tensors)

    async def check(self) -> None:
        """Raises unless the model works. It costs a run only after a failure."""
        if self._failing:
            try:
                await self._batcher.submit_one(self._blank())
            except ModelError as error:
                raise UnavailableError(f"the model {self.bundle.reference} gives NaN for any input") from error

    @property
    def broken_seconds(self) -> float:
        """For how long its session has been unable to run even a blank input."""
        return 0 if self._broken_since is None else time.monotonic() - self._broken_since

    def _blank(self) -> Tensor:
        blank = np.zeros(self.spec.shape, self.spec.dtype)
        if self.spec.kind == "image":
            blank[::2] = 255  # A model that standardises each image gives NaN for one of a single colour.
        return blank

    def _time_one_input(self) -> float:
        started = time.process_time()  # Not the clock's time, which a busy machine would stretch.
        self.runtime.score(self._blank()[None])
        return max(time.process_time() - started, 1e-6)

    def _score_batch(self, tensors: list[Tensor]) -> list[Score | Exception]:
        started = time.perf_counter()
        try:
            scores = self.runtime.score(np.array(tensors))
        except Exception as error:
            return self._after_failure(tensors, error)
        self._broken_since = None
        self._seconds.observe(time.perf_counter() - started)
        metrics.BATCH_SIZE.observe(len(tensors))
        # NaN > c0 is false, so an unchecked NaN would be answered as if the model were sure.
        finite = np.isfinite(
            scores.probabilities.sum(axis=1) + scores.confidence + scores.expert_accuracy + scores.gain
        )
        self._failing = not finite.any()
        classes = self.bundle.manifest.classes
        columns = (finite, scores.labels, scores.confidence, scores.expert_accuracy, scores.gain)
        return [
            Score(self.bundle.version, classes[label], confidence, accuracy, gain)
            if good
            else ModelError(f"the model {self.bundle.reference} gave NaN or infinity for this input")
            for good, label, confidence, accuracy, gain in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _after_failure(self, tensors: list[Tensor], error: Exception) -> list[Score | Exception]:
        """A session that still runs a blank input failed on one of these, which must not fail the others."""
        reference = self.bundle.reference
        try:
            self.runtime.score(self._blank()[None])
        except Exception as cause:
            if self._broken_since is None:
                log.error("the session of %s is broken: %s", reference, cause)
                self._failing, self._broken_since = True, time.monotonic()
            return [UnavailableError(f"the model {reference} can't be run")] * len(tensors)
        if len(tensors) > 1:
            return [self._score_batch([tensor])[0] for tensor in tensors]
        # onnxruntime's message may quote the input.
        log.error("%s failed on an input, with %s", reference, type(error).__name__)
        return [ModelError(f"the model {reference} failed on this input")]
