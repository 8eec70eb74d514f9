"""A table that says where each label came from, as `python -m service.export cases` writes it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from model_store.cases_table import EXPERT, ID, IMAGE, LABEL, LABEL_SOURCE, from_cell, from_column, role
from model_store.inputs import Feature
from model_store.spelling import fold
from training.data.dataset import DataError, Indices, Inputs, Source
from training.data.feature_table import TableRows
from training.data.image_table import TableImages
from training.data.options import DataOptions
from training.data.table import Table, find_column, require_column, text_column

_BOOLEANS = {"True": "1", "False": "0"}


class _Decoded:
    """Some of a table's columns, with names and cells as the service was sent them."""

    def __init__(self, table: Table, columns: Sequence[str], features: Sequence[Feature] = ()) -> None:
        self._table, self._written, self.path = table, columns, table.path
        self.columns: Sequence[str] = [role(column) or from_column(column) for column in columns]
        self._numeric = {fold(feature.name) for feature in features if feature.categories is None}

    def __len__(self) -> int:
        return len(self._table)

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        written = [self._written[self.columns.index(column)] for column in columns]
        numeric = [fold(column) in self._numeric for column in columns]
        return (tuple(map(_decode, cells, numeric)) for cells in self._table.cells(written, indices))

    def describe(self, index: int) -> str:
        return self._table.describe(index)


def _decode(cell: object, numeric: bool) -> object:
    if not isinstance(cell, str):
        return cell
    text = from_cell(cell)
    if numeric:
        # The service takes whatever float() does for a number, which is more than a table's reader would.
        with suppress(ValueError):
            return float(_BOOLEANS.get(text, text))
    return text


def holds_cases(table: Table, options: DataOptions) -> bool:
    return LABEL_SOURCE in map(role, table.columns) and LABEL_SOURCE not in map(role, options.ignore)


def read_cases(table: Table, options: DataOptions, features: Sequence[Feature] | None) -> Source:
    """Its columns have fixed names, so flags that were meant for the original data do no harm here."""
    ignored = set(map(fold, options.ignore))
    own = _Decoded(table, [column for column in table.columns if role(column)])

    def optional(name: str) -> list[str] | None:
        column = find_column(own, name)
        return None if column is None else text_column(own, column)

    labels = text_column(own, require_column(own, LABEL, f"which goes with {LABEL_SOURCE}"))
    if not labels:
        raise DataError(f"{table.path} has no rows")
    inputs: Inputs
    notices: Sequence[str] = ()
    if image_column := find_column(own, IMAGE):
        inputs = TableImages(own, image_column)
    else:
        rest = _Decoded(table, [column for column in table.columns if not role(column)], features or ())
        categorical = tuple(name for name in options.categorical if find_column(rest, name))
        inputs = rows = TableRows(rest, DataOptions(categorical=categorical, decimal="point"), features, ignored)
        notices = rows.notices
    expert_labelled = _expert_labelled(table, optional(LABEL_SOURCE) or [])
    splits = None if "split" in ignored else optional("split")
    return Source(inputs, labels, optional(EXPERT), splits, tuple(notices), expert_labelled, optional(ID))


def _expert_labelled(table: Table, cells: list[str]) -> NDArray[np.bool_]:
    for cell in dict.fromkeys(cells):
        if fold(cell) not in ("truth", "expert"):
            raise DataError(
                f"{table.describe(cells.index(cell))} has the {LABEL_SOURCE} {cell[:60]!r}; write truth or expert,"
                f" or pass `--ignore {LABEL_SOURCE}` if every label is the truth"
            )
    return np.array([fold(cell) == "expert" for cell in cells])
