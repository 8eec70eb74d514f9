"""How quick a graph is, and so how its inputs are best batched."""

import time
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from model_store.inputs import Tensor
from model_store.runtime import Device, Runtime, Stage
from model_store.runtime.text_batches import holds_texts, next_batch, padded_lengths

# A model this quick runs on the event loop: handing batches to a thread would cost more than it frees.
_INLINE_SECONDS = 0.002
# On a CPU, a longer batch gains nothing, and its first input waits for its last.
_BATCH_SECONDS = 0.1
# A model that takes less than this for an input is tiny: it would spend half of a short run on overhead.
_TINY_SECONDS = 20e-6
_TIMED_ROWS = 16


class RuntimeOptions(NamedTuple):
    """The device, threads and batch size that a worker runs its models with."""

    device: Device
    threads: int
    max_batch: int
    max_tiny_batch: int | None = None  # For a tiny model on the CPU, if that may have more.


class Pace:
    """Times a graph, or one stage of it, on a blank batch of one. That also warms it up."""

    def __init__(self, runtime: Runtime, stage: Stage | None, blank: Tensor, compute: RuntimeOptions) -> None:
        on_cpu = runtime.device == "cpu"
        seconds = each = _cpu_seconds(runtime, stage, blank)
        self.is_quick = on_cpu and seconds < _INLINE_SECONDS
        if self.is_quick:
            each = _cpu_seconds(runtime, stage, blank.repeat(_TIMED_ROWS, axis=0)) / _TIMED_ROWS
        # At best. A GPU's time for one input says little about its time for a batch.
        self.seconds_each = each / compute.threads if on_cpu else 0
        self._rows, self._tokens, self._token_step = compute.max_batch, 0, runtime.token_step
        if on_cpu and holds_texts(blank):  # Their time goes by tokens, and only those of one length share a run.
            self._tokens = max(1, int(padded_lengths(blank, self._token_step)[0] * _BATCH_SECONDS / seconds))
        elif on_cpu:
            most = (compute.max_tiny_batch if each < _TINY_SECONDS else None) or compute.max_batch
            self._rows = min(most, max(1, int(_BATCH_SECONDS / each)))

    def parts(self, tensors: Tensor) -> list[Tensor]:
        """Returns a batch in the pieces that wait for a run."""
        step = 1 if self._tokens else self._rows
        return [tensors[start : start + step] for start in range(0, len(tensors), step)]

    def next_run(self, waiting: Sequence[Tensor]) -> Sequence[int]:
        """Returns the waiting parts to run now."""
        if self._tokens:
            lengths = padded_lengths(np.concatenate([each[:, :1] for each in waiting]), self._token_step)
            return next_batch(lengths.tolist(), self._rows, self._tokens)
        return range(sum(rows <= self._rows for rows in accumulate(map(len, waiting[: self._rows]))))


def _cpu_seconds(runtime: Runtime, stage: Stage | None, tensors: Tensor) -> float:
    """Returns a run's seconds of CPU, at best. A busy machine would stretch those of the clock."""
    times = []
    for _ in range(3):
        started = time.process_time()
        runtime.score(tensors, stage)
        times.append(time.process_time() - started)
    return max(min(times), 1e-6)
