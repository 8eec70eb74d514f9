"""Encoding of rows by a bundle's preprocessing, the same one that the service applies."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from tqdm import tqdm

from model_store.inputs import InputSpec
from training.data.cache import cached_array, temporary_array
from training.data.dataset import Dataset, Indices, Inputs, naming_row

_BATCH_ROWS = 64


def encoded_batches(inputs: Inputs, spec: InputSpec, indices: Indices, batch_size: int) -> Iterator[NDArray[Any]]:
    """Yields some rows as batches of the graph's input. The indices must ascend."""
    batch: list[NDArray[Any]] = []
    for index, raw in zip(indices, inputs.raw(indices), strict=True):
        with naming_row(inputs.describe, index):
            batch.append(spec.encode(raw))
        if len(batch) == batch_size:
            yield np.stack(batch)
            batch = []
    if batch:
        yield np.stack(batch)


def encoded_array(dataset: Dataset, spec: InputSpec) -> NDArray[Any]:
    """Returns every row, encoded once and mapped from disk, for reading in any order."""
    inputs, rows = dataset.inputs, len(dataset.inputs)
    keep = partial(temporary_array, inputs) if dataset.exported.any() else cached_array
    return keep(
        ["encoded", *encoding_key(inputs, spec)],
        rows,
        lambda: with_progress(encoded_batches(inputs, spec, range(rows), _BATCH_ROWS), rows, "Reading the data"),
    )


def digests(inputs: Inputs, spec: InputSpec, indices: Indices) -> Iterator[bytes]:
    """Yields a digest of each row, which is equal for exact copies of an input. The indices must ascend."""
    for index, raw in zip(indices, inputs.raw(indices), strict=True):
        with naming_row(inputs.describe, index):
            content = spec.identity(raw)
        yield hashlib.blake2b(content, digest_size=12).digest()


def encoding_key(inputs: Inputs, spec: InputSpec) -> list[str]:
    """Returns all that the encoded rows depend on. Another Pillow may decode or resize a little differently."""
    return [inputs.fingerprint, spec.model_dump_json(), PIL.__version__]


def with_progress(batches: Iterable[NDArray[Any]], rows: int, title: str) -> Iterator[NDArray[Any]]:
    with tqdm(total=rows, desc=title, unit="row", leave=False, disable=None) as bar:
        for batch in batches:
            yield batch
            bar.update(len(batch))
