"""Arrays that are slow to compute, kept on disk and mapped into memory. The folder can be deleted between runs."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from model_store.durable import replacing
from training.data.dataset import DataError

_LARGEST_KEPT_MAPPED = 32 << 20


def cache_folder() -> Path:
    return Path(os.environ.get("DEFERRAL_CACHE") or user_cache_path("deferral")).expanduser()


def cached_array(key_parts: Sequence[str], rows: int, batches: Callable[[], Iterable[NDArray[Any]]]) -> NDArray[Any]:
    """The batches joined into one read-only array. `key_parts` must name everything that they depend on."""
    key = hashlib.sha256(json.dumps([*key_parts, rows]).encode()).hexdigest()
    path = cache_folder() / "arrays" / f"{key}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):  # Missing or cut short: compute it again.
        return _map(path)
    try:
        with replacing(path) as file:
            _write(file, rows, batches())
    except OSError as error:
        raise DataError(f"can't write to the cache in {path.parent} ({error}); DEFERRAL_CACHE moves it") from error
    return _map(path)


def _map(path: Path) -> NDArray[Any]:
    array: NDArray[Any] = np.load(path, mmap_mode="r")
    if array.nbytes <= _LARGEST_KEPT_MAPPED:
        return array
    rows = array.view(_RowsOnDisk)
    rows.whole = True
    return rows


class _RowsOnDisk(np.memmap[Any, Any]):
    """Reads a list of rows from the file. Through the map, every page once touched would count as our memory."""

    whole = False  # Stays so for views, whose rows lie elsewhere in the file.

    def __getitem__(self, key: Any) -> Any:
        if not (self.whole and isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i"):
            return super().__getitem__(key)
        rows = np.empty((len(key), *self.shape[1:]), self.dtype)
        with Path(str(self.filename)).open("rb", buffering=0) as file:
            for position, index in enumerate(key.tolist()):
                file.seek(self.offset + range(len(self))[index] * self.strides[0])
                file.readinto(rows[position : position + 1].data)
        return rows


def _write(file: BinaryIO, rows: int, batches: Iterable[NDArray[Any]]) -> None:
    written, layout = 0, None
    for batch in batches:
        if layout is None:
            layout = (batch.dtype, batch.shape[1:])
            header = {"descr": batch.dtype.str, "fortran_order": False, "shape": (rows, *batch.shape[1:])}
            np.lib.format.write_array_header_1_0(file, header)
        if (batch.dtype, batch.shape[1:]) != layout:
            raise ValueError("batches must agree in type and in the shape of a row")
        file.write(batch.tobytes())
        written += len(batch)
    if layout is None or written != rows:
        raise ValueError(f"expected {rows} rows, and the batches held {written}")
