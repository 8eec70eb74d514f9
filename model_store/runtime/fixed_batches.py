"""Runs a graph at a few fixed shapes, because CUDA plans its work and takes memory anew for each that it meets."""

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession, OrtValue

from model_store.runtime.text_batches import holds_texts

_DTYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32, "tensor(int32)": np.int32}
# Each size holds its own copy of the weights, so they are far apart.
_STEP = 4
_FEWEST_TOKENS = 32

_Outputs = Callable[[InferenceSession], Sequence[str]]


def fixed_sizes(max_batch: int) -> list[int]:
    return [*(size for power in range(max_batch.bit_length()) if (size := _STEP**power) < max_batch), max_batch]


def fixed_lengths(max_tokens: int) -> list[int]:
    return [min(_FEWEST_TOKENS * size, max_tokens) for size in fixed_sizes(math.ceil(max_tokens / _FEWEST_TOKENS))]


class FixedBatches:
    """A warmed session for each size. A batch is padded to the next size up, and a longer one is split.

    Texts are also padded to the next fixed length up, and run in a group for each.
    """

    def __init__(
        self, new_session: Callable[[], InferenceSession], outputs: _Outputs, device: str, max_batch: int
    ) -> None:
        self._sessions = [_BoundSession(new_session(), outputs, device, size) for size in fixed_sizes(max_batch)]
        self.outputs = self._sessions[0].outputs  # The names of what `run` returns.

    def run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        largest = self._sessions[-1]
        largest.check(batch)
        if not len(batch):
            return self._sessions[0].run(batch, largest.lengths[0])
        lengths = largest.length_of_each(batch)
        groups = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        parts = [rows[at : at + largest.size] for rows in groups for at in range(0, len(rows), largest.size)]
        results = [
            next(each for each in self._sessions if each.size >= len(rows)).run(batch[rows], lengths[rows[0]])
            for rows in parts
        ]
        order = np.concatenate(parts).argsort()
        return [np.concatenate(output)[order] for output in zip(*results, strict=True)]


class _BoundSession:
    """A session whose input and outputs stay on the device, for batches of one size.

    A text's graph works to the length of its longest row. So a further row, with no text, sets that length.
    """

    def __init__(self, session: InferenceSession, outputs: _Outputs, device: str, size: int) -> None:
        self.size, self.outputs, self._session = size, outputs(session), session
        (declared,) = session.get_inputs()
        self._name = declared.name
        blank = np.zeros((1, *declared.shape[1:]), _DTYPES[declared.type])
        self._texts = holds_texts(blank)
        self.lengths = fixed_lengths(blank.shape[1] - 1) if self._texts else [0]
        self._padded = blank.repeat(size + self._texts, axis=0)
        self._on_device = OrtValue.ortvalue_from_shape_and_type(self._padded.shape, self._padded.dtype.type, device)
        self._binding = session.io_binding()
        for name in self.outputs:
            self._binding.bind_output(name, device)  # The first run allocates it, and later runs write over it.
        self._lock = threading.Lock()
        for length in reversed(self.lengths):  # The shorter ones then fit into the memory that the longest took.
            self.run(blank[:0], length)

    def check(self, batch: NDArray[Any]) -> None:
        padded = self._padded
        # numpy would broadcast or cast what a plain session refuses.
        if batch.shape[1:] != padded.shape[1:] or batch.dtype != padded.dtype:
            raise ValueError(f"a row must be {padded.dtype} {padded.shape[1:]}, not {batch.dtype} {batch.shape[1:]}")

    def length_of_each(self, batch: NDArray[Any]) -> NDArray[np.intp]:
        if not self._texts:
            return np.zeros(len(batch), np.intp)
        lengths: NDArray[np.intp] = np.take(self.lengths, np.searchsorted(self.lengths, np.abs(batch[:, 0])))
        return lengths

    def run(self, batch: NDArray[Any], length: int) -> list[NDArray[Any]]:
        rows, padded = len(batch), self._padded
        with self._lock:
            padded[:rows] = batch
            padded[rows:] = 0  # A row that broke one run mustn't stay to break the next.
            if self._texts:
                padded[-1, 0] = length
            self._on_device.update_inplace(padded)
            # Bound anew each time: if the graph starts with a CPU operator, binding takes a copy.
            self._binding.bind_ortvalue_input(self._name, self._on_device)
            self._binding.synchronize_inputs()
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            return [output[:rows].copy() for output in self._binding.copy_outputs_to_cpu()]
