"""The check for leaks, on the columns of a model that gives a fit only its scores."""

from collections.abc import Callable, Set
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from model_store.inputs import Feature, RowSpec
from model_store.spelling import fold
from training.data import DataError, DataOptions, load_dataset
from training.data.tables.expert_columns import names_expert
from training.fitting.data_review import leak_refusal
from training.fitting.leaks import find_leaks
from training.notebook.frames import as_source
from training.notebook.model_rows import find_columns, named_rows, read_rows
from training.notebook.own_model import OwnModel

_MOST_CATEGORIES = 1000


def check_model_leaks(
    own: OwnModel, data: Any, options: DataOptions, keeps: Callable[[str], bool], known: Set[str]
) -> None:
    """`keeps` accepts the columns that the fit reads. The `known` ones, folded, are known before the decision."""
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
    source = {"data": as_source(table, ""), "more_data": (), "near_duplicates_together": False}
    reading = options.model_copy(update=source | {"ignore": tuple(filter(keeps, options.ignore)), "categorical": ()})
    signs: dict[str, str] = {}
    with suppress(DataError):  # A fault in the labels, which the fit reports in the user's own terms.
        dataset = load_dataset(reading, classes=own.classes, features=spec.features)
        signs = find_leaks(dataset, spec, {name for name in own.columns if fold(name) in known})
    if signs:
        raise DataError(leak_refusal(signs, in_base=True))


def _coded(column: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Returns numbers, or else codes and their names. The model may take values that no table could hold."""
    if column.dtype.kind in "biuf":
        numbers = column.astype(float)
        return numbers.where(numbers.abs() <= np.finfo(np.float32).max), None
    codes = "c" + pd.Series(pd.factorize(column.astype(str).where(column.notna()))[0]).astype(str)
    return codes, tuple(codes.value_counts().index[:_MOST_CATEGORIES])
