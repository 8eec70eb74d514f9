"""What one pass shows of a column, in memory that doesn't grow with the rows: its type, categories and units."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from model_store.errors import InputError
from model_store.inputs import Feature
from model_store.spelling import (
    DECIMAL_MARKS,
    GAPS,
    MISSING,
    USUAL_GAPS,
    DecimalMark,
    fold,
    plain_signs,
    read_number,
    tidy,
)
from training.data.dataset import DataError
from training.data.tables.cell_values import TEXT_TYPES, plain_cell, typed_numbers
from training.data.tables.table import Table

_MOST_COUNTED = 5_000
MOST_CATEGORIES = 1_000
_FEWEST_FOR_ID = 20
_WITH_SIGN = re.compile(r"[-+(]?[$€£¥] ?-?[0-9][0-9., ]*\)?|[-+]?[0-9][0-9., ]*[%$€£¥]|\([0-9][0-9.,]*\)")
_NOT_PLAIN = re.compile(r"[^-+.0-9eE]")
# Lines that are each empty or a plain number.
_ONLY_WHOLE_NUMBERS = re.compile(r"(?:(?:-?[0-9]++)?+(?:\n|\Z))*+")
_ONLY_DECIMALS = re.compile(r"(?:(?:-?[0-9]++(?:\.[0-9]*+)?+(?:[eE][-+]?[0-9]++)?+)?+(?:\n|\Z))*+")
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|guid)|.*[a-z]I[dD]|(?i:index|unnamed: \d+)")

# With fewer distinct values than this, as in "36 months" and "60 months", categories lose little.
_MANY_VALUES = 10
MOST_OWN_MARKERS = 3
_WITH_UNIT = re.compile(r"([-+]?[0-9.,][0-9.,' ]{0,30})((?:[^\W\d_]|[°‰])(?:[^\W\d]|[ /.°]){0,20}|[cmk]?m[23])")
_AMOUNT = re.compile(r"(?:[^\w\s]{1,2}|USD|EUR|GBP|CHF|INR|Rs\.?|R\$|kr\.?)? ?[0-9][0-9.,' ]{0,30}\D{0,20}")

_TRUE_AND_FALSE = (("true", "false"), ("1", "0"), ("yes", "no"), ("t", "f"), ("y", "n"))


class ColumnSurvey:
    """The counts of one column's cells. With a `feature`, its type is settled, and that feature reads the cells."""

    def __init__(self, column: str, feature: Feature | None = None) -> None:
        self.column, self.feature = column, feature
        self.categorical = feature is not None and feature.categories is not None
        self.numbers = self.words = self.with_unit = self.empty = 0
        # The first row and cell of each sort: number, word, unit, point, comma, ambiguous and grouped.
        self.first: dict[str, tuple[int, str]] = {}
        self.counts: Counter[str] = Counter()
        self.unusual_gaps: Counter[str] = Counter()
        self._last: float | None = None
        self._counts_up = True

    def add_all(self, start: int, cells: Sequence[object], describe: Callable[[int], str]) -> None:
        """Counts the cells of the rows from `start` on. `describe` names a row whose cell can't be read."""
        types = set(map(type, cells))
        if self._add_more_numbers(cells, types):
            return
        found: Iterable[tuple[int, object, int]] = ((row, cell, 1) for row, cell in enumerate(cells, start))
        # While words are far ahead, the order of cells makes no difference, so each distinct one is read once.
        if types <= TEXT_TYPES and self.numbers + len(cells) <= 2 * self.words:
            firsts = dict(zip(reversed(cells), reversed(range(start, start + len(cells))), strict=True))
            found = ((firsts[cell], cell, times) for cell, times in Counter(cells).items())
        for row, cell, times in found:
            try:
                self.add(row, plain_cell(cell), times)
            except InputError as error:
                raise DataError(f"{describe(row)}, column {self.column!r}: {error}") from None

    def _add_more_numbers(self, cells: Sequence[Any], types: set[type]) -> bool:
        """Counts cells at once if all are empty or numbers that would show nothing new, and returns whether it did."""
        if self._counts_up or not self._numbers_lead:
            return False
        if types == {str}:
            # Once a decimal point has been seen, nothing asks whether a later one could mark thousands.
            only_numbers = _ONLY_DECIMALS if "point" in self.first else _ONLY_WHOLE_NUMBERS
            if (joined := "\n".join(cells)).count("\n") >= len(cells) or not only_numbers.fullmatch(joined):
                return False
            self.counts.update(filter(self.counts.__contains__, cells))
            empty = cells.count("")
        elif (numbers := typed_numbers(cells, types)) is not None:
            empty = numbers.count(None)
        else:
            return False
        self.empty, self.numbers = self.empty + empty, self.numbers + len(cells) - empty
        return True

    @property
    def _numbers_lead(self) -> bool:
        """Whether new numbers can go uncounted. A few are kept, in case words turn out to be the majority."""
        return self.numbers > MOST_CATEGORIES // 10 and self.numbers > 2 * self.words

    def add(self, row: int, cell: str | float | None, times: int = 1) -> None:
        if self.feature and self.categorical:
            cell = self.feature.read(cell)
        elif self.feature and isinstance(cell, str):
            written, cell = cell, self.feature.bare(cell)
            if cell is None and written.casefold() not in USUAL_GAPS:
                self.unusual_gaps[written] += times
        if cell is None:
            self.empty += times
            return
        if self.categorical:
            self.words += times
        elif self._add_as_number(row, cell, times):
            if self._numbers_lead and cell not in self.counts:
                return
        elif isinstance(cell, str) and cell.casefold() not in USUAL_GAPS:
            self.words += times
            self.first.setdefault("word", (row, cell))
            if _WITH_SIGN.fullmatch(plain_signs(cell)):
                self.with_unit += times
                self.first.setdefault("unit", (row, cell))
        self._count(str(cell), times)

    @property
    def numeric(self) -> bool:
        return not self.categorical and (self.feature is not None or self.numbers >= self.words)

    @property
    def marks(self) -> set[DecimalMark]:
        """The decimal marks that the cells show."""
        return {mark for mark in DECIMAL_MARKS if mark in self.first}

    def where(self, table: Table, sort: str) -> str:
        """Returns the start of a message about the first cell of a sort."""
        row, cell = self.first[sort]
        return f"{table.describe(row)} has {cell[:60]!r} in the column {self.column!r}"

    def decimal_mark(self, table: Table, in_table: set[DecimalMark], usual: DecimalMark | None) -> DecimalMark | None:
        """Returns the mark that the cells show, else the one that the other columns agree on, else the `usual`."""
        if len(shown := self.marks or in_table) == 1:
            return next(iter(shown))
        if usual is None and "ambiguous" in self.first:
            raise DataError(
                f"{self.where(table, 'ambiguous')}, where the mark may be for decimals or for thousands;"
                " pass --decimal point or --decimal comma"
            )
        # Either mark reads such a column alike, but it takes one to read 1 000.
        return usual or ("point" if "grouped" in self.first else None)

    def stand_in_for_null(self) -> str | None:
        """Returns the commonest category such as NA, if the column has no empty cell."""
        marks = (tidy(cell) for cell, _ in self.counts.most_common() if fold(cell) in MISSING)
        return None if self.empty else next(marks, None)

    def categories(self) -> tuple[str, ...]:
        """Returns the commonest categories. One that occurs once teaches nothing, and may be someone's name."""
        totals: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for cell, count in sorted(self.counts.items(), key=lambda each: (-each[1], each[0])):
            totals[fold(cell)] += count
            spellings.setdefault(fold(cell), tidy(cell))
        return tuple(sorted(spellings[key] for key, count in totals.most_common(MOST_CATEGORIES) if count > 1))

    def looks_like_id(self) -> bool:
        if _ID_NAME.fullmatch(self.column.strip()):
            return True
        if self.numeric:
            return self.numbers >= _FEWEST_FOR_ID and self._counts_up
        return self.words >= _FEWEST_FOR_ID and len(self.counts) > 0.9 * self.counts.total()

    def _add_as_number(self, row: int, cell: str | float, times: int) -> bool:
        point, comma = (
            (read_number(cell, "point"), read_number(cell, "comma")) if isinstance(cell, str) else (cell, cell)
        )
        value = comma if point is None else point
        if value is None:
            return False
        if point != comma:
            sort = "comma" if point is None else "point" if comma is None else "ambiguous"
            self.first.setdefault(sort, (row, str(cell)))
        elif isinstance(cell, str) and not cell.isdigit() and _NOT_PLAIN.search(cell):
            self.first.setdefault("grouped", (row, cell))
        if not self.numbers:
            self.first["number"] = (row, str(cell))
        self.numbers += times
        rises = times == 1 and (self._last is None or value > self._last)
        self._counts_up = self._counts_up and value % 1 == 0 and rises
        self._last = value
        return True

    def _count(self, cell: str, times: int) -> None:
        self.counts[cell] += times
        if len(self.counts) > 2 * _MOST_COUNTED:
            self.counts = Counter(dict(self.counts.most_common(_MOST_COUNTED)))


