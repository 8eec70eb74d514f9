"""The backbone's output for rows of a data set, cached on disk when the backbone is frozen."""

import hashlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from model_store.inputs import KINDS
from training.data import Dataset, encoded_batches
from training.data.cache import cached_array, temporary_array
from training.data.encoding import digests, encoding_key
from training.networks import Network

_CACHED_BATCH_SIZE = 2048


class Embeddings:
    """A data set's embeddings under one network."""

    def __init__(self, network: Network, dataset: Dataset, device: torch.device) -> None:
        self._network, self._dataset, self._device = network, dataset, device

    def of(self, rows: NDArray[np.integer]) -> torch.Tensor:
        frozen = self._network.frozen_key is not None
        return torch.from_numpy(self.cached[rows] if frozen else np.concatenate(list(self._batches(rows))))

    def batches(self, rows: NDArray[np.integer]) -> Iterator[torch.Tensor]:
        """Returns the rows' embeddings a batch at a time."""
        if self._network.frozen_key is None:
            return map(torch.from_numpy, self._batches(rows))
        return (self.of(rows[start : start + _CACHED_BATCH_SIZE]) for start in range(0, len(rows), _CACHED_BATCH_SIZE))

    @cached_property
    def cached(self) -> NDArray[np.float32]:
        """Returns every row's embedding, memory-mapped.

        The key leaves out labels, expert, split and seed, so that fits share it.
        """
        network, count = self._network, len(self._dataset.labels)
        assert network.frozen_key is not None
        key = ["features", network.frozen_key, *encoding_key(self._dataset.inputs, network.spec)]
        if self._dataset.exported.any():  # Much of an input can be worked out from its features.
            return temporary_array(self._dataset.inputs, key, count, lambda: self._with_cases(key))
        return cached_array(key, count, lambda: self._batches(np.arange(count)))

    def _with_cases(self, key: list[str]) -> Iterator[NDArray[np.float32]]:
        """Yields the embeddings of a data set that has exported cases.

        The original rows, which come before the first case and are the same in every refit, are still cached.
        """
        inputs, first_case = self._dataset.inputs, int(self._dataset.exported.argmax())
        if first_case:
            original = np.arange(first_case)
            content = hashlib.sha256(b"".join(digests(inputs, self._network.spec, original))).hexdigest()
            own_key = [content if part == inputs.fingerprint else part for part in key]
            features = cached_array(own_key, first_case, lambda: self._batches(original))
            yield from (features[at : at + _CACHED_BATCH_SIZE] for at in range(0, first_case, _CACHED_BATCH_SIZE))
        yield from self._batches(np.arange(first_case, len(inputs)))

    def _batches(self, rows: NDArray[np.integer]) -> Iterator[NDArray[np.float32]]:
        backbone, spec = self._network.backbone.eval().to(self._device), self._network.spec
        with tqdm(total=len(rows), desc="Features", unit="row", disable=None, leave=False) as progress:
            for batch in encoded_batches(self._dataset.inputs, spec, rows, KINDS[spec.kind].batch_rows):
                with torch.no_grad():
                    embeddings = backbone(torch.tensor(batch, device=self._device))
                yield embeddings.cpu().numpy()
                progress.update(len(batch))
        backbone.cpu()
