"""A fitted scikit-learn, XGBoost or LightGBM classifier as an ONNX graph, with an input for each of its columns.

Converters make mistakes, so no graph is used until it has been compared with the model itself.
"""

import copy
import io
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pandas as pd
from numpy.typing import NDArray
from onnx import TensorProto
from skl2onnx import convert_sklearn
from skl2onnx.common import data_types
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline

from model_store.errors import DeferralError
from model_store.inputs.scores import scored_class
from model_store.spelling import fold, tidy
from training.data import DataError, DataOptions
from training.data.classes import quoted
from training.data.sources import open_table
from training.data.tables.expert_columns import names_expert
from training.data.tables.text_column import INDEX_COLUMNS
from training.networks.onnx_base.categories import allow_unseen, words_by_column
from training.networks.onnx_base.file import OnnxFile, cpu_session
from training.networks.onnx_graphs import OPSET
from training.notebook.boosters import NEARLY_ZERO, Booster, booster_of
from training.notebook.column_graphs import as_matrix, joined, named, zeros_as_gaps
from training.notebook.frames import is_frame

_CHECKED_ROWS = 1000
# A bundle holds numbers in float32, so a row that lies just on a tree's split may go the other way.
_MOST_OTHER_LABELS = 0.01
_MOST_MEAN_DIFFERENCE = 0.005
_ROUNDING = 1e-4
_ADVICE = 'Keep running the model yourself, put its scores in columns score:CLASS, and fit with base="scores"'
_OPSETS = {"": OPSET, "ai.onnx.ml": 3}


class Converted(NamedTuple):
    name: str
    graph: bytes
    classes: list[str]
    account: str  # Of the comparison.


class _Fidelity(NamedTuple):
    other_labels: float  # The share of rows.
    mean_difference: float  # Of each row's largest, in probability.
    largest_difference: float


