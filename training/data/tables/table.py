"""What the table formats have in common, and finding a column however its name is spelt."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from model_store.spelling import fold
from training.data.classes import quoted
from training.data.dataset import DataError, Indices


class Table(Protocol):
    path: Path
    columns: Sequence[str]
    notices: Sequence[str]

    def __len__(self) -> int: ...

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        """These columns of these rows, read from disk a few at a time. The indices must ascend."""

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
    """Only a null or NaN is empty: NA and None may be classes."""
    if isinstance(cell, list | dict | bytes):
        raise DataError(f"{table.describe(index)}: {column!r} must be one name or number")
    if isinstance(cell, str) and "\0" in cell:
        # It can't be seen, and PostgreSQL can't store a class that has one.
        raise DataError(f"{table.describe(index)}: {column!r} holds a NUL character; remove it")
    return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else sys.intern(str(cell))
