"""A CSV file as people save it: any usual separator, lines above the header, and empty rows."""

import csv
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

from model_store.cases_table import BOOKKEEPING
from model_store.spelling import fold
from training.data.dataset import DataError, Indices
from training.data.options import DataOptions

_SEPARATORS = ",;\t|"
_LINES_SEARCHED = 50


class CsvTable:
    def __init__(self, path: Path, options: DataOptions) -> None:
        self.path = path
        self._header_line, self._separator, header = self._find_header(options)
        self.columns: Sequence[str] = header
        self._lines = array("q", (line for line, _ in self._records()))

    def __len__(self) -> int:
        return len(self._lines)

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        positions = [self.columns.index(column) for column in columns]
        records, reached = self._records(), -1
        for index in indices:
            if index < reached:
                raise ValueError("indices must ascend")
            while reached < index:
                _, record = next(records, (0, []))
                reached += 1
            if not record:
                raise DataError(f"{self.path} was changed while it was being read")
            yield tuple(record[position] for position in positions)

    def describe(self, index: int) -> str:
        return f"line {self._lines[index]} of {self.path}"

    def _find_header(self, options: DataOptions) -> tuple[int, str, list[str]]:
        """The line and separator that show the most of the expected columns, else simply the most columns."""
        expected = {fold(name) for name in (options.label_column, options.image_column, options.expert_column)}
        expected.update(BOOKKEEPING)
        with self._open() as file:
            candidates = [
                (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
                for number, line in enumerate(islice(file, _LINES_SEARCHED), 1)
                for separator in _SEPARATORS
            ]
        if not candidates:
            raise DataError(f"{self.path} is empty")
        return max(candidates, key=lambda each: (len(expected & set(map(fold, each[2]))), sum(map(bool, each[2]))))

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that isn't empty, as wide as the header, with the line on which it starts."""
        width = len(self.columns)
        with self._open() as file:
            lines = islice(file, self._header_line, None)
            # Strict, or a quote that is never closed would swallow the rest of the file.
            reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
            line = self._header_line + 1
            try:
                for record in reader:
                    if any(map(str.strip, record[width:])):
                        raise DataError(
                            f"line {line} of {self.path} has {len(record)} cells, but the header has {width};"
                            f" put quotes around a cell that holds {self._separator!r}"
                        )
                    if any(map(str.strip, record)):
                        yield line, record + [""] * (width - len(record))
                    line = self._header_line + reader.line_num + 1
            except csv.Error as error:
                raise DataError(f"line {line} of {self.path} can't be read ({error}); check its quotes") from error

    @contextmanager
    def _open(self) -> Iterator[TextIO]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield file
        except UnicodeDecodeError as error:
            raise DataError(f'{self.path} is not UTF-8 text; save it as "CSV UTF-8"') from error
        except csv.Error as error:
            raise DataError(f"{self.path} can't be read as CSV: {error}") from error
