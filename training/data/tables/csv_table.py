"""A CSV file as people save it: any usual separator, lines above the header, empty rows, and stray quotes.

A quoted cell of several lines and the rows between two stray quotes are both valid CSV, so their content decides.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from model_store.table_format import LABEL_SOURCE, from_cell, role
from training.data.dataset import DataError
from training.data.tables.table import LINES_SEARCHED, RecordTable, header_score, open_text
from training.options.data import DataOptions

# Without any limit, a quote that is never closed would bring the rest of the file into memory.
csv.field_size_limit(1 << 24)
# By these, the output of `deferral score` is known.
_SCORED = {"model_label", "expert_accuracy", "expected_cost"}

_ROWS_SAMPLED = 200
# No text has a row's number of separators on this many lines running.
_LONG_RUN = 10
_ENCLOSED = re.compile(r'^"([^"]*)"$')
_DIGIT = re.compile(r"\d")


def exported_rows(path: Path) -> Iterator[list[str]]:
    """Yields the header and the rows of a file that Deferral has just written, so that nothing need be guessed."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from csv.reader(file)


def exported_column(path: Path, name: str) -> list[str]:
    rows = exported_rows(path)
    column = next(rows).index(name)
    return [row[column] for row in rows]


class _CsvHeader(NamedTuple):
    cells: list[str]
    separator: str
    start: int
    end: int  # The number of lines above the first row.


class CsvTable(RecordTable):
    def __init__(self, path: Path, options: DataOptions) -> None:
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
            spans, broken = _multiline_records(self._below(start), separator), False
        except csv.Error:
            spans, broken = _MultilineRecords({}, {}), True
        stray, lines = spans.first_stray(), self._below(self._header.end)
        needs_choice = broken or bool(spans.like_rows or spans.like_texts)
        lines_are_rows = needs_choice and all(_line_as_row(each, separator, self._width) is not None for each in lines)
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
        by_line = enumerate((_line_as_row(each, separator, width) or [] for each in lines), 1)
        try:
            for read, record in by_line if self._row_per_line else _csv_records(lines, separator):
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


def _find_header(lines: Sequence[str], options: DataOptions) -> _CsvHeader:
    """Returns the line and separator that show the most of the expected columns.

    Sniffers don't know those names, and so take a title for the header, or commas in a text for separators.
    """

    def rank(header: _CsvHeader) -> tuple[bool, bool, int, int]:
        named, cells = header_score(header.cells, options)
        # Spaces come last, since they would make a header of a title such as "Pets by label and expert".
        return named > 0, header.separator != " ", named, cells

    starts = range(min(len(lines), LINES_SEARCHED))
    return max((_record_at(lines, start, separator) for start in starts for separator in ",;\t| "), key=rank)


def _record_at(lines: Sequence[str], start: int, separator: str) -> _CsvHeader:
    """Returns the record at a line. It runs on to the next lines only if its quotes close properly there."""
    with suppress(csv.Error):
        count, cells = next(_csv_records(lines[start:], separator))
        return _CsvHeader(cells, separator, start, start + count)
    cells = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
    return _CsvHeader(cells, separator, start, start + 1)


def _has_row_names(lines: Sequence[str], header: _CsvHeader) -> bool:
    """Returns whether each row starts with a name that has no cell in the header, as R's write.table gives."""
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


def _csv_records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each record with the number of lines read so far."""
    # Strict, or a quote that is never closed would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    return ((reader.line_num, record) for record in reader)


def _line_as_row(line: str, separator: str, width: int) -> list[str] | None:
    """Returns a line's `width` cells, with its quotes as plain characters if it takes that, or else None."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting))
            if (len(cells) >= width and not "".join(cells[width:]).strip()) or not "".join(cells).strip():
                return [_ENCLOSED.sub(r"\1", cell) for cell in cells] if quoting == csv.QUOTE_NONE else cells
    return None


class _MultilineRecords(NamedTuple):
    """The records of several lines, each as the number of lines above it and its own number of lines."""

    like_rows: dict[int, int]
    like_texts: dict[int, int]

    def first_stray(self) -> int | None:
        """Returns where stray quotes begin, if any. Among many texts, a short one may look like rows by chance."""
        if sum(self.like_rows.values()) > sum(self.like_texts.values()):
            return next(iter(self.like_rows))
        return next((above for above, lines in self.like_rows.items() if lines >= _LONG_RUN), None)


def _multiline_records(lines: Iterable[str], separator: str) -> _MultilineRecords:
    """Sorts the records of several lines. It raises csv.Error if the lines are no valid CSV."""
    found = _csv_records(lines, separator)
    sample = list(islice(found, _ROWS_SAMPLED))
    first = [record for _, record in sample]
    widths = set(map(len, first))
    spans, above, before = _MultilineRecords({}, {}), 0, list[str]()
    for end, record in chain(sample, found):
        if end > above + 1:
            # In a sorted table, only the neighbours have this row's label.
            like_rows = _holds_rows(record, separator, widths, chain(first, [before, record]))
            (spans.like_rows if like_rows else spans.like_texts)[above] = end - above
        above, before = end, record
    return spans


def _holds_rows(record: Sequence[str], separator: str, widths: set[int], usual: Iterable[Sequence[str]]) -> bool:
    """Returns whether most of a record's lines are as wide as a row, and hold values that the `usual` rows do."""
    full, count = [], 0
    for column, cell in enumerate(record):
        if len(lines := [line.split(separator) for line in re.split(r"[\r\n]+", cell)]) > 1:
            lines[0][:0] = [""] * column
            lines[-1] += [""] * (len(record) - column - 1)
            full += [[*line[:column], "", *line[column + 1 :]] for line in lines if len(line) in widths - {1}]
            count += len(lines)
    if 2 * len(full) <= count:
        return False
    seen = Counter(chain.from_iterable(map(_shapes, usual)))
    alike = sum(not seen.keys().isdisjoint(_shapes(line)) for line in full)
    # Where few values repeat, as with names, a new one shows nothing, and the separators must do.
    repeats = 5 * sum(times - 1 for times in seen.values()) > len(seen)
    return 2 * alike >= count or len(full) == count >= (_LONG_RUN if repeats and not alike else 3)


def _shapes(cells: Sequence[str]) -> set[tuple[int, str]]:
    """Returns each column with its value, where one number is as good as another of its length."""
    return {(column, _DIGIT.sub("0", cell.strip()[:100])) for column, cell in enumerate(cells) if cell.strip()}
