"""Rows of a data set as the exported graph scores them, with who was right."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.runtime import Device, Runtime
from training.data import Dataset, encoded_batches
from training.data.cache import cached_array
from training.data.encoding import encoding_key, with_progress

_BATCH_ROWS = {"image": 16, "row": 1024}


@dataclass(frozen=True)
class Scored:
    indices: NDArray[np.intp]  # Into the data set.
    labels: NDArray[np.int64]
    expert_right: NDArray[np.float64]  # NaN where the expert wasn't asked.
    answers: NDArray[np.int64]  # The model's.
    largest_softmax: NDArray[np.float32]
    confidence: NDArray[np.float32]
    expert_accuracy: NDArray[np.float32]
    gain: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def model_right(self) -> NDArray[np.bool_]:
        return np.equal(self.answers, self.labels)

    def where(self, chosen: NDArray[np.bool_]) -> "Scored":
        return Scored(*(values[chosen] for values in vars(self).values()))

    def where_asked(self) -> "Scored":
        return self.where(~np.isnan(self.expert_right))

    def right(self, deferred: NDArray[np.float64] | NDArray[np.bool_]) -> NDArray[np.float64]:
        """Whether the final answer is right. `deferred` may be a probability."""
        share = deferred.astype(np.float64)
        return share * self.expert_right + (1 - share) * self.model_right


def score(bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device) -> Scored:
    """The indices must ascend. The graph's part is cached, so asking again with another c0 or expert is quick."""
    table = _outputs(bundle, dataset, indices, device) if len(indices) else np.empty((0, 5), np.float32)
    expert_right = dataset.expert_right[indices].astype(np.float64)
    return Scored(indices, dataset.labels[indices], expert_right, table[:, 0].astype(np.int64), *table[:, 1:].T)


def _outputs(bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device) -> NDArray[np.float32]:
    spec = bundle.manifest.input

    def batches() -> Iterator[NDArray[np.float32]]:
        runtime = Runtime(bundle.model_path, device)
        for batch in encoded_batches(dataset.inputs, spec, indices, _BATCH_ROWS[spec.kind]):
            out = runtime.score(batch)
            columns = [out.labels, out.probabilities.max(axis=1), out.confidence, out.expert_accuracy, out.gain]
            yield np.stack(columns, axis=1).astype(np.float32)

    rows = hashlib.sha256(indices.tobytes()).hexdigest()
    key = ["scores", bundle.manifest.checksums[MODEL_FILE], rows, *encoding_key(dataset.inputs, spec)]
    title = f"Scoring with {bundle.reference}"
    return np.array(cached_array(key, len(indices), lambda: with_progress(batches(), len(indices), title)))
