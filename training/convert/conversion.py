"""A fitted scikit-learn, XGBoost or LightGBM classifier as an ONNX graph, with an input for each of its columns.

Converters make mistakes and may never return, so each runs in a process of its own, under a time limit, and no graph
is used until it has been compared with the model itself.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from skl2onnx import convert_sklearn, get_model_alias
from skl2onnx.common import data_types
from skl2onnx.common._registration import get_converter
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from model_store.errors import DeferralError
from training.convert.boosters import NEARLY_ZERO, Booster, booster_of
from training.convert.column_graphs import as_matrix, joined, with_input_names, zeros_as_gaps
from training.convert.graph_check import GraphCheck, GraphDifference
from training.convert.own_model import OwnModel
from training.convert.time_limit import forked
from training.networks.onnx_graphs import OPSET

_OPSETS = {"": OPSET, "ai.onnx.ml": 3}
_TREES = (DecisionTreeClassifier, ExtraTreeClassifier, RandomForestClassifier, ExtraTreesClassifier)
_EXACT_STEP = 2.0**-24  # float32 holds every multiple of this up to 1.


class Conversion(NamedTuple):
    graph: bytes | None  # None unless it gives the model's own answers.
    explanation: str  # How the graph compares, or why there is none. It follows the model's name.


def converted(own: OwnModel, seconds: float) -> Conversion:
    """Returns the most faithful graph that the converters make in `seconds`."""
    check, allowed = GraphCheck(own), seconds
    found: list[tuple[GraphDifference, bytes]] = []
    explanation = "can't be converted to ONNX"
    for attempt in _attempts(own):
        started = time.monotonic()
        try:
            graph = forked(partial(_serialized, attempt), seconds)
        except TimeoutError:
            explanation = f"wasn't converted to ONNX in {allowed:g} seconds (max_conversion_seconds)"
            break
        seconds -= time.monotonic() - started
        if graph:
            with suppress(DeferralError):  # A bundle can't hold it, as when it reads free text.
                found.append((check.difference(graph), graph))
        if found and found[-1][0].is_rounding:
            break
    if not found:
        return Conversion(None, explanation)
    difference, graph = min(found)
    if difference.too_large:
        return Conversion(None, f"gives other answers once converted to ONNX ({difference})")
    return Conversion(graph, f"is converted to ONNX, and tried with missing and unseen values. At worst, {difference}")


def _serialized(attempt: Callable[[], onnx.ModelProto]) -> bytes:
    return bytes(attempt().SerializeToString())


def _attempts(own: OwnModel) -> Iterator[Callable[[], onnx.ModelProto]]:
    """Yields each way of converting the model, since only trying shows which number types convert it faithfully.

    An attempt may change the model, since it runs in a fork.
    """
    model, rows = own.model, own.sample
    booster = booster_of(model[-1] if isinstance(model, Pipeline) else model)
    if booster and not isinstance(model, Pipeline):
        yield lambda: joined(as_matrix(rows), booster.graph())
    elif own.takes_rows and isinstance(model, BaseEstimator):
        has_integers = _by_column(model, rows) and any(_values_type(each).kind in "iu" for _, each in rows.items())
        for real in ("Float", "Double"):
            for whole in (real, "Int64") if has_integers else (real,):
                if booster:
                    yield partial(_before_booster, own, booster, whole, real)
                else:
                    yield partial(_by_skl2onnx, model, rows, whole, real)


def _before_booster(own: OwnModel, booster: Booster, whole: str, real: str) -> onnx.ModelProto:
    steps = own.model[:-1]
    matrix = steps.transform(own.given(own.sample))
    front = _by_skl2onnx(steps, own.sample, whole, real)
    if booster.absent_is_gap and hasattr(matrix, "tocoo"):
        stored = matrix.tocoo()
        front = zeros_as_gaps(front, ~np.isin(range(booster.width), stored.col[np.abs(stored.data) < NEARLY_ZERO]))
    return joined(front, booster.graph(forgiving=True))


def _by_skl2onnx(model: Any, rows: Any, whole: str, real: str) -> onnx.ModelProto:
    steps = list(_steps(model))
    for step in steps:
        # Its converter needs a word for a gap among words.
        fills_words = isinstance(step, SimpleImputer) and any(isinstance(each, str) for each in step.statistics_)
        if fills_words and not isinstance(step.missing_values, str):
            step.missing_values = ""
        if isinstance(step, VotingClassifier):
            step.flatten_transform = False  # The converter refuses the default, which only `transform` reads.
    # Without an entry of its own, a Pipeline's classifier is given an option that some refuse.
    options: dict[int, object] = {id(each): {} for each in steps if hasattr(each, "classes_")}
    trees = dict.fromkeys(_TREES, _convert_trees)
    convert = partial(convert_sklearn, model, options=options, target_opset=_OPSETS, custom_conversion_functions=trees)

    def tensor(kind: str, width: int = 1) -> object:
        return getattr(data_types, f"{kind}TensorType")([None, width])

    kinds = {"b": "Boolean", "i": whole, "u": whole, "f": real}
    types = [kinds.get(_values_type(rows[name]).kind, "String") for name in rows.columns]
    if _by_column(model, rows):
        inputs = list(zip(rows.columns, map(tensor, types), strict=True))
        return with_input_names(convert(initial_types=inputs), list(rows.columns))
    return joined(as_matrix(rows, coded=False), convert(initial_types=[("matrix", tensor(real, len(types)))]))


def _convert_trees(scope: Any, operator: Any, container: Any) -> None:
    """Runs skl2onnx's converter for a tree or a forest, and mends what that gets wrong."""
    model, start = operator.raw_operator, len(container.nodes)
    trees = [each.tree_ for each in getattr(model, "estimators_", [model])]
    for tree in trees:
        # A split between the missing values and all others is at infinity, where the converter loops for ever.
        np.minimum(tree.threshold, np.finfo(np.float32).max, out=tree.threshold)
    get_converter(get_model_alias(type(model)))(scope, operator, container)
    for node in (each for each in container.nodes[start:] if each.op_type == "TreeEnsembleClassifier"):
        found = {each.name: each for each in node.attribute}
        # It sends every missing value to the right.
        lefts = np.concatenate([tree.missing_go_to_left for tree in trees])
        found["nodes_missing_value_tracks_true"].ints[:] = lefts.tolist()
        if votes := found.get("class_weights"):
            # Rounded down, they add up alike in any order and batch, and a tie goes to the first class as it should.
            votes.floats[:] = np.floor(np.array(votes.floats) / _EXACT_STEP) * _EXACT_STEP


def _by_column(model: Any, rows: Any) -> bool:
    """Returns whether the graph needs an input for each column, rather than one matrix."""
    has_words = any(_values_type(column).kind not in "biuf" for _, column in rows.items())
    return has_words or any(isinstance(each, ColumnTransformer) for each in _steps(model))


def _values_type(column: Any) -> Any:
    return column.dtype.categories.dtype if column.dtype.name == "category" else column.dtype


def _steps(model: Any) -> Iterator[Any]:
    yield model
    if isinstance(model, Pipeline | FeatureUnion | ColumnTransformer):
        for holder in ("steps", "transformer_list", "transformers_"):
            for _, step, *_ in getattr(model, holder, ()):
                yield from _steps(step)
