"""A bundle that scores single inputs: it decodes each, and batches them."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.inputs import ImageSpec, InputSpec, RawInput
from model_store.inputs.image import open_image
from model_store.runtime import Runtime
from service import metrics
from service.batching import Batcher
from service.decision import Score
from service.errors import ModelError, UnavailableError
from service.hardware import threads_per_worker
from service.settings import Settings

log = logging.getLogger(__name__)

# Up to here, decoding costs less than the trip to another thread.
_INLINE_PIXELS = 128 * 128
# Finding the header of a damaged file can mean reading all of it.
_INLINE_BYTES = 64 * 1024
# Its size bounds the memory that large images take while they are decoded.
_decoders = ThreadPoolExecutor(2, "decode")


class Scored(NamedTuple):
    """The tensor is kept for an expert with the same preprocessing."""

    raw: RawInput
    spec: InputSpec
    tensor: NDArray[Any]
    score: Score


class Scorer:
    """It has scored a blank input by the time it exists, so the first request finds it warm and working."""

    def __init__(self, bundle: Bundle, settings: Settings, stage: str = "score") -> None:
        self.bundle = bundle
        self.runtime = Runtime(bundle.model_path, settings.device, threads_per_worker(settings.workers))
        self._spec = bundle.manifest.input
        self._batcher = Batcher(self._score_batch, settings.max_batch)
        self._seconds = metrics.STAGE_SECONDS.labels(stage)
        self._failing = False
        try:
            self.runtime.score(self._blank()[None])
        except Exception as error:
            raise BundleError(f"bundle {bundle.reference} can't be run: {error}") from error

    async def score(self, raw: RawInput, earlier: Scored | None = None) -> Scored:
        tensor = earlier.tensor if earlier and earlier.spec == self._spec else await self._decode(raw)
        return Scored(raw, self._spec, tensor, await self._batcher.submit(tensor))

    async def check(self) -> None:
        """Raises unless the model works. It costs a run only after a failure."""
        if self._failing:
            await self._batcher.submit(self._blank())

    def _blank(self) -> NDArray[Any]:
        return np.zeros(self._spec.shape, self._spec.dtype)

    async def _decode(self, raw: RawInput) -> NDArray[Any]:
        started = time.perf_counter()
        tensor: NDArray[Any]
        if not (isinstance(self._spec, ImageSpec) and isinstance(raw, bytes)):
            tensor = self._spec.encode(raw)
        elif len(raw) <= _INLINE_BYTES and (image := open_image(raw)).width * image.height <= _INLINE_PIXELS:
            tensor = self._spec.decode(image)
        else:
            tensor = await asyncio.get_running_loop().run_in_executor(_decoders, self._spec.encode, raw)
        metrics.DECODE_SECONDS.observe(time.perf_counter() - started)
        return tensor

    def _score_batch(self, tensors: list[NDArray[Any]]) -> list[Score | Exception]:
        try:
            with self._seconds.time():
                scores = self.runtime.score(np.stack(tensors))
        except Exception as error:
            self._failing = True
            log.exception("%s failed to run", self.bundle.reference)
            raise UnavailableError(f"the model {self.bundle.reference} failed to run") from error
        metrics.BATCH_SIZE.observe(len(tensors))
        # NaN > c0 is false, so an unchecked NaN would be answered as if the model were sure.
        finite = np.isfinite(
            scores.probabilities.sum(axis=1) + scores.confidence + scores.expert_accuracy + scores.gain
        )
        self._failing = not finite.any()
        classes = self.bundle.manifest.classes
        columns = (finite, scores.labels, scores.confidence, scores.expert_accuracy, scores.gain)
        return [
            Score(self.bundle.version, classes[label], *figures)
            if good
            else ModelError(f"the model {self.bundle.reference} gave NaN or infinity for this input")
            for good, label, *figures in zip(*(column.tolist() for column in columns), strict=True)
        ]
