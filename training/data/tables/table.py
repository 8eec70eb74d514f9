"""What the table formats share: rows by index, columns however they are spelt, and compressed text."""

import io
import lzma
import math
import sys
import zipfile
import zlib
from abc import ABC, abstractmethod
from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, TextIO

import numpy as np
import pyarrow

from model_store.files import file_digest
from model_store.spelling import fold, quoted
from model_store.table_format import BOOKKEEPING
from training.data.dataset import DataError, Indices
from training.options.data import DataOptions

LINES_SEARCHED = 50
# They are looked at for totals, which shouldn't take a pass through the file.
_LAST_KEPT = 8
# A batch of columns is long enough to spread the cost of a call, and small enough to stay in the CPU's cache.
_BATCH_CELLS, _BATCH_ROWS = 50_000, (64, 1024)


class Table(Protocol):
    """Named columns, whose rows are read by index."""

    path: Path
    columns: Sequence[str]
    notices: Sequence[str]

    def __len__(self) -> int: ...

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        """Yields these columns of these rows, read from disk a few at a time. The indices must ascend."""

    def describe(self, index: int) -> str: ...

    def digests(self) -> Iterator[bytes]:
        """Yields the SHA-256 of each of the table's files."""


class TableView:
    """A table, less any rows that are left out. A subclass may change its cells."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.path, self.columns, self.notices = table.path, table.columns, table.notices
        self._rows = np.arange(len(table))

    def leave_out(self, indices: Indices, notice: str) -> None:
        self._rows, self.notices = np.delete(self._rows, indices), (*self.notices, notice)

    def __len__(self) -> int:
        return len(self._rows)

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        return self._table.cells(columns, self._rows[np.asarray(indices, np.intp)])

    def describe(self, index: int) -> str:
        return self._table.describe(int(self._rows[index]))

    def digests(self) -> Iterator[bytes]:
        return self._table.digests()


class HeldColumns(TableView):
    """A table with some columns of short, repeated cells in memory, so that one pass through its file reads them all.

    `names` may be spelt in any way. One that no column has, or that two have, is left for its reader to refuse.
    """

    def __init__(self, table: Table, names: Iterable[str]) -> None:
        super().__init__(table)
        wanted, counts = set(map(fold, names)), Counter(map(fold, table.columns))
        columns = [each for each in table.columns if fold(each) in wanted and counts[fold(each)] == 1]
        self._held: dict[str, list[object]] = {column: [] for column in columns}
        for batch in column_batches(table, columns, range(len(table))):
            for held, cells in zip(self._held.values(), batch, strict=True):
                held += [sys.intern(cell) if type(cell) is str else cell for cell in cells]

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        if len(columns) == 1 and (held := self._held.get(columns[0])):
            return zip(map(held.__getitem__, indices))
        return super().cells(columns, indices)


def column_batches(table: Table, columns: Sequence[str], indices: Indices) -> Iterator[list[tuple[Any, ...]]]:
    """Yields the cells of these rows in batches, with a tuple for each column. With no columns it yields nothing."""
    if not columns:
        return
    rows, size = table.cells(columns, indices), int(np.clip(_BATCH_CELLS // len(columns), *_BATCH_ROWS))
    while batch := list(islice(rows, size)):
        yield list(zip(*batch, strict=True))


def find_column(table: Table, name: str) -> str | None:
    matches = [column for column in table.columns if fold(column) == fold(name)]
    if len(matches) > 1:
        raise DataError(f"{table.path} has {len(matches)} columns called {name!r}; rename all but one")
    return matches[0] if matches else None


def require_column(table: Table, name: str, flag: str) -> str:
    if (column := find_column(table, name)) is None:
        raise DataError(f"{table.path} has no column {name!r} ({flag}); its columns are {quoted(table.columns)}")
    return column


def text_column(table: Table, column: str) -> list[str]:
    cells = table.cells([column], range(len(table)))
    return [as_text(table, index, column, cell) for index, (cell,) in enumerate(cells)]


def as_text(table: Table, index: int, column: str, cell: object) -> str:
    """Returns a cell as text. Only a null or NaN is empty: NA and None may be classes."""
    if isinstance(cell, list | dict | bytes):
        raise DataError(f"{table.describe(index)}: {column!r} must be one name or number")
    if isinstance(cell, str) and "\0" in cell:
        # It can't be seen, and PostgreSQL can't store a class that has one.
        raise DataError(f"{table.describe(index)}: {column!r} holds a NUL character; remove it")
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else sys.intern(str(cell))


class RecordTable(ABC):
    """A table in a format that can only be read from the start, a row at a time."""

    _unit = "line"

    def __init__(self, path: Path, columns: Sequence[str], notices: Sequence[str] = ()) -> None:
        self.path, self.columns, self.notices = path, columns, notices
        self._lines, self._last = array("q"), deque[tuple[int, Sequence[object]]](maxlen=_LAST_KEPT)
        for record in self._records():
            self._lines.append(record[0])
            self._last.append(record)

    def __len__(self) -> int:
        return len(self._lines)

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        # All of them are taken by position, since two may have one name.
        chosen = tuple if columns == self.columns else _picker([self.columns.index(column) for column in columns])
        at_end = len(indices) and indices[0] >= len(self) - len(self._last)
        records, reached = (iter(self._last), len(self) - len(self._last) - 1) if at_end else (self._records(), -1)
        for index in indices.tolist() if isinstance(indices, np.ndarray) else indices:
            if index < reached:
                raise ValueError("indices must ascend")
            while reached < index:
                _, record = next(records, (0, []))
                reached += 1
            if not record:
                raise DataError(f"{self.path} was changed while it was being read")
            yield chosen(record)

    def describe(self, index: int) -> str:
        return f"{self._unit} {self._lines[index]} of {self.path}"

    def digests(self) -> Iterator[bytes]:
        yield file_digest(self.path)

    @abstractmethod
    def _records(self) -> Iterator[tuple[int, Sequence[object]]]:
        """Yields each row that isn't empty, as wide as the header, with the line on which it starts."""


def _picker(positions: Sequence[int]) -> Callable[[Sequence[object]], tuple[object, ...]]:
    """Returns a function from a record to its cells at these positions. itemgetter gives no tuple for under two."""
    return itemgetter(*positions) if len(positions) > 1 else lambda record: tuple(record[at] for at in positions)


def header_score(cells: Sequence[str], options: DataOptions) -> tuple[int, int]:
    """Ranks a line as a header: by how many of the expected columns it has, and then by how many columns."""
    names = (options.label_column, options.image_column, options.expert_column, *options.text_column)
    expected = {fold(name) for name in (*names, *options.expected_columns) if name}
    return len(expected.union(BOOKKEEPING) & set(map(fold, cells))), sum(map(bool, cells))


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise DataError(f"{path} holds {len(names)} files; unpack it, and name the table")
        return archive.open(names[0])


COMPRESSIONS: dict[str, Callable[[Path], Any]] = {
    ".gz": partial(pyarrow.input_stream, compression="gzip"),
    ".bz2": partial(pyarrow.input_stream, compression="bz2"),
    ".zst": partial(pyarrow.input_stream, compression="zstd"),
    ".xz": lzma.open,
    ".zip": _only_member,
}


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    unpack = COMPRESSIONS.get(path.suffix.lower())
    try:
        with io.TextIOWrapper(unpack(path) if unpack else path.open("rb"), "utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        raise DataError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from error
    # zipfile raises RuntimeError for a password, or for a method that it lacks.
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        if not unpack:
            raise
        raise DataError(f"{path} can't be unpacked ({error})") from error
