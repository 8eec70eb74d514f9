"""Rows: named features, each of which becomes one float32."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import ClassVar, Literal, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from model_store.errors import InputError
from model_store.inputs.kind import Body, FeatureTolerance, InputKind, RawInput, SaveFile, Spec, Tensor
from model_store.spelling import GAPS, LONGEST_NAME, DecimalMark, fold, point_may_be_thousands, read_number
from model_store.table_format import from_column, to_column

Row = Mapping[str, object]
_Node = TypeVar("_Node")

UNSEEN = -1.0
OTHER_INPUTS = "from a version that took other inputs than the newest case's"
FLOAT32_MAX = float(np.finfo(np.float32).max)
_NAMES_SHOWN = 5
# Past this many unknown names, finding each would only hold up other requests.
_SURPLUS_EXPLAINED = 1000
_USUAL_NAME = 64
# Python's own reader refuses a whole file for one cell of this length.
_LONGEST_EXPORTED = 131_072


class Feature(BaseModel):
    """Numeric, or categorical when it has `categories`. The other fields say how its table spelt the values."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    categories: tuple[str, ...] | None = None
    # Other spellings of categories, folded, such as ("2116", "02116"). "" stands for null.
    aliases: tuple[tuple[str, str], ...] = ()
    decimal: DecimalMark | None = None  # None where the table didn't show one.
    unit: str = ""  # What may follow a number.
    gaps: tuple[str, ...] = ()  # This column's own words for a gap, in lower case.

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
        """Returns what a cell or a request's value stands for: a number, a category's name, or None for a gap."""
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

    def encode(self, value: object) -> float:
        """Returns a number as it is, a category as its index or UNSEEN, and a gap as NaN."""
        # These two are most values in most requests, for which `read` has nothing to do.
        if type(value) is str:
            if (index := self._as_spelt.get(value)) is not None:
                return index
        elif (type(value) is float or type(value) is int) and self.categories is None and abs(value) <= FLOAT32_MAX:
            return float(value)
        return self._encode(value)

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


def has_usual_names(raw: Row, features: Sequence[Feature]) -> bool:
    """Returns whether a row's names are few and short. Folding many long ones would hold up an event loop."""
    return len(raw) <= len(features) + _SURPLUS_EXPLAINED and sum(map(len, raw)) <= _USUAL_NAME * (len(features) + 10)


class RowSpec(Spec):
    """How a row becomes float32 [features]. The graph fills in missing values, scales and one-hot codes."""

    dtype: ClassVar[type[np.float32]] = np.float32

    kind: Literal["row"] = "row"
    features: tuple[Feature, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.features),)

    @cached_property
    def _by_key(self) -> dict[str, Feature]:
        return {fold(feature.name): feature for feature in self.features}

    @cached_property
    def _by_name(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self._by_key.values()}

    def encode(self, raw: RawInput) -> NDArray[np.float32]:
        if raw.keys() == self._by_name.keys():
            return np.array([feature.encode(raw[name]) for name, feature in self._by_name.items()], np.float32)
        if len(raw) > len(self.features) + _SURPLUS_EXPLAINED:
            raise InputError(f"the row has {len(raw):,} features, and this model takes {len(self.features):,}")
        values = {fold(name): value for name, value in raw.items()}
        if len(values) < len(raw):
            raise InputError("a feature is given twice, in spellings that differ only in case or spaces")
        if values.keys() != self._by_key.keys():
            values = dict(self.allowing(values, self._tolerance.ask()))
            if values.keys() != self._by_key.keys():
                raise InputError(self._mismatch(values))
        return np.array([feature.encode(values[key]) for key, feature in self._by_key.items()], np.float32)

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        return self.encode(raw) if has_usual_names(raw, self.features) else None

    def allowing(self, raw: Row, tolerance: FeatureTolerance) -> Row:
        """Returns a row without the ignored features, and with a gap for each optional one that was left out."""
        kept = {name: value for name, value in raw.items() if fold(name) not in tolerance.ignored}
        return kept | dict.fromkeys(tolerance.optional - set(map(fold, raw)))

    def has_just(self, raw: Row) -> bool:
        return len(raw) == len(self.features) and set(map(fold, raw)) == self._by_key.keys()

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


class RowKind(InputKind[Row]):
    name = "row"
    expected = 'a row, sent as JSON {"features": {"name": value}}'
    batch_rows = 512

    json_field = "features"
    json_type = dict
    json_shape = '{"name": value}'
    json_schema: ClassVar = {
        "type": "object",
        "additionalProperties": {"type": ["number", "string", "boolean", "null"]},
    }
    json_example: ClassVar = {"amount": 120.5, "country": "PT", "age": None}

    def from_json(self, value: Row) -> Row:
        return value

    def stored(self, raw: Row) -> bytes:
        return orjson.dumps(raw)

    def restored(self, content: bytes) -> Row:
        return dict(orjson.loads(content))

    def fingerprint(self, raw: Row) -> bytes:
        return orjson.dumps(raw, option=orjson.OPT_SORT_KEYS)

    def as_request(self, raw: Row) -> Body:
        return Body(orjson.dumps({self.json_field: raw}), "application/json")

    def for_reviewer(self, raw: Row) -> Body:
        return self.as_request(raw)

    def columns(self, example: Row) -> list[str]:
        return [to_column(name.strip()) for name in example]

    def widened(self, columns: Sequence[str], others: Iterable[Row]) -> list[str]:
        """Adds the features that some rows leave out. Rows with other features altogether add nothing."""
        shapes = {frozenset(map(fold, names)): names for names in dict.fromkeys(map(tuple, others))}
        found = {fold(from_column(each)): each for each in columns}
        for shape in connected(frozenset(found), shapes, lambda one, other: one <= other or other <= one)[1:]:
            for name in shapes[shape]:
                found.setdefault(fold(name), to_column(name.strip()))
        return list(found.values())

    def cells(self, raw: Row, columns: Sequence[str], save: SaveFile) -> list[object]:
        values = {fold(name): value for name, value in raw.items()}
        wanted = [fold(from_column(each)) for each in columns]
        if not values.keys() <= set(wanted):
            raise InputError(OTHER_INPUTS)
        if any(len(str(value)) >= _LONGEST_EXPORTED for value in values.values()):
            raise InputError("with a value too long for a CSV cell")
        return [_marked_as_text(values.get(name)) for name in wanted]


def connected(start: _Node, others: Iterable[_Node], linked: Callable[[_Node, _Node], bool]) -> list[_Node]:
    """Returns `start`, and each of the `others` that a path of links leads to, such as the shapes of a model's rows."""
    found, left = [start], [each for each in dict.fromkeys(others) if each != start]
    for reached in found:
        near = [each for each in left if linked(reached, each)]
        left = [each for each in left if each not in near]
        found += near
    return found


def _marked_as_text(value: object) -> object:
    """Marks a text such as "2.125". In CSV it would pass for the number, which decimal commas read otherwise."""
    return f"'{value}" if isinstance(value, str) and point_may_be_thousands(value.lstrip("'").strip()) else value


def sent_as_text(cell: str) -> str | None:
    """Returns the text of an exported cell that is marked as text, or None for another cell."""
    return cell[1:] if _marked_as_text(cell[1:]) == cell else None
