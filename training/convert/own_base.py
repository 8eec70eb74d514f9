"""A fitted model as a fit's base: an ONNX file if it converts faithfully, or else a log of its scores."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from model_store.errors import DeferralError
from model_store.flags import validated
from model_store.inputs import Feature, RowSpec
from model_store.inputs.python_values import is_frame
from model_store.inputs.scores import PREFIX, scored_class
from model_store.spelling import fold, quoted
from model_store.table_format import BOOKKEEPING, LABEL_SOURCE, role
from training.config import SCORES
from training.convert.conversion import converted
from training.convert.model_rows import as_pandas, find_columns, named_rows, read_rows
from training.convert.own_model import OwnModel, has_role
from training.data import DataError, DataOptions, load_dataset
from training.data.tables.label_columns import names_expert
from training.fitting.data_review import leak_refusal
from training.fitting.leaks import find_leaks
from training.frames import FRAME, as_source, named_sources, save_in_cache
from training.options.base import BaseOptions

_CLASSES_SHOWN = 3
_MOST_CATEGORIES = 1000


def with_own_base(
    flags: Mapping[str, Any], model: Any, given: Sequence[Any], seconds: float
) -> tuple[dict[str, Any], OwnModel | None]:
    """Returns a fit's flags with its base and data filled in, and the model if the fit is to learn on its scores."""
    if not given:
        raise DeferralError("a fitted model as the base needs data, on which its conversion is checked")
    for each in given:
        if not (is_frame(as_pandas(each)) or isinstance(each, str | os.PathLike)):
            raise TypeError(f"data must be a DataFrame or a path, not a {type(each).__name__}")
    flags = dict(flags)
    classes = flags.pop("classes", flags.pop("base_classes", ()))
    reading = {name: value for name, value in flags.items() if name in DataOptions.model_fields}
    options = validated(DataOptions, reading | {"classes": classes})
    with warnings.catch_warnings(action="ignore"):  # Converters warn of old attributes, and models of odd values.
        own = OwnModel(model, given[0], options, flags.pop("base_features", ()))
        graph, explanation = converted(own, seconds)
    if graph:
        print(f"The {own.name} {explanation}.")
        flags |= named_sources(given, [as_source(as_pandas(each)) for each in given])
        path = save_in_cache(graph, f"{own.name}.onnx")
        return flags | {"base": str(path), "base_classes": own.classes, "base_features": own.columns}, None
    if own.expected.scores is None:
        raise DeferralError(f"the {own.name} {explanation}, and has no predict_proba whose scores could be learnt on")
    print(f"The {own.name} {explanation}, so the fit learns on its scores.")
    own.detach()
    keeps = _kept_columns(own, options)
    known = flags.pop("keep_column", ())
    _check_leaks(own, given[0], options, keeps, set(map(fold, known)))
    flags["keep_column"] = [name for name in known if keeps(name) or not find_columns([name], own.columns)]
    for name in ("text_column", *BaseOptions.model_fields):
        flags.pop(name, None)
    flags |= {name: list(filter(keeps, getattr(options, name))) for name in ("ignore", "categorical")}
    flags |= named_sources(given, [scored_table(own, each, options, keeps) for each in given])
    return flags | {"base": SCORES} | ({} if own.gives_probabilities else {"base_scores": "logits"}), own


def scored_table(
    own: OwnModel, data: Any, options: DataOptions, keeps: Callable[[str], bool] = bool
) -> str | pyarrow.Table:
    """Returns the model's scores beside the columns that `keeps` accepts. A log of its scores is left as it is."""
    words = [name for name, kind in own.sample.dtypes.items() if kind.kind == "O" and kind.name != "category"]
    options = options.model_copy(update={"categorical": (*options.categorical, *words)})
    cells, rows = read_rows(data, options, classes=own.classes)
    name, columns = FRAME if is_frame(as_pandas(data)) else str(data), list(map(str, cells.columns))
    if missing := [each for each in own.columns if each not in find_columns(own.columns, columns)]:
        if any(map(scored_class, columns)):  # As in a service's export.
            return as_source(as_pandas(data))
        raise DataError(f"{name} lacks {quoted(missing)}, which the model takes")
    scores = own.scores(named_rows(rows, own.columns), lambda row: f"row {row + 1} of {name}")
    exported = LABEL_SOURCE in map(role, columns) and LABEL_SOURCE not in map(role, options.ignore)
    wanted = [
        scored_class(each) is None and (keeps(each) or (exported and role(each) in BOOKKEEPING)) for each in columns
    ]
    return as_source(pd.concat([scores, cells.loc[:, wanted]], axis=1))


