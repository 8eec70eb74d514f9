"""Encoding of rows by a bundle's preprocessing, the same one that the service applies."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import PIL
from joblib import cpu_count
from numpy.typing import NDArray
from tqdm import tqdm

from model_store.inputs import InputSpec, RawInput
from model_store.inputs.in_bulk import encode_columns
from training.data.cache import cached_array, temporary_array
from training.data.dataset import Dataset, Indices, Inputs, naming_row

_BATCH_ROWS = 64
_MOST_THREADS = 8  # Each may hold a whole photo.


def encoded_batches(inputs: Inputs, spec: InputSpec, indices: Indices, batch_size: int) -> Iterator[NDArray[Any]]:
    """Yields some rows as batches of the graph's input. The indices must ascend."""

    def encoded(row: tuple[Any, RawInput]) -> NDArray[Any]:
        with naming_row(inputs.describe, row[0]):
            return spec.encode(row[1])

    rows = zip(indices, inputs.raw(indices), strict=True)
    # Pillow releases the GIL, and one thread can't decode images as fast as a GPU takes them.
    with ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as threads:
        while batch := list(islice(rows, batch_size)):
            if (at_once := _encoded_by_column(spec, [raw for _, raw in batch])) is not None:
                yield at_once
            else:
                yield np.stack(list((threads.map if spec.kind == "image" else map)(encoded, batch)))


def _encoded_by_column(spec: InputSpec, rows: Sequence[Any]) -> NDArray[Any] | None:
    """Returns rows of features as a batch, or None where `spec.encode` must match their names or refuse one."""
    names = [feature.name for feature in spec.features]
    if not names or any(list(row) != names for row in rows):
        return None
    columns = list(zip(*(row.values() for row in rows), strict=True))
    tensors, errors, codes = encode_columns(spec, columns)
    # A number such as 1e999 has become a gap there.
    with_gaps = (columns[each] for each in np.flatnonzero(np.isnan(codes).any(axis=0)))
    return None if errors or any(math.inf in each or -math.inf in each for each in with_gaps) else tensors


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