def converted(model: Any, data: Any, flags: Mapping[str, Any]) -> Converted:
    """`data` is a DataFrame or a path, and `flags` are the fit's."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline) and len(model) == 1:
        model = model[0]
    last = model[-1] if isinstance(model, Pipeline) else model
    booster, name = booster_of(last), type(last).__name__
    if booster is None and not (isinstance(last, BaseEstimator) and hasattr(last, "classes_")):
        raise DeferralError(
            f"base must be a fitted scikit-learn, XGBoost or LightGBM classifier, and this {name} is not"
        )
    own = [str(each) for each in (booster.classes if booster else last.classes_)]
    classes = list(flags.get("classes") or flags.get("base_classes") or own)
    if len(classes) != len(own) or (classes != own and sorted(map(fold, classes)) == sorted(map(fold, own))):
        raise DeferralError(f"classes must name those of the {name} in its order, which is {quoted(own)}")
    alone = booster if last is model else None
    with warnings.catch_warnings(action="ignore"):  # The converters read attributes that are on their way out.
        rows = _model_columns(model, alone, _sample(data, flags), flags)
        try:
            rows = alone.typed(rows) if alone else rows
            expected = _own_answers(model, alone, rows)
        except DeferralError:
            raise
        except Exception as error:
            raise DeferralError(f"the {name} itself can't score the data's rows: {_cause(error)}") from error
        graph, fidelity = _most_faithful(_attempts(model, booster, rows), rows, expected, name)
    account = f"on {len(rows):,} rows, {fidelity.other_labels * len(rows):,.0f} get another label"
    if expected[1] is not None:
        account += f" and no probability moves by more than {fidelity.largest_difference:.2g}"
    if fidelity.other_labels > _MOST_OTHER_LABELS or fidelity.mean_difference > _MOST_MEAN_DIFFERENCE:
        raise DeferralError(f"the {name} doesn't give its own answers once converted to ONNX: {account}. {_ADVICE}")
    return Converted(name, graph.SerializeToString(), classes, f"The {name} is converted to ONNX: {account}.")


def _sample(data: Any, flags: Mapping[str, Any]) -> Any:
    def spread(count: int) -> NDArray[np.intp]:
        if not count:
            raise DataError("the data has no rows")
        return np.unique(np.linspace(0, count - 1, _CHECKED_ROWS, dtype=np.intp))

    if is_frame(data):
        return data.iloc[spread(len(data))]
    given = {name: flags[name] for name in ("label_column", "expert_column") if name in flags}
    if (table := open_table(Path(data).expanduser(), DataOptions(data=str(data), **given))) is None:
        raise DataError(f"a fitted model takes a table, and {data} is a folder")
    rows = pd.DataFrame(table.cells(table.columns, spread(len(table))), columns=list(table.columns))
    if not all(isinstance(cell, str) for cell in rows.iloc[0]):
        return rows
    # Its types are those that pandas would find, since that is likely how the model got its own rows.
    decimal = "," if flags.get("decimal") == "comma" else "."
    words = dict.fromkeys(flags.get("categorical", ()), str)
    return pd.read_csv(io.StringIO(rows.to_csv(index=False)), decimal=decimal, dtype=words)


def _model_columns(model: Any, booster: Booster | None, rows: Any, flags: Mapping[str, Any]) -> Any:
    """In the model's order. One that was fitted on an array takes the columns that have no other use."""

    def key(name: object) -> str:
        return fold(str(name)).replace(" ", "_")  # As LightGBM respells them.

    own = booster.names if booster else list(getattr(model, "feature_names_in_", ()))
    names = own or flags.get("base_features")
    if not names:
        roles = [flags.get(f"{role}_column", role) for role in ("label", "expert")]
        roles += [flags.get("group_column", ""), flags.get("expert_name_column", ""), "split", *INDEX_COLUMNS]
        taken = {fold(each) for each in (*roles, *flags.get("ignore", ()))}
        spare = [each for each in map(str, rows.columns) if not (names_expert(each) or scored_class(each))]
        names = [each for each in spare if fold(each) not in taken]
        print(f"The model doesn't name its features, so it gets {quoted(names)}; base_features sets others.")
    if len(names) != (count := booster.width if booster else getattr(model, "n_features_in_", len(names))):
        raise DataError(f"the model takes {count} features, not {len(names)}; name them in order with base_features")
    found = {key(each): each for each in rows.columns} | {str(each): each for each in rows.columns}
    if missing := [each for each in names if each not in found and key(each) not in found]:
        raise DataError(f"the data lacks {quoted(missing)}, which the model takes")
    rows = rows[[found.get(each, found.get(key(each))) for each in names]]
    return rows.set_axis(list(map(str, rows.columns)) if booster else list(names), axis=1)


