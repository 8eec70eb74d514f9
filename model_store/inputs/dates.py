"""Dates: reading the ways in which people write them, and the few numbers that a model is given for one."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone
from functools import cached_property
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict

DateOrder = Literal["day first", "month first"]
DATE_ORDERS: tuple[DateOrder, ...] = ("day first", "month first")

# What pandas and MySQL write where there is no date.
NO_DATE = frozenset({"nat", "0000-00-00", "0000-00-00 00:00:00"})

_LONGEST_DATE = 64
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAYS_IN_YEAR = 365
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MONTH_NUMBERS = {name[:letters].lower(): n for n, name in enumerate(_MONTHS, 1) for letters in (3, 4, len(name))}
# So 49 is 2049 and 50 is 1950.
_LAST_SHORT_YEAR = 49

# The commonest form, and the one that `iso_date` writes. Python reads it several times quicker than the patterns below.
_ISO_IN_UTC = re.compile(r"\d{4}-\d\d-\d\d(?:[T ](?:[01]\d|2[0-3]):\d\d:\d\d)?", re.ASCII)
_TIME = re.compile(
    r"(?:t|,? (?:at )?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?(?: ?(?P<half>[ap])\.?m\.?)?"
    r"(?: ?(?:z|utc|gmt)| [a-z]{1,3}[sde]t\b)?(?: ?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?)?",
    re.ASCII,
)
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}\.?,? ")
_DAY, _NAME, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<month>[a-z]{3,9})\.?", r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form, re.ASCII)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/]|\. ?)(?P<month>\d\d?|[a-z]{3})(?P=mark)(?P<day>\d\d?)\.?",
        rf"(?P<one>\d\d?)/(?P<other>\d\d?)/{_YEAR}",
        r"(?P<one>\d\d?)(?P<mark>-|\. ?)(?P<other>\d\d?)(?P=mark)(?P<year>\d{4})",
        # With single digits, it would more likely be a version, such as 1.2.10.
        r"(?P<one>\d\d)(?P<mark>[-.])(?P<other>\d\d)(?P=mark)(?P<year>\d\d)",
        rf"{_DAY}(?:[-/ ]|\. | of )?{_NAME}(?:[-/ ]|, )?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}(?:[-/ ]|, ?){_YEAR}",
        r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
        r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
        rf"{_NAME}[- ](?P<year>\d{{4}})",
    )
]


def read_date(text: str, order: DateOrder | None) -> datetime | None:
    """Returns the moment that a text names, or None. It takes an `order` to read one such as 03/04/2026.

    A time with no zone is taken for UTC. So is one whose zone is only named, since IST or CST may be any of several.
    """
    if len(text) > _LONGEST_DATE:
        return None
    if _ISO_IN_UTC.fullmatch(text):
        try:
            return datetime.fromisoformat(f"{text}{'Z' if ':' in text else 'T00Z'}")
        except ValueError:
            return None
    text = " ".join(text.lower().split())
    if weekday := _WEEKDAY.match(text):
        text = text[weekday.end() :]
    if time := _TIME.search(text):
        text = text[: time.start()] + text[time.end() :]
    if (match := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)) is None:
        return None
    parts = match.groupdict()
    if "one" in parts:
        if order is None:
            return None
        parts["day"], parts["month"] = (parts["one"], parts["other"])[:: 1 if order == "day first" else -1]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year += 2000 if year <= _LAST_SHORT_YEAR else 1900
    try:
        month = _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
        day = datetime(year, month, int(parts.get("day", 1)), tzinfo=UTC)
        return _at(day, time) if time else day
    except ValueError:
        return None


def _at(day: datetime, time: re.Match[str]) -> datetime:
    hour, minute, second, hours, minutes = (int(time[n] or 0) for n in ("hour", "minute", "second", "hours", "minutes"))
    if time["half"] and hour <= 12:
        hour = hour % 12 + 12 * (time["half"] == "p")
    ahead = timedelta(hours=hours, minutes=minutes) * (-1 if time["sign"] == "-" else 1)
    return day.replace(hour=hour, minute=minute, second=second, tzinfo=timezone(ahead))


def iso_date(moment: datetime) -> str:
    """Returns the shortest ISO text that `read_date` reads as this moment."""
    return moment.isoformat().removesuffix("+00:00").removesuffix("T00:00:00")


def day_number(moment: datetime) -> int:
    """Returns the days from 1970 to the date as it was written, whatever its zone."""
    return moment.toordinal() - _EPOCH.toordinal()


class DatePart(NamedTuple):
    name: str
    categories: tuple[str, ...] | None = None


class Dates(BaseModel):
    """What a column of dates showed, which settles the numbers that each of its dates becomes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    # The column's earliest and latest, as `day_number` gives them.
    first_day: int
    last_day: int
    has_times: bool = False
    order: DateOrder | None = None  # None where no cell needed one.

    @cached_property
    def parts(self) -> tuple[DatePart, ...]:
        """The names of the numbers. In under a year, a month would only repeat the trend, and most would be unseen."""
        return (
            DatePart("trend"),
            DatePart("weekday", _WEEKDAYS),
            DatePart("day"),
            *[DatePart("month", _MONTHS)] * self._has_months,
            *[DatePart("hour")] * self.has_times,
        )

    @property
    def _has_months(self) -> bool:
        return self.last_day - self.first_day >= _DAYS_IN_YEAR - 1

    def days(self, moment: datetime) -> float:
        """Returns the days since 1970: to the instant in a column with times, and else to the date as written."""
        return (moment - _EPOCH) / timedelta(days=1) if self.has_times else day_number(moment)

    def numbers(self, moment: datetime) -> list[float]:
        """Returns a value for each of the `parts`. The trend stops at the column's ends, so it never runs wild."""
        trend = min(max(self.days(moment), self.first_day), self.last_day + self.has_times) - self.first_day
        # In the first and last years, another zone's date may be one that Python has no room for.
        if self.has_times and datetime.min.year < moment.year < datetime.max.year:
            moment = moment.astimezone(UTC)
        month, hour = [moment.month - 1] * self._has_months, [moment.hour + moment.minute / 60] * self.has_times
        return [trend, moment.weekday(), moment.day, *month, *hour]

    def spanning(self, others: Iterable["Dates"]) -> "Dates":
        """Returns a copy whose span takes in those of the others."""
        days = [day for each in (self, *others) for day in (each.first_day, each.last_day)]
        return Dates(first_day=min(days), last_day=max(days), has_times=self.has_times, order=self.order)
