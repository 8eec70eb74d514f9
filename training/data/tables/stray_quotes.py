"""Telling a quoted cell of several lines from rows that lie between two stray quotes. Both are valid CSV."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

_ROWS_SAMPLED = 200
# No text has a row's number of separators on this many lines running.
_LONG_RUN = 10
_ENCLOSED = re.compile(r'^"([^"]*)"$')
_DIGIT = re.compile(r"\d")


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each record with the number of lines read so far."""
    # Strict, or a quote that is never closed would swallow the rest of the file.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    return ((reader.line_num, record) for record in reader)


def line_as_row(line: str, separator: str, width: int) -> list[str] | None:
    """Returns a line's `width` cells, with its quotes as plain characters if it takes that, or else None."""
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting))
            if (len(cells) >= width and not "".join(cells[width:]).strip()) or not "".join(cells).strip():
                return [_ENCLOSED.sub(r"\1", cell) for cell in cells] if quoting == csv.QUOTE_NONE else cells
    return None


class Spans(NamedTuple):
    """The records of several lines, each as the number of lines above it and its own number of lines."""

    like_rows: dict[int, int]
    like_texts: dict[int, int]

    def first_stray(self) -> int | None:
        """Among many texts, a short one may look like rows by chance."""
        if sum(self.like_rows.values()) > sum(self.like_texts.values()):
            return next(iter(self.like_rows))
        return next((above for above, lines in self.like_rows.items() if lines >= _LONG_RUN), None)


def find_spans(lines: Iterable[str], separator: str) -> Spans:
    """Sorts the records of several lines. It raises csv.Error if the lines are no valid CSV."""
    found = records(lines, separator)
    sample = list(islice(found, _ROWS_SAMPLED))
    first = [record for _, record in sample]
    widths = set(map(len, first))
    spans, above, before = Spans({}, {}), 0, list[str]()
    for end, record in chain(sample, found):
        if end > above + 1:
            # In a sorted table, only the neighbours have this row's label.
            like_rows = _holds_rows(record, separator, widths, chain(first, [before, record]))
            (spans.like_rows if like_rows else spans.like_texts)[above] = end - above
        above, before = end, record
    return spans


def _holds_rows(record: Sequence[str], separator: str, widths: set[int], usual: Iterable[Sequence[str]]) -> bool:
    """Whether most of the record's lines are as wide as a row, and hold values that the `usual` rows do."""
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
    """Each column with its value, where one number is as good as another of its length."""
    return {(column, _DIGIT.sub("0", cell.strip()[:100])) for column, cell in enumerate(cells) if cell.strip()}
