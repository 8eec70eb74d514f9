"""What most peers serve: a bundle's decoding, scores and rule, with no ledger."""

import os
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from benchmarks.serving.peers import BATCH
from model_store.inputs import KINDS
from model_store.rule import assess, choose, defers
from model_store.rule.channels import Beliefs
from model_store.runtime import Runtime
from model_store.store import Store


class Model:
    def __init__(self) -> None:
        bundle = Store(os.environ["BENCHMARK_STORE"]).open(os.environ["BENCHMARK_MODEL"])
        device: Any = os.environ["BENCHMARK_DEVICE"]
        self._manifest, self._channels = bundle.manifest, bundle.channels
        self._kind = KINDS[bundle.manifest.input.kind]
        self._runtime = Runtime(bundle.model_path, device, int(os.environ["BENCHMARK_THREADS"]), max_batch=BATCH)

    def decode(self, body: bytes) -> NDArray[Any]:
        raw = body if self._kind.name == "image" else orjson.loads(body)[self._kind.json_field]
        return self._manifest.input.encode(raw)

    def answer(self, tensors: list[NDArray[Any]]) -> list[dict[str, Any]]:
        scores = self._runtime.score(np.array(tensors))
        if len(self._manifest.experts) > 1:
            return self._for_a_team(scores.beliefs)
        columns = (scores.labels, scores.confidence, scores.gain, defers(scores.gain, self._manifest.c0))
        return [
            {"label": self._manifest.classes[label], "confidence": confidence, "gain": gain, "defer": defer}
            for label, confidence, gain, defer in zip(*(column.tolist() for column in columns), strict=True)
        ]

    def _for_a_team(self, beliefs: Beliefs) -> list[dict[str, Any]]:
        found, names = assess(beliefs, self._channels, None, combine=False), (*self._manifest.experts, None)
        columns = (found.labels, found.confidence, found.gains.max(axis=1), choose(found.gains, self._manifest.c0))
        return [
            {"label": self._manifest.classes[label], "confidence": confidence, "gain": gain, "expert": names[expert]}
            for label, confidence, gain, expert in zip(*(column.tolist() for column in columns), strict=True)
        ]
