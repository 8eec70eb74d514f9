"""Raw inputs become tensors, each where it holds up nothing else: tiny ones at once, the rest on threads."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from model_store.inputs import ImageSpec, InputSpec, RawInput
from model_store.inputs.image import open_image
from service import metrics
from service.admission import Admission
from service.errors import UnavailableError
from service.settings import Settings

Tensor = NDArray[Any]
T = TypeVar("T")

# Up to here, decoding costs less than the trip to another thread.
_TINY_PIXELS = 128 * 128
# Finding the header of a damaged file can mean reading all of it.
_TINY_BYTES = 64 * 1024
_LARGE_PIXELS = 4_000_000


class _Lane:
    """Threads that refuse what has waited too long. A batch is admitted whole, so only that bounds its time."""

    def __init__(self, threads: int, settings: Settings) -> None:
        self._threads = ThreadPoolExecutor(threads, "decode")
        self._seconds = settings.max_wait_seconds
        self._admission = Admission(settings.max_waiting, self._seconds, "decoding")

    async def run(self, work: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._seconds

        def unless_late() -> T:
            if time.monotonic() > deadline:
                raise UnavailableError("the service is busy: this input waited too long for decoding")
            return work()

        with self._admission.place():
            return await asyncio.get_running_loop().run_in_executor(self._threads, unless_late)


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._ordinary = _Lane(settings.threads, settings)
        # One at a time, in a lane of their own: that bounds their memory, and no ordinary photo waits behind them.
        self._large = _Lane(1, settings)

    def at_once(self, spec: InputSpec, raw: RawInput) -> Tensor | Exception | None:
        """None for an input that needs a thread. A failure is returned, so that the rest of its group goes on."""
        try:
            if not (isinstance(raw, bytes) and isinstance(spec, ImageSpec)):
                return spec.encode(raw)
            image = open_image(raw) if len(raw) <= _TINY_BYTES else None
            return spec.decode(image) if image and image.width * image.height <= _TINY_PIXELS else None
        except Exception as error:
            return error

    async def on_a_thread(self, spec: InputSpec, raw: RawInput) -> Tensor:
        def unless_large() -> Tensor | Callable[[], Tensor]:
            if not (isinstance(raw, bytes) and isinstance(spec, ImageSpec)):
                return spec.encode(raw)
            image = open_image(raw)
            return partial(spec.decode, image) if image.width * image.height > _LARGE_PIXELS else spec.decode(image)

        with metrics.DECODE_SECONDS.time():
            result = await self._ordinary.run(unless_large)
            return await self._large.run(result) if callable(result) else result
