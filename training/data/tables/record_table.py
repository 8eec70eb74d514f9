"""What the formats share that can only be read from the start, a row at a time."""

import io
import lzma
import zipfile
import zlib
from abc import ABC, abstractmethod
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import pyarrow

from model_store.cases_table import BOOKKEEPING
from model_store.durable import file_digest
from model_store.spelling import fold
from training.data.dataset import DataError, Indices
from training.data.options import DataOptions

LINES_SEARCHED = 50
# They are looked at for totals, which shouldn't take a pass through the file.
_LAST_KEPT = 8


class RecordTable(ABC):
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
        positions = None if columns == self.columns else [self.columns.index(column) for column in columns]
        at_end = len(indices) and indices[0] >= len(self) - len(self._last)
        records, reached = (iter(self._last), len(self) - len(self._last) - 1) if at_end else (self._records(), -1)
        for index in indices:
            if index < reached:
                raise ValueError("indices must ascend")
            while reached < index:
                _, record = next(records, (0, []))
                reached += 1
            if not record:
                raise DataError(f"{self.path} was changed while it was being read")
            yield tuple(record if positions is None else [record[position] for position in positions])

    def describe(self, index: int) -> str:
        return f"{self._unit} {self._lines[index]} of {self.path}"

    def digests(self) -> Iterator[bytes]:
        yield file_digest(self.path)

    @abstractmethod
    def _records(self) -> Iterator[tuple[int, Sequence[object]]]:
        """Each row that isn't empty, as wide as the header, with the line on which it starts."""


def header_score(cells: Sequence[str], options: DataOptions) -> tuple[int, int]:
    """A header shows the most of the expected columns, else simply the most columns."""
    names = (options.label_column, options.image_column, options.expert_column, options.text_column)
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