def serving_advice(own: OwnModel) -> str:
    """Returns what to tell a user whose bundle takes the model's scores."""
    shown = own.classes[:_CLASSES_SHOWN]
    pairs = [f"{json.dumps(name, ensure_ascii=False)}: …" for name in shown] + ["…"] * (shown != own.classes)
    body = '{"scores": {' + ", ".join(pairs) + "}" + "}"
    columns = quoted(PREFIX + each for each in own.classes)
    lines = [
        f"\nThe bundle doesn't hold the {own.name}. The model that this call returns runs it for you, but anywhere else"
        f" you must run its {own.method} yourself:",
        f"- Send a service the scores with each request, as {body}.",
        f"- Give a model from deferral.load, and `deferral score`, the columns {columns}.",
    ]
    if len(own.classes) == 2 and not own.gives_probabilities:
        lines.append(f"- Its one score is that of {own.classes[1]!r}. Give 0 for {own.classes[0]!r}.")
    assert own.expected.scores is not None
    if (own.expected.scores.argmax(1) != own.expected.labels).any():
        lines.append(
            "- The label is then the class with the highest score, which isn't always what its predict gives. To keep"
            " that label, raise its score to just above the highest, and scale probabilities to add up to 1."
        )
    return "\n".join(lines)


def _kept_columns(own: OwnModel, options: DataOptions) -> Callable[[str], bool]:
    """Returns a test for the columns that stay beside the scores: those with a role, such as the label.

    Any other would be a feature, which every request must send. An expert that is asked needs the model's columns too.
    """
    for_expert = set(map(fold, own.columns)) if options.experts else set()
    return lambda column: has_role(column, options) or fold(column) in for_expert


def _check_leaks(own: OwnModel, data: Any, options: DataOptions, keeps: Callable[[str], bool], known: Set[str]) -> None:
    """Refuses a leak among the model's own columns, which a fit on its scores never sees.

    `keeps` accepts the columns that the fit reads. The `known` ones, folded, are known before the decision.
    """
    cells, rows = read_rows(data, options, classes=own.classes)
    if len(taken := find_columns(own.columns, rows.columns)) < len(own.columns):
        return  # A log of its scores.
    roles = cells.loc[:, [keeps(str(each)) and each not in taken.values() for each in cells.columns]]
    outcomes = {fold(options.label_column), fold(options.expert_column)}
    said = roles.loc[:, [fold(str(each)) in outcomes or names_expert(str(each)) for each in roles.columns]]
    decided = (said.notna() & (said.map(lambda cell: str(cell).strip()) != "")).any(axis=1)
    coded = {name: _coded(column) for name, column in named_rows(rows, own.columns).items()}
    spec = RowSpec(features=tuple(Feature(name=name, categories=each[1]) for name, each in coded.items()))
    table = pd.concat([pd.DataFrame({name: each[0] for name, each in coded.items()}), roles], axis=1)[decided]
    source = {"data": FRAME, "tables": {FRAME: as_source(table)}, "near_duplicates_together": False}
    reading = options.model_copy(update=source | {"ignore": tuple(filter(keeps, options.ignore)), "categorical": ()})
    findings: dict[str, str] = {}
    with suppress(DataError):  # A fault in the labels, which the fit reports in the user's own terms.
        dataset = load_dataset(reading, classes=own.classes, features=spec.features)
        findings = find_leaks(dataset, spec, {name for name in own.columns if fold(name) in known})
    if findings:
        raise DataError(leak_refusal(findings, in_base=True))


def _coded(column: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Returns numbers, or else codes and their names. The model may take values that no table could hold."""
    if column.dtype.kind in "biuf":
        numbers = column.astype(float)
        return numbers.where(numbers.abs() <= np.finfo(np.float32).max), None
    codes = "c" + pd.Series(pd.factorize(column.astype(str).where(column.notna()))[0]).astype(str)
    return codes, tuple(codes.value_counts().index[:_MOST_CATEGORIES])
