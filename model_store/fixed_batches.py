"""Runs a graph at a few fixed batch sizes, because CUDA plans every convolution anew when the size changes."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession, OrtValue

_DTYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}
# Each size holds its own copy of the weights, so they are far apart.
_STEP = 4


def fixed_sizes(max_batch: int) -> list[int]:
    return [*(size for power in range(max_batch.bit_length()) if (size := _STEP**power) < max_batch), max_batch]


class FixedBatches:
    """A warmed session for each size. A batch is padded to the next size up, and a longer one is split."""

    def __init__(
        self, new_session: Callable[[], InferenceSession], outputs: Sequence[str], device: str, max_batch: int
    ) -> None:
        self._sessions = [_BoundSession(new_session(), outputs, device, size) for size in fixed_sizes(max_batch)]

    def run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        largest = self._sessions[-1].size
        parts = [batch[start : start + largest] for start in range(0, len(batch), largest)] or [batch]
        results = [next(each for each in self._sessions if each.size >= len(part)).run(part) for part in parts]
        return [np.concatenate(output) for output in zip(*results, strict=True)]


class _BoundSession:
    def __init__(self, session: InferenceSession, outputs: Sequence[str], device: str, size: int) -> None:
        self.size, self._session = size, session
        (declared,) = session.get_inputs()
        self._name = declared.name
        self._padded = np.zeros((size, *declared.shape[1:]), _DTYPES[declared.type])
        self._on_device = OrtValue.ortvalue_from_shape_and_type(self._padded.shape, self._padded.dtype.type, device)
        self._binding = session.io_binding()
        for name in outputs:
            self._binding.bind_output(name, device)  # The first run allocates it, and later runs write over it.
        self._lock = threading.Lock()
        self.run(self._padded[:0])

    def run(self, batch: NDArray[Any]) -> list[NDArray[Any]]:
        rows, padded = len(batch), self._padded
        # numpy would broadcast or cast what a plain session refuses.
        if batch.shape[1:] != padded.shape[1:] or batch.dtype != padded.dtype:
            raise ValueError(f"a row must be {padded.dtype} {padded.shape[1:]}, not {batch.dtype} {batch.shape[1:]}")
        with self._lock:
            padded[:rows] = batch
            padded[rows:] = 0  # A row that broke one run mustn't stay to break the next.
            self._on_device.update_inplace(padded)
            # Bound anew each time: if the graph starts with a CPU operator, binding takes a copy.
            self._binding.bind_ortvalue_input(self._name, self._on_device)
            self._binding.synchronize_inputs()
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            return [output[:rows].copy() for output in self._binding.copy_outputs_to_cpu()]