def _own_answers(model: Any, booster: Booster | None, rows: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Its labels by index, and its probabilities if it has any."""
    if booster:
        probabilities = booster.probabilities(rows)
        return probabilities.argmax(1), probabilities
    given = rows if hasattr(model, "feature_names_in_") else rows.to_numpy()
    labels = (np.asarray(model.predict(given))[:, None] == np.asarray(model.classes_)).argmax(1)
    return labels, model.predict_proba(given) if hasattr(model, "predict_proba") else None


def _attempts(model: Any, booster: Booster | None, rows: Any) -> Iterator[Callable[[], onnx.ModelProto]]:
    """Which types a step can be converted with, and which keep its numbers, shows only by trying."""
    if booster and not isinstance(model, Pipeline):
        yield lambda: joined(as_matrix(rows), booster.graph())
        return
    for whole, real in [("Float", "Float"), ("Int64", "Float"), ("Double", "Double"), ("Int64", "Double")]:
        if booster is None:
            yield partial(_by_skl2onnx, model, rows, whole, real)
        else:
            yield partial(_before_booster, model[:-1], booster, rows, whole, real)


def _before_booster(steps: Any, booster: Booster, rows: Any, whole: str, real: str) -> onnx.ModelProto:
    front = _by_skl2onnx(steps, rows, whole, real)
    matrix = steps.transform(rows if hasattr(steps, "feature_names_in_") else rows.to_numpy())
    if booster.absent_is_gap and hasattr(matrix, "tocoo"):
        stored = matrix.tocoo()
        front = zeros_as_gaps(front, ~np.isin(range(booster.width), stored.col[np.abs(stored.data) < NEARLY_ZERO]))
    return joined(front, booster.graph(forgiving=True))


def _by_skl2onnx(model: Any, rows: Any, whole: str, real: str) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    steps = list(_steps(model))
    for step in steps:
        # Its converter needs a word for a gap among words.
        fills_words = isinstance(step, SimpleImputer) and any(isinstance(each, str) for each in step.statistics_)
        if fills_words and not isinstance(step.missing_values, str):
            step.missing_values = ""
    # Without an entry of its own, a Pipeline's classifier is given an option that some refuse.
    options: dict[int, object] = {id(each): {} for each in steps if hasattr(each, "classes_")}
    convert = partial(convert_sklearn, model, options=options, target_opset=_OPSETS)

    def tensor(kind: str, width: int = 1) -> object:
        return getattr(data_types, f"{kind}TensorType")([None, width])

    kinds = {"b": "Boolean", "i": whole, "u": whole, "f": real}
    types = [kinds.get(_values_type(rows[name]).kind, "String") for name in rows.columns]
    if "String" in types or any(isinstance(each, ColumnTransformer) for each in steps):
        inputs = list(zip(rows.columns, map(tensor, types), strict=True))
        return named(convert(initial_types=inputs), list(rows.columns))
    return joined(as_matrix(rows, coded=False), convert(initial_types=[("matrix", tensor(real, len(types)))]))


def _values_type(column: Any) -> Any:
    return column.dtype.categories.dtype if column.dtype.name == "category" else column.dtype


def _steps(model: Any) -> Iterator[Any]:
    yield model
    if isinstance(model, Pipeline | FeatureUnion | ColumnTransformer):
        for holder in ("steps", "transformer_list", "transformers_"):
            for _, step, *_ in getattr(model, holder, ()):
                yield from _steps(step)


def _most_faithful(
    attempts: Iterator[Callable[[], onnx.ModelProto]], rows: Any, expected: Sequence[Any], name: str
) -> tuple[onnx.ModelProto, _Fidelity]:
    found, failures = [], []
    for attempt in attempts:
        try:
            graph = attempt()
            fidelity = _fidelity(graph, rows, *expected)
        except Exception as error:  # The converters' errors and onnxruntime's share no base class.
            failures.append(error)
            continue
        found.append((graph, fidelity))
        if not fidelity.other_labels and fidelity.largest_difference < _ROUNDING:
            break
    if not found:
        raise DeferralError(f"the {name} can't be converted to ONNX: {_cause(failures[0])}. {_ADVICE}") from failures[0]
    return min(found, key=lambda each: each[1])


def _fidelity(graph: onnx.ModelProto, rows: Any, labels: NDArray[Any], probabilities: NDArray[Any] | None) -> _Fidelity:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(graph, path := Path(folder, "model.onnx"))
        file = OnnxFile(path, None)
    words, fed = words_by_column(file), {}
    for each in file.inputs:
        column = rows[each.name]
        if not each.used:
            fed[each.name] = np.full((len(rows), 1), "" if each.type == TensorProto.STRING else 0, each.dtype)
        elif each.type == TensorProto.STRING:
            known = words[each.name, 0]
            spellings = {fold(word): word for word in known.known}
            cells = [known.gap if pd.isna(cell) else spellings.get(fold(str(cell)), tidy(str(cell))) for cell in column]
            fed[each.name] = np.array(cells, object)[:, None]
        else:
            fed[each.name] = column.astype("Float32").to_numpy(np.float32, na_value=np.nan).astype(each.dtype)[:, None]
    allow_unseen(file.model.graph)
    scores, *own = cpu_session(file.model).run(None, fed)
    found = (
        (own[0].reshape(-1, 1) == np.array(file.label_values(labels.max() + 2))).argmax(1) if own else scores.argmax(1)
    )
    if probabilities is None:
        return _Fidelity(float(np.mean(found != labels)), 0, 0)
    each_row = np.arange(len(rows))
    tied = np.abs(probabilities[each_row, found] - probabilities[each_row, labels]) < _ROUNDING
    differences = np.nan_to_num(np.abs(scores - probabilities).max(1), nan=1)
    return _Fidelity(float(np.mean(~tied)), float(differences.mean()), float(differences.max()))


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
