"""Rows: named features, which are numbers, categories, dates and texts."""

import difflib
import operator
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import ClassVar, Literal, Self, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field

from model_store.errors import InputError
from model_store.inputs.feature import FLOAT32_MAX, Feature
from model_store.inputs.kind import Body, FeatureTolerance, InputKind, RawInput, SaveFile, Spec, Tensor
from model_store.inputs.text import TINY_CHARACTERS, TextSpec
from model_store.spelling import fold, point_may_be_thousands
from model_store.table_format import from_column, to_column

Row = Mapping[str, object]
_Node = TypeVar("_Node")

OTHER_INPUTS = "from a version that took other inputs than the newest case's"
_NAMES_SHOWN = 5
# Past this many unknown names, finding each would only hold up other requests.
_SURPLUS_EXPLAINED = 1000
_USUAL_NAME = 64
_ROWS_FOR_COLUMNS = 8
# Python's own reader refuses a whole file for one cell of this length.
_LONGEST_EXPORTED = 131_072
_AS_THEY_ARE = frozenset({float, int, bool, type(None)})


def has_usual_names(raw: Row, features: Sequence[Feature]) -> bool:
    """Returns whether a row's names are few and short. Folding many long ones would hold up an event loop."""
    return len(raw) <= len(features) + _SURPLUS_EXPLAINED and sum(map(len, raw)) <= _USUAL_NAME * (len(features) + 10)


class RowSpec(Spec):
    """How a row becomes float32 [fields]. The graph fills in missing values, scales and one-hot codes.

    With `text`, it becomes int32: what that gives for the row's texts, and then the fields, as `packed` gives them.
    """

    kind: Literal["row"] = "row"
    features: tuple[Feature, ...]
    text: TextSpec | None = Field(None, exclude_if=operator.not_)  # It comes with a network.

    @property
    def dtype(self) -> type[np.generic]:
        return np.int32 if self.text else np.float32

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.text.shape[0] + 2 * len(self.fields),) if self.text else (len(self.fields),)

    @property
    def file_names(self) -> tuple[str, ...]:
        return self.text.file_names if self.text else ()

    @cached_property
    def fields(self) -> tuple[Feature, ...]:
        """A numeric or categorical feature for each column that is encoded."""
        return tuple(field for feature in self.features for field in feature.fields)

    @cached_property
    def has_text(self) -> bool:
        return any(feature.is_text for feature in self.features)

    @cached_property
    def is_plain(self) -> bool:
        """Whether each feature is a number or a category, and so one column of what is encoded."""
        return self.fields == self.features

    @cached_property
    def _by_key(self) -> dict[str, Feature]:
        return {fold(feature.name): feature for feature in self.features}

    @cached_property
    def _by_name(self) -> dict[str, Feature]:
        return {feature.name: feature for feature in self._by_key.values()}

    def with_text(self, text: TextSpec) -> Self:
        return self.model_copy(update={"text": text})

    def files(self) -> dict[str, bytes]:
        return self.text.files() if self.text else {}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        return self.with_text(self.text.with_files(files)) if self.text else self

    def encode(self, raw: RawInput) -> Tensor:
        row = self._named(raw)
        if self.is_plain:
            return np.array([feature.encode(row[name]) for name, feature in self._by_name.items()], np.float32)
        numbers = [number for name, feature in self._by_name.items() for number in feature.numbers(row[name])]
        return self.assembled(self._texts(row), np.array(numbers, np.float32))

    def assembled(self, texts: Sequence[str], fields: NDArray[np.float32]) -> Tensor:
        """Returns the encoded row that has these texts and these fields."""
        return np.concatenate([self.text.encode(self.text.joined(texts)), packed(fields)]) if self.text else fields

    def text_of(self, raw: Row) -> str:
        """Returns the one text that an encoder reads for a row. It is never empty."""
        return (self.text or TextSpec()).joined(self._texts(self._named(raw)))

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        if not has_usual_names(raw, self.features):
            return None
        if self.has_text and sum(len(each) for each in raw.values() if isinstance(each, str)) > TINY_CHARACTERS:
            return None
        return self.encode(raw)

    def encode_tiny(self, raws: Sequence[RawInput]) -> tuple[Tensor, dict[int, Exception | None]]:
        """Encodes by the column if every row is good, and has just the features under their own names."""
        if self.is_plain and len(raws) >= _ROWS_FOR_COLUMNS and set(map(len, raws)) == {len(self._by_name)}:
            numbers = array("d")
            with suppress(KeyError, InputError):
                for name, feature in self._by_name.items():
                    numbers += feature.encode_column(list(map(operator.itemgetter(name), raws)))
                if not (np.abs(table := np.frombuffer(numbers).reshape(-1, len(raws))) > FLOAT32_MAX).any():
                    return table.T.astype(np.float32, order="C"), {}
        return super().encode_tiny(raws)

    def truncated(self, encoded: Tensor) -> bool | None:
        return self.text.truncated(encoded) if self.text else None

    def identity(self, raw: RawInput) -> bytes:
        """Returns bytes that are equal for copies of a row, whatever the tokenizer and the span of the dates."""
        if self.is_plain:
            return super().identity(raw)
        row = self._named(raw)
        return orjson.dumps([_identity(feature, row[name]) for name, feature in self._by_name.items()])

    def blank(self) -> Tensor:
        if self.text is None:
            return super().blank()
        return np.concatenate([self.text.blank(), packed(np.zeros(len(self.fields), np.float32))])

    def noise(self, rows: int, random: np.random.Generator) -> Tensor:
        if self.text is None:
            return super().noise(rows, random)
        fields = RowSpec(features=self.fields).noise(rows, random)
        return np.concatenate([self.text.noise(rows, random), packed(fields)], axis=1)

    def _texts(self, row: Row) -> list[str]:
        return [feature.text(row[name]) for name, feature in self._by_name.items() if feature.is_text]

    def _named(self, raw: Row) -> Row:
        """Returns a row with just the features, under their own names."""
        if raw.keys() == self._by_name.keys():
            return raw
        if len(raw) > len(self.features) + _SURPLUS_EXPLAINED:
            raise InputError(f"the row has {len(raw):,} features, and this model takes {len(self.features):,}")
        values = {fold(name): value for name, value in raw.items()}
        if len(values) < len(raw):
            raise InputError("a feature is given twice, in spellings that differ only in case or spaces")
        if values.keys() != self._by_key.keys():
            values = dict(self.allowing(values, self._tolerance.ask()))
            if values.keys() != self._by_key.keys():
                raise InputError(self._mismatch(values))
        return {feature.name: values[key] for key, feature in self._by_key.items()}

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


