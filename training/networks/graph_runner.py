"""Runs a backbone's graph on many inputs, as quickly as the CPU can."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray

from model_store.runtime import INPUT
from model_store.runtime.text_batches import holds_texts, length_groups, token_step
from training.networks.onnx_base.file import cpu_session

# Two images of 224 px. What a network makes of many more no longer fits a core's cache.
_BYTES_AT_ONCE = 320_000


class GraphRunner:
    """A graph with one output. Each core runs a part of a batch by itself, which beats sharing each step."""

    def __init__(self, graph: onnx.ModelProto) -> None:
        self._session = cpu_session(graph, threads=1)

    def __call__(self, inputs: NDArray[Any]) -> NDArray[np.float32]:
        threads = torch.get_num_threads()
        parts = _parts(inputs, threads, token_step(self._session))
        with ThreadPoolExecutor(threads) as pool:
            outputs = list(pool.map(lambda rows: self._session.run(None, {INPUT: inputs[rows]})[0], parts))
        return np.asarray(np.concatenate(outputs)[np.concatenate(parts).argsort()])


def _parts(inputs: NDArray[Any], threads: int, step: int) -> list[NDArray[np.intp]]:
    if holds_texts(inputs):
        return list(length_groups(inputs, step))
    wanted = max(threads, inputs.nbytes // _BYTES_AT_ONCE + 1)
    # With one row in each, the check of a --base couldn't see that its scores depend on the batch.
    return np.array_split(np.arange(len(inputs)), max(1, min(wanted, len(inputs) // 2)))
