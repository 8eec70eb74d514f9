"""One named feature of a row: a number, a category, a date or a text, and how its values are read."""

import math
import operator
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from model_store.errors import InputError
from model_store.inputs.dates import NO_DATE, Dates, iso_date, read_date
from model_store.inputs.text import checked_text
from model_store.spelling import GAPS, LONGEST_NAME, DecimalMark, fold, read_number, tidy

UNSEEN = -1.0
FLOAT32_MAX = float(np.finfo(np.float32).max)


class Feature(BaseModel):
    """A number, unless it has `categories`, `dates` or `is_text`. The other fields say how its table spelt values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    categories: tuple[str, ...] | None = None
    # Other spellings of categories, folded, such as ("2116", "02116"). "" stands for null.
    aliases: tuple[tuple[str, str], ...] = ()
    decimal: DecimalMark | None = None  # None where the table didn't show one.
    unit: str = ""  # What may follow a number.
    gaps: tuple[str, ...] = ()  # This column's own words for a gap, in lower case.
    # Each is saved only where it is set, since digests of data and of preprocessing cover these fields.
    is_text: bool = Field(False, exclude_if=operator.not_)
    dates: Dates | None = Field(None, exclude_if=operator.not_)

    @property
    def is_numeric(self) -> bool:
        return self.categories is None and self.dates is None and not self.is_text

    @property
    def fields(self) -> tuple["Feature", ...]:
        """The numeric and categorical features that this one is encoded as: several for a date, and none for a text."""
        if self.dates:
            return tuple(Feature(name=f"{self.name} ({name})", categories=each) for name, each in self.dates.parts)
        return () if self.is_text else (self,)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {fold(category): index for index, category in enumerate(self.categories or ())}

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return dict(self.aliases)

    @cached_property
    def _as_spelt(self) -> dict[str, float]:
        return {category: self._encode(category) for category in self.categories or ()}

    def read(self, value: object) -> str | float | None:
        """Returns what a cell or a request's value stands for: a number, a category, a text, an ISO date, or None."""
        if self.is_text:
            return self.text(value) or None
        if self.dates:
            return None if (moment := self.moment(value)) is None else iso_date(moment)
        if isinstance(value, str):
            value = value.strip() or None
        elif value is not None and not isinstance(value, int | float):
            raise InputError(f"feature {self.name!r} must be a number, text or null")
        if self.categories is not None:
            return self._aliases.get("" if value is None else fold(str(value)), value) if self.aliases else value
        return self._number(value) if isinstance(value, str) else value

    def bare(self, text: str) -> str | None:
        """Returns a numeric feature's text without its unit, or None for a gap."""
        if len(text) <= LONGEST_NAME and ((key := text.casefold()) in GAPS or key in self.gaps):
            return None
        return text.removesuffix(self.unit).rstrip()

    def text(self, value: object) -> str:
        """Returns a text feature's value, or "" for a gap. A spreadsheet makes a number of a text of digits."""
        if value is not None and not isinstance(value, str | int | float):
            raise InputError(f"feature {self.name!r} must be text or null")
        text = "" if value is None else value.strip() if isinstance(value, str) else tidy(str(value))
        return text and checked_text(text, f"feature {self.name!r}")

    def moment(self, value: object) -> datetime | None:
        """Returns a date feature's value, or None for a gap."""
        assert self.dates
        if value is None:
            return None
        if isinstance(value, str):
            if moment := read_date(text := value.strip(), self.dates.order):
                return moment
            if not text or self.bare(text) is None or text.lower() in NO_DATE:
                return None
        written = f", or with the {self.dates.order} as in its table" if self.dates.order else ""
        raise InputError(
            f'feature {self.name!r} must be null or a real date, written as "2026-03-24" or "2026-03-24T15:30:00Z"'
            + written
        )

    def numbers(self, value: object) -> list[float]:
        """Returns a value for each of the `fields`."""
        if self.dates:
            moment = self.moment(value)
            return [math.nan] * len(self.dates.parts) if moment is None else self.dates.numbers(moment)
        return [] if self.is_text else [self.encode(value)]

    def encode(self, value: object) -> float:
        """Returns a number as it is, a category as its index or UNSEEN, and a gap as NaN. It takes no other feature."""
        # These two are most values in most requests, for which `read` has nothing to do.
        if type(value) is str:
            if (index := self._as_spelt.get(value)) is not None:
                return index
        elif (type(value) is float or type(value) is int) and self.categories is None and abs(value) <= FLOAT32_MAX:
            return float(value)
        return self._encode(value)

    def encode_column(self, values: Sequence[Any]) -> "array[float]":
        """Returns what `encode` gives for each value, except that a number too large for float32 may pass."""
        try:
            return array("d", values if self.categories is None else list(map(self._as_spelt.__getitem__, values)))
        except (TypeError, KeyError, OverflowError):
            return array("d", list(map(self.encode, values)))

    def _encode(self, value: object) -> float:
        if (meant := self.read(value)) is None:
            return math.nan
        if isinstance(meant, str) or self.categories is not None:
            return self._indices.get(fold(str(meant)), UNSEEN)
        if not abs(meant) <= FLOAT32_MAX:
            raise InputError(f"feature {self.name!r} must be finite in float32; send null for a missing value")
        return float(meant)

    def _number(self, cell: str) -> float | None:
        if len(cell) > LONGEST_NAME:
            raise InputError(f"feature {self.name!r} must be a number or null, not {len(cell):,} characters")
        if (text := self.bare(cell)) is None:
            return None
        # Beside decimal commas, taking "3.5" too would let a client go on to send "3.125" and be read as 3125.
        if self.decimal != "comma":
            with suppress(ValueError):
                return float(text)
        if self.decimal and (number := read_number(text, self.decimal)) is not None:
            return number
        hint = f"; as text, write a plain number with a decimal {self.decimal}" if self.decimal else ""
        raise InputError(f"feature {self.name!r} must be a number or null{hint}")