def packed(fields: NDArray[np.float32]) -> NDArray[np.int32]:
    """Returns float32 [..., n] as int32 [..., 2n]: the signed significands, and then the exponents, of IEEE 754.

    So fields travel beside a text's tokens with nothing lost, even when all are cast to float32.
    """
    bits = fields.view(np.int32)
    exponents = (bits >> 23) & 0xFF
    significands = (bits & 0x7FFFFF) | (np.minimum(exponents, 1) << 23)
    return np.concatenate([np.where(bits < 0, -significands, significands), exponents], axis=-1)


def _identity(feature: Feature, value: object) -> object:
    if feature.dates:
        return None if (moment := feature.moment(value)) is None else feature.dates.days(moment)
    return feature.text(value) if feature.is_text else float(np.float32(feature.encode(value)))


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
    json_example: ClassVar = {"subject": "Charged twice", "amount": 120.5, "opened": "2026-03-24", "country": None}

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
        values = [None if name is None else raw[name] for name in _names_in_columns(tuple(raw), tuple(columns))]
        return [each if type(each) in _AS_THEY_ARE else _cell(each) for each in values]


def connected(start: _Node, others: Iterable[_Node], linked: Callable[[_Node, _Node], bool]) -> list[_Node]:
    """Returns `start`, and each of the `others` that a path of links leads to, such as the shapes of a model's rows."""
    found, left = [start], [each for each in dict.fromkeys(others) if each != start]
    for reached in found:
        near = [each for each in left if linked(reached, each)]
        left = [each for each in left if each not in near]
        found += near
    return found


@lru_cache(64)  # A table's rows have few shapes.
def _names_in_columns(names: tuple[str, ...], columns: tuple[str, ...]) -> list[str | None]:
    """Returns a row's own name for each column, or None where it has none."""
    by_key, wanted = {fold(name): name for name in names}, [fold(from_column(each)) for each in columns]
    if not by_key.keys() <= set(wanted):
        raise InputError(OTHER_INPUTS)
    return list(map(by_key.get, wanted))


def _cell(value: object) -> object:
    if len(str(value)) >= _LONGEST_EXPORTED:
        raise InputError("with a value too long for a CSV cell")
    return _marked_as_text(value)


def _marked_as_text(value: object) -> object:
    """Marks a text such as "2.125". In CSV it would pass for the number, which decimal commas read otherwise."""
    return f"'{value}" if isinstance(value, str) and point_may_be_thousands(value.lstrip("'").strip()) else value


def sent_as_text(cell: str) -> str | None:
    """Returns the text of an exported cell that is marked as text, or None for another cell."""
    return cell[1:] if _marked_as_text(cell[1:]) == cell else None
