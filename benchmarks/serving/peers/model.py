"""What every peer serves: a bundle's decoding, scores and rule, with no ledger. The benchmark sets the variables."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.rule import defers
from model_store.runtime import Runtime
from model_store.store import Store

PORT, WORKERS, BATCH = (int(os.environ[f"BENCHMARK_{name}"]) for name in ("PORT", "WORKERS", "BATCH"))


class Model:
    def __init__(self) -> None:
        bundle = Store(os.environ["BENCHMARK_STORE"]).open(os.environ["BENCHMARK_MODEL"])
        device: Any = os.environ["BENCHMARK_DEVICE"]
        self._manifest = bundle.manifest
        self._runtime = Runtime(bundle.model_path, device, int(os.environ["BENCHMARK_THREADS"]), max_batch=BATCH)

    def decode(self, body: bytes) -> NDArray[Any]:
        return self._manifest.input.encode(body)

    def answer(self, tensors: list[NDArray[Any]]) -> list[dict[str, Any]]:
        scores = self._runtime.score(np.array(tensors))
        columns = (scores.labels, scores.confidence, scores.gain, defers(scores.gain, self._manifest.c0))
        return [
            {"label": self._manifest.classes[label], "confidence": confidence, "gain": gain, "defer": defer}
            for label, confidence, gain, defer in zip(*(column.tolist() for column in columns), strict=True)
        ]
