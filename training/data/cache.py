"""Arrays that are slow to compute, kept on disk and mapped into memory. The folder can be deleted between runs."""

import contextlib
import hashlib
import json
import os
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from platformdirs import user_cache_path

from model_store.files import PRIVATE_FILE, PRIVATE_FOLDER, close_to_others, replacing
from training.data.dataset import DataError

_LARGEST_KEPT_MAPPED = 32 << 20
_LOCK_SECONDS = 600  # Another fit may be using the same rows.
_kept: dict[tuple[object, ...], object] = {}

_Value = TypeVar("_Value")


def cache_folder() -> Path:
    return Path(os.environ.get("DEFERRAL_CACHE") or user_cache_path("deferral")).expanduser()


def private_cache(name: str) -> Path:
    """Returns a folder of the cache, for what is made from the user's data."""
    folder = cache_folder() / name
    with contextlib.suppress(OSError):  # Whoever writes to it will say what is wrong.
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        close_to_others(folder)
    return folder


def cached_array(key_parts: Sequence[str], rows: int, batches: Callable[[], Iterable[NDArray[Any]]]) -> NDArray[Any]:
    """Returns the batches as one read-only array. `key_parts` must name everything that they depend on."""
    path = private_cache("arrays") / f"{_key(key_parts, rows)}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):  # Missing or cut short: compute it again.
        return _map(path)
    with _writing_in(path.parent), replacing(path, private=True) as file:
        _write(file, rows, batches())
    return _map(path)


def temporary_array(
    owner: object, key_parts: Sequence[str], rows: int, batches: Callable[[], Iterable[NDArray[Any]]]
) -> NDArray[Any]:
    """Returns the batches as one array in a file with no name, which goes with `owner` or with the process.

    It is for a service's cases. They may be erased or expire there, and the service can't reach this cache.
    """

    def written() -> NDArray[Any]:
        # Not in the system's temporary folder, which may be small, or in memory.
        with _writing_in(folder := private_cache("arrays")), tempfile.TemporaryFile(dir=folder) as file:
            _write(file, rows, batches())
            file.seek(0)
            return _mapped(file)

    return kept_with(owner, [*key_parts, str(rows)], written)


def kept_with(owner: object, key_parts: Sequence[str], make: Callable[[], _Value]) -> _Value:
    """Returns what `make` gives, which is made once and lives as long as `owner`. It mustn't refer to that."""
    if (key := (id(owner), *key_parts)) not in _kept:
        _kept[key] = make()
        weakref.finalize(owner, _kept.pop, key)
    return cast(_Value, _kept[key])


class RowCache:
    """Rows of float32, each found by a digest of its input. `key_parts` must name all else that they depend on."""

    def __init__(self, key_parts: Sequence[str]) -> None:
        self._path = private_cache("embeddings") / f"{_key(key_parts, 0)}.db"
        with _writing_in(self._path.parent):
            self._path.touch(PRIVATE_FILE)
            self._db = sqlite3.connect(self._path, timeout=_LOCK_SECONDS, check_same_thread=False)
            weakref.finalize(self, self._db.close)
            # SQLite keeps a temporary table in a file with no name, which goes with the connection.
            for table in ("main.kept", "temp.passing"):
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} (digest BLOB PRIMARY KEY, row BLOB NOT NULL)")
            self._db.executescript("PRAGMA temp.secure_delete = ON; PRAGMA temp.journal_mode = MEMORY")

    def add(self, digests: Sequence[bytes], rows: NDArray[np.float32], temporary: NDArray[np.bool_]) -> None:
        """Stores the rows. Those that are `temporary` go with this object."""
        with _writing_in(self._path), self._db:
            for table, chosen in (("kept", ~temporary), ("passing", temporary)):
                values = ((digests[each], rows[each].tobytes()) for each in np.flatnonzero(chosen).tolist())
                self._db.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", values)

    def keep_temporary(self, digests: Container[bytes]) -> None:
        """Overwrites all the other temporary rows."""
        with _writing_in(self._path), self._db:
            others = [each for each in self._db.execute("SELECT digest FROM passing") if each[0] not in digests]
            self._db.executemany("DELETE FROM passing WHERE digest = ?", others)

    def has(self, digests: Sequence[bytes]) -> NDArray[np.bool_]:
        return np.array(list(map(bool, self._found("1", digests))), bool)

    def get(self, digests: Sequence[bytes]) -> NDArray[np.float32]:
        content = bytearray().join(each[0] for each in self._found("row", digests))
        return np.frombuffer(content, np.float32).reshape(len(digests), -1)

    def _found(self, column: str, digests: Sequence[bytes]) -> list[Any]:
        query = " UNION ALL ".join(f"SELECT {column} FROM {table} WHERE digest = :d" for table in ("kept", "passing"))
        with _writing_in(self._path), self._db:
            self._db.execute("BEGIN")  # Or each query would lock the file anew.
            return [self._db.execute(query, {"d": digest}).fetchone() for digest in digests]


def _key(key_parts: Sequence[str], rows: int) -> str:
    return hashlib.sha256(json.dumps([*key_parts, rows]).encode()).hexdigest()


@contextlib.contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise DataError(f"can't write to the cache in {folder} ({error}); DEFERRAL_CACHE moves it") from error


def _map(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        return _mapped(file)


def _mapped(file: BinaryIO) -> NDArray[Any]:
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    array = np.memmap(file, dtype, "r", file.tell(), shape)
    if array.nbytes <= _LARGEST_KEPT_MAPPED:
        return array
    rows = array.view(_RowsOnDisk)
    rows.descriptor = os.dup(file.fileno())
    weakref.finalize(rows, os.close, rows.descriptor)
    return rows


class _RowsOnDisk(np.memmap[Any, Any]):
    """A mapped array that reads a list of rows from its file. Pages touched through the map count as our memory."""

    descriptor: int | None = None  # Stays so for views, whose rows lie elsewhere in the file.

    def __getitem__(self, key: Any) -> Any:
        if self.descriptor is None or not (isinstance(key, np.ndarray) and key.ndim == 1 and key.dtype.kind == "i"):
            return super().__getitem__(key)
        rows = np.empty((len(key), *self.shape[1:]), self.dtype)
        for position, index in enumerate(key.tolist()):
            start = self.offset + range(len(self))[index] * self.strides[0]
            os.preadv(self.descriptor, [rows[position : position + 1].data], start)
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
