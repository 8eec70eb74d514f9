"""A network's embeddings for rows of a data set. A frozen backbone's are computed once, and kept on disk."""

import hashlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from model_store.inputs import KINDS, RowSpec
from training.data import Dataset, encoded_array, encoded_batches
from training.data.cache import RowCache, kept_with
from training.embedding.served_backbone import served_backbone
from training.networks.network import Network, text_spec
from training.networks.round_memory import kept_rows

_BATCH_ROWS = 2048
# A smaller network is quick as it is.
_FEWEST_WEIGHTS_FOR_GRAPH, _FEWEST_WEIGHTS_FOR_BFLOAT16 = 1_000_000, 20_000_000
_IMAGES_FOR_EACH_THREAD = 4  # In torch, more would overflow the CPU's cache.
_PROBE_SECONDS, _MOST_PROBED = 1.0, 512

Rows = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Embeddings:
    """A data set's embeddings under one network.

    Unless they must be `exact`, as the exported graph's are, a large frozen backbone runs in bfloat16 where that is
    quicker. The `tuning` rows are exact even so, since a calibration must be fitted on what is served.
    """

    network: Network
    dataset: Dataset
    device: torch.device
    exact: bool = True
    tuning: Rows = field(default_factory=lambda: np.arange(0))

    def of(self, rows: Rows) -> torch.Tensor:
        """Returns the rows' embeddings. The indices must ascend."""
        whole, done = torch.empty(0), 0
        for batch in self.batches(rows):
            whole = whole if done else batch.new_empty(len(rows), batch.shape[1])
            whole[done : done + len(batch)] = batch
            done += len(batch)
        return whole

    def batches(self, rows: Rows) -> Iterator[torch.Tensor]:
        """Yields the rows' embeddings a batch at a time. The indices must ascend."""
        if self.network.frozen_key is None:
            yield from (self._with_beside(*each) for each in self.as_served._computed(rows))
        else:
            self.compute(rows)
            yield from (self._cached(rows[at : at + _BATCH_ROWS]) for at in range(0, len(rows), _BATCH_ROWS))

    def __getitem__(self, rows: Rows) -> NDArray[np.float32]:
        """Returns a frozen backbone's embeddings for rows in any order, once they are computed."""
        return self._cached(rows).numpy()

    def compute(self, rows: Rows) -> None:
        """Caches a frozen backbone's output for those of the rows that lack it. An interruption loses one batch."""
        for each, chosen in self._by_precision(rows):
            for some, outputs in each._computed(each._missing(rows[chosen])):
                # Much of an input can be worked out from its embedding, and a service's cases may have to be erased.
                each._cache.add(self._digests[some].tolist(), outputs.numpy(), self.dataset.exported[some])

    def seconds_for(self, rows: Rows, *, exact: bool = False) -> float:
        """Returns about how long the rows that aren't cached would take."""
        seconds = 0.0
        for each, chosen in (self.as_served if exact else self)._by_precision(rows):
            missing = len(each._missing(rows[chosen]) if self.network.frozen_key else rows[chosen])
            seconds += missing and missing * each.seconds_per_row
        return seconds

    @cached_property
    def as_served(self) -> "Embeddings":
        return replace(self, exact=True) if self._in_bfloat16 else self

    @cached_property
    def seconds_per_row(self) -> float:
        """The backbone's time for a train row, on ever larger samples until one takes long enough to judge by."""
        if self._is_mixed:
            parts = self._by_precision(self.dataset.rows("train"))
            return float(sum(chosen.mean() * each.seconds_per_row for each, chosen in parts))
        order, count = np.random.default_rng(0).permutation(len(self.dataset.labels)), 8

        def timed() -> float:
            started = time.perf_counter()
            list(self._computed(np.sort(order[:count])))
            return time.perf_counter() - started

        list(self._computed(order[:1]))  # The first run sets much up, and so does the first of each size.
        while (seconds := timed()) < _PROBE_SECONDS and count < min(len(order), _MOST_PROBED):
            count *= 4
        return min(seconds, timed()) / min(count, len(order))

    @cached_property
    def _in_bfloat16(self) -> bool:
        return not self.exact and gains_from_bfloat16(self.network.backbone, self.device)

    @property
    def _is_mixed(self) -> bool:
        return self._in_bfloat16 and bool(len(self.tuning))

    @cached_property
    def _all_rounded(self) -> "Embeddings":
        return replace(self, tuning=np.arange(0))

    def _by_precision(self, rows: Rows) -> list[tuple["Embeddings", NDArray[np.bool_]]]:
        """Returns embeddings that each have one precision, with a mask of the rows that get it."""
        if not self._is_mixed:
            return [(self, np.full(len(rows), True))]
        exact = np.isin(rows, self.tuning)
        parts = (self.as_served, exact), (self._all_rounded, ~exact)
        return [(each, chosen) for each, chosen in parts if chosen.any()]

    @cached_property
    def _cache(self) -> RowCache:
        """The cache, whose key leaves out the data set, so that a file which has grown keeps what its rows had."""
        spec = text_spec(self.network.spec) or self.network.spec
        assert self.network.frozen_key is not None
        key = [self.network.frozen_key, spec.model_dump_json(), PIL.__version__, f"rounded={self._in_bfloat16}"]
        digests = self._digests
        # With the inputs, so that candidates share its cases too.
        return kept_with(self.dataset.inputs, key, lambda: kept_rows(key, digests.tolist()))

    @cached_property
    def _digests(self) -> NDArray[np.void]:
        """A digest of what the backbone reads of each row."""
        spec, inputs = self.network.spec, self.dataset.inputs
        text_of = spec.text_of if isinstance(spec, RowSpec) and spec.text else None

        def digests() -> NDArray[np.void]:
            raws = inputs.raw(range(len(inputs)))
            read = map(text_of, raws) if text_of else raws
            contents = (each if isinstance(each, bytes) else repr(each).encode() for each in read)
            return np.frombuffer(b"".join(hashlib.sha256(each).digest()[:16] for each in contents), "V16")

        return kept_with(inputs, ["digests", spec.model_dump_json() if text_of else ""], digests)

    @cached_property
    def _encoded(self) -> NDArray[Any]:
        return encoded_array(self.dataset, self.network.spec)

    def _missing(self, rows: Rows) -> Rows:
        """Returns those of the rows that aren't cached, with one for all the copies of an input."""
        rows = rows[np.sort(np.unique(self._digests[rows], return_index=True)[1])]
        return rows[~self._cache.has(self._digests[rows].tolist())]

    def _cached(self, rows: Rows) -> torch.Tensor:
        parts = self._by_precision(rows)
        outputs = np.concatenate([each._cache.get(self._digests[rows[chosen]].tolist()) for each, chosen in parts])
        order = np.concatenate([np.flatnonzero(chosen) for _, chosen in parts]).argsort()
        return self._with_beside(rows, torch.from_numpy(outputs[order]))

    @torch.no_grad()
    def _with_beside(self, rows: Rows, outputs: torch.Tensor) -> torch.Tensor:
        beside = self.network.beside
        return torch.cat([outputs, beside(torch.tensor(self._encoded[rows]))], 1) if beside else outputs

    def _computed(self, rows: Rows) -> Iterator[tuple[Rows, torch.Tensor]]:
        """Yields the rows a batch at a time, with the backbone's output for them."""
        if not len(rows):
            return
        backbone, spec = self.network.backbone.eval().to(self.device), self.network.spec
        size = KINDS["text" if text_spec(spec) else spec.kind].batch_rows
        size = max(size, _IMAGES_FOR_EACH_THREAD * torch.get_num_threads())
        parts = [rows[at : at + size] for at in range(0, len(rows), size)]
        if spec.kind == "image":  # Encoded, they would fill a disk.
            batches = encoded_batches(self.dataset.inputs, spec, rows, size)
        else:
            batches = (self._encoded[part] for part in parts)
        with tqdm(total=len(rows), desc="Embedding", unit="row", disable=None, leave=False, delay=2) as progress:
            for part, batch in zip(parts, batches, strict=True):
                yield part, self._outputs(batch)
                progress.update(len(part))
        backbone.cpu()

    def _outputs(self, batch: NDArray[Any]) -> torch.Tensor:
        network, on_cpu = self.network, self.device.type == "cpu"
        is_served = on_cpu and network.frozen_key and not self._in_bfloat16
        if is_served and _weights(network.backbone) >= _FEWEST_WEIGHTS_FOR_GRAPH:
            return torch.from_numpy(served_backbone(network)(batch))
        inputs = torch.tensor(batch, device=self.device)
        in_parts = on_cpu and self._in_bfloat16 and network.spec.kind == "image"
        parts = inputs.split(_IMAGES_FOR_EACH_THREAD * torch.get_num_threads()) if in_parts else [inputs]
        with torch.no_grad(), torch.autocast(self.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            return torch.cat([network.backbone(each) for each in parts]).float().cpu()


def _weights(model: torch.nn.Module) -> int:
    return sum(each.numel() for each in model.parameters())


def gains_from_bfloat16(model: torch.nn.Module, device: torch.device) -> bool:
    """Returns whether the model is large, and the device has the instructions without which bfloat16 is slower."""
    if _weights(model) < _FEWEST_WEIGHTS_FOR_BFLOAT16:
        return False
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
