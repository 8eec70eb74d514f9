"""Whether a column holds dates, and what one pass shows of them: their span, and the order of day and month."""

import re
from collections.abc import Iterable, Set
from datetime import datetime, time

from model_store.inputs import Feature
from model_store.inputs.dates import DATE_ORDERS, NO_DATE, DateOrder, Dates, day_number, read_date
from model_store.spelling import GAPS
from training.data.dataset import DataError
from training.data.tables.column_survey import MOST_OWN_MARKERS, ColumnSurvey
from training.data.tables.table import Table

_CELLS_TRIED = 300
_NEARLY_ALL, _SOME = 0.8, 0.2
# A day, a month in some other language, and a year.
_FOREIGN_DATE = re.compile(r"\d\d?\.? (?:de )?[^\W\d]{3,10}\.? (?:de )?(?:19|20)\d\d\b.*")
_ADVICE = "write its dates as 2026-03-24, with the year first"


class DateSurvey(ColumnSurvey):
    """The survey of a column whose `feature` takes dates. It reads each both ways, until the order is known."""

    feature: Feature

    def __init__(self, column: str, feature: Feature) -> None:
        super().__init__(column, feature)
        self._spans: dict[DateOrder, tuple[int, int]] = {}
        self._has_times = self._needs_order = False

    def add(self, row: int, cell: str | float | None, times: int = 1) -> None:
        if cell is None or self.feature.bare(text := str(cell)) is None or text.lower() in NO_DATE:
            self.empty += times
            return
        self.words += times
        readings = _readings(text)
        self._needs_order = self._needs_order or read_date(text, None) is None
        for order, moment in readings.items():
            day = day_number(moment)
            first, last = self._spans.get(order, (day, day))
            self._spans[order] = (min(first, day), max(last, day))
            self._has_times |= moment.time() != time()
        if len(readings) < len(DATE_ORDERS):
            self.first.setdefault(next(iter(readings), "no date"), (row, text))
        elif len(set(readings.values())) > 1 and "." not in text[:3]:  # Nobody puts the month first with points.
            self.first.setdefault("either order", (row, text))

    @property
    def numeric(self) -> bool:
        return False

    @property
    def orders(self) -> set[DateOrder]:
        """The orders that some cell can only be read in."""
        return {order for order in DATE_ORDERS if order in self.first}

    def check(self, table: Table) -> None:
        if "no date" in self.first:
            raise DataError(
                f"{self.where(table, 'no date')}, which holds dates; correct or empty that cell, or name the column"
                " after --categorical in a new fit"
            )
        if len(self.orders) > 1:
            day, month = (self.where(table, order) for order in DATE_ORDERS)
            raise DataError(f"{day}, with the day first, but {month}, with the month first; {_ADVICE}")

    def order(self, table: Table, in_table: Set[DateOrder]) -> DateOrder | None:
        """Returns the order that the cells show, else the one that other columns agree on, else the feature's."""
        assert self.feature.dates
        if len(shown := self.orders or in_table) == 1 and self._needs_order:
            return next(iter(shown))
        if self.feature.dates.order or "either order" not in self.first:
            return self.feature.dates.order or ("day first" if self._needs_order else None)
        raise DataError(
            f"{self.where(table, 'either order')}, where either the day or the month may come first. No day in the"
            f" column is over 12, so nothing shows which; {_ADVICE}"
        )

    def dates(self, table: Table, in_table: Set[DateOrder]) -> Dates:
        assert self.feature.dates
        order = self.order(table, in_table)
        if (span := self._spans.get(order or DATE_ORDERS[0])) is None:
            return self.feature.dates.model_copy(update={"order": order})
        return Dates(first_day=span[0], last_day=span[1], has_times=self._has_times, order=order)


def shown_orders(surveys: Iterable[ColumnSurvey]) -> set[DateOrder]:
    return {order for survey in surveys if isinstance(survey, DateSurvey) for order in survey.orders}


class HiddenDates:
    """A second look at a column of words, which may be dates, with a few markers such as "never" for a gap."""

    def __init__(self, survey: ColumnSurvey) -> None:
        self._survey = survey
        cells = [cell for cell in survey.counts if cell.casefold() not in GAPS and cell.lower() not in NO_DATE]
        markers = {cell.casefold() for cell in cells if not any(map(str.isdigit, cell[:100]))}
        self._markers = tuple(sorted(markers)) if len(markers) <= MOST_OWN_MARKERS else ()
        tried = [cell for cell in cells if cell.casefold() not in self._markers][:_CELLS_TRIED]
        self.others = [cell for cell in tried if not _readings(cell)]
        self._share = 1 - len(self.others) / len(tried) if tried else 0
        foreign = sum(bool(_FOREIGN_DATE.fullmatch(cell[:100])) for cell in self.others)
        self._foreign_share = foreign / len(tried) if tried else 0

    def as_dates(self) -> Feature | None:
        """Returns a feature that reads the column as dates, if that is what it holds. Its span is still to be found."""
        if self._share < _NEARLY_ALL:
            return None
        return Feature(name=self._survey.column.strip(), gaps=self._markers, dates=Dates(first_day=0, last_day=0))

    def doubtful(self) -> bool:
        return self._share > _SOME

    def check_readable(self, table: Table) -> None:
        """Refuses a column of dates whose months are in another language, which would be read as categories."""
        if self._share + self._foreign_share >= _NEARLY_ALL:
            raise DataError(
                f"the column {self._survey.column!r} of {table.path} has dates such as {self.others[0][:60]!r}, and"
                f" only English months can be read; {_ADVICE}, or name the column after --categorical or --ignore"
            )


def _readings(text: str) -> dict[DateOrder, datetime]:
    if moment := read_date(text, None):
        return dict.fromkeys(DATE_ORDERS, moment)
    return {order: moment for order in DATE_ORDERS if (moment := read_date(text, order))}