class HiddenNumbers:
    """A second look at a column of words, which may be numbers with a unit or with markers for a gap."""

    def __init__(self, survey: ColumnSurvey) -> None:
        self._survey = survey
        cells = [cell for cell in survey.counts if cell.casefold() not in GAPS]
        self._words = [cell for cell in cells if not _is_number(cell)]
        self._values = len(cells) - len(self._words)

    def unit(self) -> str | None:
        """Returns what follows the number in every one of the words, if they are many."""
        units = set(map(_unit, self._words))
        return units.pop() if len(units) == 1 and self._values + len(self._words) >= _MANY_VALUES else None

    def as_numeric(self) -> Feature | None:
        """Returns the feature that reads the column as numbers, if that is what it holds."""
        survey, name = self._survey, self._survey.column.strip()
        if unit := self.unit():
            return Feature(name=name, unit=unit)
        if survey.numbers and (survey.numeric or not self._words):
            return Feature(name=name)
        markers = sorted({word.casefold() for word in self._words})
        if self._values >= _MANY_VALUES and len(markers) <= MOST_OWN_MARKERS:
            return Feature(name=name, gaps=tuple(markers))
        return None

    def doubtful(self) -> bool:
        """Returns whether many values are numbers or amounts, which as categories have no order."""
        if self._survey.numbers >= sum(self._survey.counts[word] for word in self._words) > 0:
            return True
        return self._values + sum(bool(_AMOUNT.fullmatch(plain_signs(word))) for word in self._words) >= _MANY_VALUES


