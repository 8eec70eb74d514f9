"""What one pass over a column shows, in memory that doesn't grow with the rows."""

import math
import re
from collections import Counter
from decimal import Decimal

from model_store.errors import InputError
from model_store.spelling import fold, tidy
from training.data.numbers import has_unit, is_gap, readings

_MOST_COUNTED = 5_000
_MOST_CATEGORIES = 1_000
_FEWEST_FOR_ID = 20
_ID_NAME = re.compile(r"(.*[\W_])?(?i:id|uuid|guid)|.*[a-z]I[dD]|(?i:index|unnamed: \d+)")


def plain_cell(cell: object) -> str | float | None:
    """Text without outer spaces, a number from a typed column, or None for an empty cell."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, list | dict | bytes):
        raise InputError("a feature must be one number or name; name images with --image-column, or --ignore it")
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        return None if math.isnan(cell) else cell if isinstance(cell, int) else float(cell)
    return None if cell is None else str(cell)


class ColumnSurvey:
    def __init__(self, column: str, categorical: bool) -> None:
        self.column, self.categorical = column, categorical
        self.numbers = self.words = self.with_unit = 0
        # The first row and cell of each sort: word, unit, point, comma and ambiguous.
        self.first: dict[str, tuple[int, str]] = {}
        self._counts: Counter[str] = Counter()
        self._last: float | None = None
        self._counts_up = True

    def add(self, row: int, cell: str | float | None) -> None:
        if cell is None:
            return
        if self.categorical:
            self.words += 1
        elif not isinstance(cell, str):
            self._add_number(cell)
            return
        elif self._add_as_number(row, cell):
            # A few are kept, in case words turn out to be the majority.
            if self.numbers > _MOST_CATEGORIES // 10 and self.numbers > 2 * self.words and cell not in self._counts:
                return
        elif not is_gap(cell):
            self.words += 1
            self.first.setdefault("word", (row, cell))
            if has_unit(cell):
                self.with_unit += 1
                self.first.setdefault("unit", (row, cell))
        self._count(str(cell))

    @property
    def numeric(self) -> bool:
        return not self.categorical and self.numbers >= self.words

    def categories(self) -> tuple[str, ...]:
        """The commonest. One that occurs once teaches nothing, and may be someone's name or number."""
        totals: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for cell, count in sorted(self._counts.items(), key=lambda each: (-each[1], each[0])):
            totals[fold(cell)] += count
            spellings.setdefault(fold(cell), tidy(cell))
        return tuple(sorted(spellings[key] for key, count in totals.most_common(_MOST_CATEGORIES) if count > 1))

    def looks_like_id(self) -> bool:
        if _ID_NAME.fullmatch(self.column.strip()):
            return True
        if self.numeric:
            return self.numbers >= _FEWEST_FOR_ID and self._counts_up
        return self.words >= _FEWEST_FOR_ID and len(self._counts) > 0.9 * self._counts.total()

    def _add_as_number(self, row: int, text: str) -> bool:
        point, comma = readings(text)
        value = comma if point is None else point
        if value is None:
            return False
        if point != comma:
            self.first.setdefault("comma" if point is None else "point" if comma is None else "ambiguous", (row, text))
        self._add_number(value)
        return True

    def _add_number(self, value: float) -> None:
        self.numbers += 1
        self._counts_up = self._counts_up and value % 1 == 0 and (self._last is None or value > self._last)
        self._last = value

    def _count(self, cell: str) -> None:
        self._counts[cell] += 1
        if len(self._counts) > 2 * _MOST_COUNTED:
            self._counts = Counter(dict(self._counts.most_common(_MOST_COUNTED)))
