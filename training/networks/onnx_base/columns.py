"""The feed of rows to a classifier, which may have an input for each column, each of its own type."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from model_store.errors import DeferralError
from model_store.inputs import Feature, InputSpec, RawInput, RowSpec
from model_store.spelling import fold, quoted, tidy
from training.data.tables.column_survey import aliases
from training.networks.onnx_base.categories import allow_unseen, vocabularies
from training.networks.onnx_base.file import FLOATS, GraphInput, OnnxFile, Tensors
from training.networks.onnx_graphs import GraphBuilder

_TRUTHS = {"False": False, "True": True}
UNSEEN_WORD = "<unseen>"
_GENERATED = 256


class ColumnFeed:
    """The `Feed` for rows of features.

    `features` is empty where the file has one input of numbers and no names were given: the table's then serve.
    """

    checked_rows = 1000

    def __init__(self, file: OnnxFile, names: Sequence[str], header: Callable[[], Sequence[str]]) -> None:
        self._file = file
        self._used = [each for each in file.inputs if each.used]
        self._words = vocabularies(file)
        self._whole = len(file.inputs) == 1 and self._used[0].type not in (TensorProto.STRING, TensorProto.BOOL)
        if self._whole:
            self.features = [Feature(name=name) for name in names]
            return
        slots = [(each, position) for each in self._used for position in range(_width(each))]
        self.features = [
            self._feature(name, *slot) for name, slot in zip(self._names(names, header, len(slots)), slots, strict=True)
        ]

    def spec(self, data_spec: InputSpec | None) -> InputSpec:
        path = self._file.path
        if data_spec and not data_spec.features:
            raise DeferralError(f"{path} takes rows, but the data holds {data_spec.kind}s")
        features = data_spec.features if data_spec else tuple(self.features)
        if self._whole:
            width = (*self._used[0].shape, 1)[1]
            if not features or width not in (None, len(features)):
                raise DeferralError(
                    f"{path} takes {width or 'unnamed'} features, and {len(features)} were found; name them in its"
                    " order with --base-features"
                )
            for feature in features:
                if not feature.is_numeric:
                    raise DeferralError(
                        f"{path} takes numbers, and the column {feature.name!r} holds text; code it as the classifier"
                        " expects, or --ignore it"
                    )
        return data_spec or RowSpec(features=features)

    def connect(self, add: GraphBuilder, x: str, theirs: onnx.GraphProto) -> str | None:
        allow_unseen(theirs)
        usable, start = [], 0
        for each, declared in zip(self._file.inputs, theirs.input, strict=True):
            if not each.used:
                continue
            part = x if self._whole else add("Gather", x, np.arange(start, start + _width(each)), axis=1)
            start += _width(each)
            if each.type == TensorProto.STRING:
                part = self._as_words(add, part, each)
            elif each.type in FLOATS:
                part = add("Cast", part, to=each.type)
            elif each.type == TensorProto.BOOL and _only_made_floats(theirs, declared.name):
                # The codes are 0 and 1, and a gap stays one, for its imputer or its trees.
                usable.append(add("Not", add("Less", part, np.array(0, np.float32))))
            elif each.type == TensorProto.BOOL:
                usable.append(add("GreaterOrEqual", part, np.array(0, np.float32)))
                part = _looked_up(add, part, list(_TRUTHS.values()), False, False)
            elif not _only_made_floats(theirs, declared.name):  # Else it gets floats, and its imputer sees the gaps.
                usable.append(whole := add("Equal", part, add("Round", part)))
                part = add("Cast", add("Where", whole, part, np.array(0, np.float32)), to=each.type)
            part = add("Reshape", part, np.array([-1])) if len(each.shape) == 1 else part
            add.nodes.append(helper.make_node("Identity", [part], [declared.name]))
        if not usable:
            return None
        flags = add("Cast", add("Concat", *usable, axis=1), to=TensorProto.FLOAT)
        return add("Cast", add("ReduceMin", flags, np.array([1])), to=TensorProto.BOOL)

    def generated(self, spec: InputSpec, random: np.random.Generator) -> NDArray[Any]:
        # The features' scales are unknown, so the rows span several. Half are counts, which more classifiers can take.
        rows = random.normal(size=(_GENERATED, *spec.shape)) * 10 ** random.uniform(-1, 2, (_GENERATED, 1))
        rows[::2] = np.abs(rows[::2]).round()
        for index, feature in enumerate(spec.features):
            if feature.categories:
                rows[:, index] = random.integers(len(feature.categories), size=_GENERATED)
        start = 0
        for each in self._used:
            end = len(spec.features) if self._whole else start + _width(each)
            if each.type not in FLOATS:
                rows[:, start:end] = np.abs(rows[:, start:end]).round()
            start = end
        return rows.astype(np.float32)

    def for_original(self, spec: InputSpec, encoded: NDArray[Any], raw: RawInput | None) -> Tensors:
        """Returns one row as the file takes it, or raises ValueError if the file's types can't hold it."""
        cells = raw if isinstance(raw, Mapping) else {}
        values = iter([_value(feature, code, cells) for feature, code in zip(spec.features, encoded, strict=True)])
        fed = {}
        for each in self._file.inputs:
            width = len(encoded) if self._whole else _width(each)
            blank = "" if each.type == TensorProto.STRING else 0
            row = [self._typed(next(values), each, position) if each.used else blank for position in range(width)]
            fed[each.name] = np.array([row] if len(each.shape) == 2 else row, each.dtype)
        return fed

    def _typed(self, value: Any, given: GraphInput, position: int) -> object:
        if given.type == TensorProto.STRING:
            words = self._words[given.name, position]
            if value is None:
                return words.gap
            return value if value in words.known else next((w for w in words.known if fold(w) == fold(value)), value)
        if given.type in FLOATS:
            return math.nan if value is None else value
        if given.type == TensorProto.BOOL and value in _TRUTHS:
            return _TRUTHS[value]
        if given.type != TensorProto.BOOL and value is not None and float(value).is_integer():
            return int(value)
        raise ValueError(f"its input {given.name!r} takes {given.dtype}, and a row has {value or 'a missing value'}")

    def _as_words(self, add: GraphBuilder, codes: str, given: GraphInput) -> str:
        columns = []
        for position in range(_width(given)):
            words, column = self._words[given.name, position], add("Gather", codes, np.array([position]), axis=1)
            columns.append(_looked_up(add, column, words.known, words.gap, UNSEEN_WORD))
        return add("Concat", *columns, axis=1)

    def _feature(self, name: str, given: GraphInput, position: int) -> Feature:
        if given.type not in (TensorProto.STRING, TensorProto.BOOL):
            return Feature(name=name)
        words = _TRUTHS if given.type == TensorProto.BOOL else self._words[given.name, position].known
        categories = tuple(map(tidy, words))
        return Feature(name=name, categories=categories, aliases=aliases(categories, "point"))

    def _names(self, given: Sequence[str], header: Callable[[], Sequence[str]], count: int) -> Sequence[str]:
        named_after_columns = count == len(self._used)
        if named_after_columns:
            columns = given or header()
            matched = [_column_for(each.name, columns) for each in self._used]
            if not given or all(matched):
                return [name or each.name for name, each in zip(matched, self._used, strict=True)]
        if len(given) != count:
            inputs = quoted(f"{each.name} ({_width(each)})" for each in self._used)
            raise DeferralError(
                f"{self._file.path} takes {count} features, in the inputs {inputs}; name them in that order with"
                " --base-features"
            )
        return given


def _width(given: GraphInput) -> int:
    return (*given.shape, 1)[1] or 1


def _column_for(name: str, columns: Sequence[str]) -> str | None:
    """Returns the one column that an input is named after, if there is one.

    scikit-learn's converter writes `capital-gain` as `capital_gain`, and `2nd` as `_2nd`.
    """
    for key in (fold, lambda text: re.sub(r"[\W_]+", "_", fold(text)).strip("_")):
        if len(found := [column for column in columns if key(column) == key(name)]) == 1:
            return found[0].strip()
    return None


def _value(feature: Feature, code: np.float32, cells: Mapping[str, object]) -> object:
    """Returns the cell as the table has it, if it can: the code has lost a number's last digits, and an unseen word."""
    cell = cells.get(feature.name)
    if np.isnan(code):
        return None
    if feature.categories is None:
        return cell if isinstance(cell, int | float) else float(code)
    return feature.categories[int(code)] if code >= 0 else str(cell or UNSEEN_WORD)


def _looked_up(add: GraphBuilder, codes: str, values: Sequence[object], gap: object, unseen: object) -> str:
    """Adds the nodes that turn codes into `values`. An unseen category's is -1, which Gather counts from the end."""
    codes = add(
        "Where", add("GreaterOrEqual", codes, np.array(len(values), np.float32)), np.array(-1, np.float32), codes
    )
    indices = add("Cast", add("Where", add("IsNaN", codes), np.array(-2, np.float32), codes), to=TensorProto.INT64)
    return add("Gather", np.array([*values, gap, unseen], object if isinstance(gap, str) else bool), indices)


def _only_made_floats(graph: onnx.GraphProto, name: str) -> bool:
    readers = [node for node in graph.node if name in node.input]
    return bool(readers) and all(node.op_type == "Cast" and node.attribute[0].i in FLOATS for node in readers)