def _is_number(text: str) -> bool:
    return read_number(text, "point") is not None or read_number(text, "comma") is not None


def _unit(text: str) -> str | None:
    match = _WITH_UNIT.fullmatch(plain_signs(text))
    return match[2] if match and _is_number(match[1].strip()) else None


class TextSurvey(ColumnSurvey):
    """The survey of a column whose `feature` takes free text. It only checks and counts the cells."""

    feature: Feature

    def add(self, row: int, cell: str | float | None, times: int = 1) -> None:
        self.words += times * bool(self.feature.text(cell))

    @property
    def numeric(self) -> bool:
        return False


def aliases(categories: Sequence[str], mark: DecimalMark, null: str | None = None) -> tuple[tuple[str, str], ...]:
    """Returns other ways in which a request may spell the categories, since JSON has types that a cell lacks.

    A spelling that is itself a category, or that could stand for two, is no alias.
    """
    by_key = {fold(category): category for category in categories}
    meanings: defaultdict[str, set[str]] = defaultdict(set)
    for spelling, key in (*_numbers(list(by_key), mark), *_booleans(set(by_key) - MISSING)):
        meanings[spelling].add(by_key[key])
    if null is not None and fold(null) in by_key:
        meanings[""].add(by_key[fold(null)])
    return tuple(
        (each, meant.pop()) for each, meant in sorted(meanings.items()) if len(meant) == 1 and each not in by_key
    )


def _numbers(keys: Sequence[str], mark: DecimalMark) -> Iterator[tuple[str, str]]:
    for key in keys:
        if key.isascii() and key.isdigit():
            yield key.lstrip("0") or "0", key  # A long code would lose digits as a float.
        elif (number := read_number(key, mark)) is not None:
            yield fold(str(number)), key


def _booleans(keys: set[str]) -> Iterator[tuple[str, str]]:
    for pair in _TRUE_AND_FALSE:
        # A lone F or N is more likely a sex or a direction.
        if keys == set(pair) or (keys < set(pair) and len(pair[0]) > 1):
            for sent in _TRUE_AND_FALSE[:2]:
                yield from ((spelling, key) for spelling, key in zip(sent, pair, strict=True) if key in keys)
