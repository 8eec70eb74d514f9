"""Rows as a fitted model takes them: a pandas DataFrame with its columns, in the types that it knows."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from model_store.errors import InputError
from model_store.inputs.python_values import is_frame
from model_store.spelling import fold, quoted
from training.data import DataError, DataOptions
from training.data.sources import open_table
from training.data.tables.class_labels import NamedClasses, class_names


def as_pandas(data: Any) -> Any:
    return data.to_pandas() if hasattr(data, "to_pandas") else data


def read_rows(
    data: Any, options: DataOptions, *, most: int | None = None, classes: Sequence[str] | None = None
) -> tuple[Any, Any]:
    """Reads a DataFrame or a path: its cells as they are written, and again in the types that pandas would find.

    With `most`, only that many rows are read, evenly spread. `classes` are the model's.
    """

    def chosen(count: int) -> Any:
        if not count:
            raise DataError("the data has no rows")
        return np.linspace(0, count - 1, min(count, most or count)).round().astype(np.intp)

    if is_frame(data := as_pandas(data)):
        rows = data.iloc[chosen(len(data))].reset_index(drop=True)
        return rows, rows
    options = options.model_copy(update={"data": str(data)})
    if (table := open_table(Path(data).expanduser(), options)) is None:
        raise DataError(f"a fitted model takes a table, and {data} is a folder")
    if classes and (names := class_names(table)):
        table = NamedClasses(table, names, options, classes)
    cells = pd.DataFrame(table.cells(table.columns, chosen(len(table))), columns=list(table.columns), dtype=object)
    if not all(cell is None or isinstance(cell, str) for cell in cells.iloc[0]):
        return cells, pd.DataFrame(cells.to_numpy().tolist(), columns=cells.columns)
    # That is likely how the model got its own rows.
    decimal, words = "," if options.decimal == "comma" else ".", dict.fromkeys(options.categorical, str)
    return cells, pd.read_csv(io.StringIO(cells.to_csv(index=False)), decimal=decimal, dtype=words)


def find_columns(names: Sequence[str], keys: Iterable[Any]) -> dict[str, Any]:
    """Returns the key that matches each name, exactly or loosely, for the names that have one."""

    def loosely(name: object) -> str:
        return fold(str(name)).replace(" ", "_")  # As LightGBM respells them.

    exact = {str(key): key for key in keys}
    found = {loosely(key): key for key in exact.values()} | exact
    return {name: found.get(name, found.get(loosely(name))) for name in names if {name, loosely(name)} & found.keys()}


def named_rows(inputs: Any, names: Sequence[str]) -> Any:
    """Returns just these columns of whatever `decide` was given."""

    def keys(given: Iterable[Any], what: str) -> list[Any]:
        if len(found := find_columns(names, given)) < len(names):
            raise InputError(f"{what} lacks {quoted(name for name in names if name not in found)}")
        return list(found.values())

    def cells(position: int, given: Any) -> list[Any]:
        if isinstance(given, Mapping):
            return [given[key] for key in keys(given, f"input {position}")]
        values = list(given) if isinstance(given, list | tuple | np.ndarray) else [given]
        if len(values) != len(names):
            raise InputError(f"input {position} must be a dict of {quoted(names)}, or a list of their values")
        return values

    if is_frame(inputs := as_pandas(inputs)):
        if (rows := inputs[keys(inputs.columns, "the DataFrame")]).shape[1] > len(names):
            raise InputError(f"the DataFrame has {quoted(map(str, rows.columns[rows.columns.duplicated()]))} twice")
        return rows.set_axis(list(names), axis=1).reset_index(drop=True)
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(f"inputs must be a DataFrame or a list, not a {type(inputs).__name__}; put a lone one in []")
    return pd.DataFrame([cells(*each) for each in enumerate(inputs)], columns=list(names), dtype=object)


def typed_like(rows: Any, example: Any) -> Any:
    """Gives each column the type that it has in `example`, as far as its values allow."""
    rows = rows.copy()
    for name, kind, wanted in zip(
        *(each.tolist() for each in (rows.columns, rows.dtypes, example.dtypes)), strict=True
    ):
        if kind != wanted or kind == np.dtype(object):
            rows[name] = _typed_like(rows[name], example[name])
    return rows


def _typed_like(column: Any, example: Any) -> Any:
    kind = example.dtype
    # An encoder tells None from NaN.
    gap = next(iter(example[example.isna()]), np.nan) if kind.name == "object" else np.nan
    values = column.astype(object).where(column.notna(), gap)
    if kind.name == "category":
        unseen = values[values.notna() & ~values.isin(kind.categories)].unique()
        return values.astype(pd.CategoricalDtype([*kind.categories, *unseen], kind.ordered))
    if kind.kind not in "biuf":
        return values.astype(kind)
    numbers = values.astype(float)
    fits = numbers.isin([0, 1]) if kind.kind == "b" else numbers % 1 == 0
    if kind.kind == "f" or not fits.all():
        return numbers
    return numbers.astype(kind) if kind.kind == "b" else pd.to_numeric(values).astype(np.int64)
