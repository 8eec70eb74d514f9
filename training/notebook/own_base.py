"""Makes a fitted model a fit's base: as an ONNX file if it converts faithfully, or else as a log of its scores."""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from model_store.cases_table import BOOKKEEPING, LABEL_SOURCE, role
from model_store.errors import DeferralError
from model_store.inputs.scores import PREFIX, scored_class
from model_store.spelling import fold
from training.command_line import from_flags
from training.data import DataError, DataOptions
from training.data.classes import quoted
from training.data.tables.expert_columns import names_expert
from training.fitting.config import SCORES
from training.networks.onnx_base.options import BaseOptions
from training.notebook.conversion import converted
from training.notebook.frames import as_source, is_frame, kept
from training.notebook.model_leaks import check_model_leaks
from training.notebook.model_rows import as_pandas, find_columns, named_rows, read_rows
from training.notebook.own_model import OwnModel

_CLASSES_SHOWN = 3


def set_base(flags: argparse.Namespace, model: Any, sources: Sequence[Any], seconds: float) -> OwnModel | None:
    """Fills in the base and the data of a fit's `flags`. Returns the model if the fit is to learn on its scores."""
    if not sources:
        raise DeferralError("a fitted model as the base needs data, on which its conversion is checked")
    for each in sources:
        if not (is_frame(as_pandas(each)) or isinstance(each, str | os.PathLike)):
            raise TypeError(f"data must be a DataFrame or a path, not a {type(each).__name__}")
    given = vars(flags)  # Changing it changes the flags.
    classes = given.pop("classes", given.pop("base_classes", ()))
    reading = {name: value for name, value in given.items() if name in DataOptions.model_fields}
    options = from_flags(DataOptions, reading | {"classes": classes})
    with warnings.catch_warnings(action="ignore"):  # Converters warn of old attributes, and models of odd values.
        own = OwnModel(model, sources[0], options, given.pop("base_features", ()))
        graph, account = converted(own, seconds)
    if graph:
        print(f"The {own.name} {account}.")
        given["data"] = [as_source(as_pandas(each), "") for each in sources]
        given |= {"base": str(kept(graph, f"{own.name}.onnx")), "base_classes": own.classes}
        given["base_features"] = own.columns
        return None
    if own.expected.scores is None:
        raise DeferralError(f"the {own.name} {account}, and has no predict_proba whose scores could be learnt on")
    print(f"The {own.name} {account}, so the fit learns on its scores.")
    own.detach()
    keeps = _kept_columns(own, options)
    known = given.pop("keep_column", ())
    check_model_leaks(own, sources[0], options, keeps, set(map(fold, known)))
    given["keep_column"] = [name for name in known if keeps(name) or not find_columns([name], own.columns)]
    for name in ("text_column", *BaseOptions.model_fields):
        given.pop(name, None)
    given |= {name: list(filter(keeps, getattr(options, name))) for name in ("ignore", "categorical")}
    given["data"] = [scored_source(own, each, options, keeps) for each in sources]
    given |= {"base": SCORES} | ({} if own.gives_probabilities else {"base_scores": "logits"})
    return own


def scored_source(own: OwnModel, data: Any, options: DataOptions, keeps: Callable[[str], bool] = bool) -> str:
    """Returns a value of --data, with the model's scores beside the columns that `keeps` accepts."""
    words = [name for name, kind in own.sample.dtypes.items() if kind.kind == "O" and kind.name != "category"]
    options = options.model_copy(update={"categorical": (*options.categorical, *words)})
    cells, rows = read_rows(data, options, classes=own.classes)
    name, columns = "the DataFrame" if is_frame(as_pandas(data)) else str(data), list(map(str, cells.columns))
    if missing := [each for each in own.columns if each not in find_columns(own.columns, columns)]:
        if any(map(scored_class, columns)):  # As in a service's export.
            return as_source(as_pandas(data), "")
        raise DataError(f"{name} lacks {quoted(missing)}, which the model takes")
    scores = own.scores(named_rows(rows, own.columns), lambda row: f"row {row + 1} of {name}")
    exported = LABEL_SOURCE in map(role, columns) and LABEL_SOURCE not in map(role, options.ignore)
    wanted = [
        scored_class(each) is None and (keeps(each) or (exported and role(each) in BOOKKEEPING)) for each in columns
    ]
    return as_source(pd.concat([scores, cells.loc[:, wanted]], axis=1), "")


def serving_advice(own: OwnModel) -> str:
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
    """Any other column would be a feature, which every request must send. An expert that is asked needs the model's."""
    roles = [options.label_column, options.expert_column, options.group_column, options.expert_name_column, "split"]
    names = {fold(each) for each in (*roles, *(own.columns if options.experts else ())) if each}
    return lambda column: fold(column) in names or names_expert(column)
