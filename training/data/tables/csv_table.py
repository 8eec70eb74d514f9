"""A CSV file as people save it: any usual separator, lines above the header, empty rows, and stray quotes."""

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from model_store.cases_table import LABEL_SOURCE, role
from model_store.formulas import from_cell
from training.data.dataset import DataError
from training.data.options import DataOptions
from training.data.tables.record_table import LINES_SEARCHED, RecordTable, header_score, open_text
from training.data.tables.stray_quotes import Spans, find_spans, line_as_row, records

# Without any limit, a quote that is never closed would bring the rest of the file into memory.
_LONGEST_CELL = 1 << 24
# By these, the output of `deferral score` is known.
_SCORED = {"model_label", "expert_accuracy", "expected_cost"}


class _Header(NamedTuple):
    cells: list[str]
    separator: str
    start: int
    end: int  # The number of lines above the first row.


class CsvTable(RecordTable):
    def __init__(self, path: Path, options: DataOptions) -> None:
        csv.field_size_limit(_LONGEST_CELL)
        with open_text(path) as file:
            # Twice as many, for the rows under a header that is on the last line searched.
            lines = list(islice(file, 2 * LINES_SEARCHED))
        if not lines:
            raise DataError(f"{path} is empty")
        try:
            self._header = header = _find_header(lines, options)
            self._row_names = _has_row_names(lines, header)
        except csv.Error as error:
            raise DataError(f"{path} can't be read as CSV: {error}") from error
        # An export's cells lose their marks later, since it may have been saved in any format.
        self._has_marks = set(header.cells) >= _SCORED and LABEL_SOURCE not in map(role, header.cells)
        columns = [cell.replace("\r\n", "\n") for cell in self._unmarked(header.cells)]
        self.path, self._width = path, self._row_names + len(columns)
        notice = f"The rows of {path} have one cell more than its header, so the first is left out as a row name."
        self._row_per_line, on_quotes = self._settle_quotes()
        super().__init__(path, [""] * self._row_names + columns, [notice] * self._row_names + on_quotes)

    def _settle_quotes(self) -> tuple[bool, list[str]]:
        """Returns whether each line must be read as a row, since some quotes enclose nothing, and what to say."""
        if not any('"' in line for line in self._below(self._header.start)):
            return False, []
        start, separator = self._header.start, self._header.separator
        try:
            spans, broken = find_spans(self._below(start), separator), False
        except csv.Error:
            spans, broken = Spans({}, {}), True
        stray, lines = spans.first_stray(), self._below(self._header.end)
        needs_choice = broken or bool(spans.like_rows or spans.like_texts)
        lines_are_rows = needs_choice and all(line_as_row(each, separator, self._width) is not None for each in lines)
        # A stray of 0 is in the header.
        if lines_are_rows and (broken or stray):
            return True, [f"Each line of {self.path} is a row, so quotes that enclose no cell are plain characters."]
        if stray is not None:
            raise DataError(
                f"line {start + stray + 1} of {self.path} opens a quote that takes in the rows below it; remove the"
                " quote, or put quotes around its cell and double those inside"
            )
        doubts = [*spans.like_rows, *filter(None, spans.like_texts if lines_are_rows else ())][:1]
        return False, [f"Quotes make one cell of several lines at line {start + n + 1} of {self.path}." for n in doubts]

    def _below(self, skipped: int) -> Iterator[str]:
        with open_text(self.path) as file:
            yield from islice(file, skipped, None)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        width, separator, line = self._width, self._header.separator, self._header.end + 1
        lines = self._below(self._header.end)
        by_line = enumerate((line_as_row(each, separator, width) or [] for each in lines), 1)
        try:
            for read, record in by_line if self._row_per_line else records(lines, separator):
                if len(record) > width and "".join(record[width:]).strip():
                    raise DataError(
                        f"line {line} of {self.path} has {len(record)} cells, but the header has {width};"
                        f" put quotes around a cell that holds {separator!r}"
                    )
                if any(map(str.strip, record)):
                    if self._row_names and len(record) < width:
                        raise DataError(f"line {line} of {self.path} lacks a cell, or the row name that others have")
                    yield line, self._unmarked(record) + [""] * (width - len(record))
                line = self._header.end + read + 1
        except csv.Error as error:
            raise DataError(f"line {line} of {self.path} can't be read ({error}); check its quotes") from error

    def _unmarked(self, cells: list[str]) -> list[str]:
        return [from_cell(cell, self._header.separator) for cell in cells] if self._has_marks else cells


def _find_header(lines: Sequence[str], options: DataOptions) -> _Header:
    """Returns the line and separator that show the most of the expected columns.

    Sniffers don't know those names, and so take a title for the header, or commas in a text for separators.
    """

    def rank(header: _Header) -> tuple[bool, bool, int, int]:
        named, cells = header_score(header.cells, options)
        # Spaces come last, since they would make a header of a title such as "Pets by label and expert".
        return named > 0, header.separator != " ", named, cells

    starts = range(min(len(lines), LINES_SEARCHED))
    return max((_record_at(lines, start, separator) for start in starts for separator in ",;\t| "), key=rank)


def _record_at(lines: Sequence[str], start: int, separator: str) -> _Header:
    """It runs on to the next lines only if its quotes close properly there."""
    with suppress(csv.Error):
        count, cells = next(records(lines[start:], separator))
        return _Header(cells, separator, start, start + count)
    cells = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
    return _Header(cells, separator, start, start + 1)


def _has_row_names(lines: Sequence[str], header: _Header) -> bool:
    """R's write.table starts each row with its name, and gives that column no cell in the header."""
    below = lines[header.end :]
    rows = [row for row in csv.reader(below, delimiter=header.separator, skipinitialspace=True) if row]
    # The last may have been cut short inside its quotes.
    rows = rows[:-1] if len(lines) == 2 * LINES_SEARCHED else rows
    if not any(row[-1].strip() for row in rows) or any(len(row) != len(header.cells) + 1 for row in rows):
        return False
    # A separator inside a cell also makes one cell more, so it takes R's quotes, or tabs, to be sure.
    as_r_writes = header.separator == "\t" or (lines[header.start].startswith('"') and below[0].startswith('"'))
    numbered = header.separator == " " and [row[0] for row in rows] == [str(n + 1) for n in range(len(rows))]
    return (as_r_writes or numbered) and len({row[0] for row in rows}) == len(rows)
