"""A row of named features → one float32 for each feature."""

import difflib
import math
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from model_store.errors import InputError
from model_store.spelling import fold

Row = Mapping[str, object]

UNSEEN = -1.0
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NAMES_SHOWN = 5
# Past this many unknown names, finding each would only hold up other requests.
_SURPLUS_EXPLAINED = 1000


class Feature(BaseModel):
    """Numeric, or categorical when it has `categories`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    categories: tuple[str, ...] | None = None

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {fold(category): index for index, category in enumerate(self.categories or ())}

    def encode(self, value: object) -> float:
        """A number as it is; a category as its index, or UNSEEN; an empty cell as NaN."""
        if value is None or (isinstance(value, str) and not value.strip()):
            return math.nan
        if not isinstance(value, str | int | float):
            raise InputError(f"feature {self.name!r} must be a number, text or null")
        if self.categories is not None:
            return self._indices.get(fold(str(value)), UNSEEN)
        try:
            number = float(value)
        except (ValueError, OverflowError):
            raise InputError(f"feature {self.name!r} must be a number or null") from None
        if not abs(number) <= _FLOAT32_MAX:
            raise InputError(f"feature {self.name!r} must be finite in float32; send null for a missing value")
        return number


class RowSpec(BaseModel):
    """How a row becomes float32 [features]. Filling gaps, scaling and one-hot coding are in the graph."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    dtype: ClassVar[type[np.float32]] = np.float32

    kind: Literal["row"] = "row"
    features: tuple[Feature, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.features),)

    @cached_property
    def _by_key(self) -> dict[str, Feature]:
        return {fold(feature.name): feature for feature in self.features}

    def encode(self, raw: object) -> NDArray[np.float32]:
        if not isinstance(raw, Mapping):
            raise InputError('this model takes a row, sent as JSON {"features": {"name": value}}')
        if len(raw) > len(self.features) + _SURPLUS_EXPLAINED:
            raise InputError(f"the row has {len(raw):,} features, and this model takes {len(self.features):,}")
        values = {fold(name): value for name, value in raw.items()}
        if len(values) < len(raw):
            raise InputError("a feature is given twice, in spellings that differ only in case or spaces")
        if values.keys() != self._by_key.keys():
            raise InputError(self._mismatch(values))
        return np.array([feature.encode(values[key]) for key, feature in self._by_key.items()], np.float32)

    def _mismatch(self, values: Row) -> str:
        missing = [key for key in self._by_key if key not in values]
        unknown = [key[:60] for key in values if key not in self._by_key]
        problems = []
        for key in unknown[:_NAMES_SHOWN]:
            close = difflib.get_close_matches(key, missing, n=1)
            hint = f" (did you mean {self._by_key[close[0]].name!r}?)" if close else ""
            problems.append(f"unknown feature {key!r}{hint}")
        problems += [f"missing feature {self._by_key[key].name!r}" for key in missing[:_NAMES_SHOWN]]
        if more := len(missing) + len(unknown) - len(problems):
            problems.append(f"and {more} more")
        return "; ".join(problems) + (". Send null for a value that isn't known" if missing else "")
