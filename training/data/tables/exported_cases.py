"""A table that says where each label came from, as `python -m service.export cases` writes it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from numpy.typing import NDArray

from model_store.errors import InputError
from model_store.inputs import Feature
from model_store.inputs.row import sent_as_text
from model_store.spelling import fold, point_may_be_thousands
from model_store.table_format import (
    EXPERT,
    ID,
    IMAGE,
    LABEL,
    LABEL_SOURCE,
    SAMPLING_PROBABILITY,
    from_cell,
    from_column,
    role,
)
from training.data.dataset import DataError, Indices, Inputs, Source
from training.data.tables.cell_inputs import TableImages, TableTexts, is_lone_text
from training.data.tables.feature_columns import FeatureColumns
from training.data.tables.label_columns import by_expert, expert_columns
from training.data.tables.table import Table, TableView, find_column, require_column, text_column
from training.options.data import DataOptions

_BOOLEANS = {"True": "1", "False": "0"}
_LEAST_CHANCE = 1e-9  # Keeps every sum of weights finite.


class _DecodedCases(TableView):
    """Some of a table's columns, with names and cells as the service was sent them."""

    def __init__(self, table: Table, columns: Sequence[str], features: Sequence[Feature] = ()) -> None:
        super().__init__(table)
        self._written = columns
        self.columns = [role(column) or _feature_name(column) for column in columns]
        self._features = {fold(feature.name): feature for feature in features}

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        written = [self._written[self.columns.index(column)] for column in columns]
        decoders: list[Callable[[str], object]] = [
            from_cell if role(each) else partial(_value, self._features.get(fold(_feature_name(each))))
            for each in written
        ]
        for cells in self._table.cells(written, indices):
            yield tuple(
                decode(cell) if isinstance(cell, str) else cell for decode, cell in zip(decoders, cells, strict=True)
            )


def _feature_name(column: str) -> str:
    return from_column(from_cell(column))


def _value(feature: Feature | None, cell: str) -> object:
    """Returns a cell as it was sent. A number sent as one has a decimal point, whatever the feature's mark is."""
    marked = sent_as_text(cell := from_cell(cell))
    text = marked or cell
    if feature and (feature.is_text or feature.categories is not None):
        return text
    if not marked:
        with suppress(ValueError):
            number = float(_BOOLEANS.get(text, text) if feature else text)
            # With no feature to go by, text such as 007 may be a category.
            if feature or str(number) == text or point_may_be_thousands(text):
                return number
    # What the feature can't read is left for the survey, which names its line.
    with suppress(InputError):
        return feature.read(text) if feature else text
    return text


def holds_cases(table: Table, options: DataOptions) -> bool:
    return LABEL_SOURCE in map(role, table.columns) and LABEL_SOURCE not in map(role, options.ignore)


def read_cases(table: Table, options: DataOptions, features: Sequence[Feature] | None) -> Source:
    """Reads an export. Its columns have fixed names, so flags that were meant for the original data do no harm."""
    ignored = set(map(fold, options.ignore))
    own = _DecodedCases(table, [column for column in table.columns if role(column)])

    def optional(name: str) -> list[str] | None:
        column = find_column(own, name)
        return None if column is None else text_column(own, column)

    labels = text_column(own, require_column(own, LABEL, f"which goes with {LABEL_SOURCE}"))
    if not labels:
        raise DataError(f"{table.path} has no rows")
    team = expert_columns(table, features, ())
    named = {each: list(map(from_cell, text_column(table, each))) for each in team if fold(each) not in ignored}
    inputs: Inputs
    notices: Sequence[str] = ()
    columns = [column for column in table.columns if not role(column) and column not in team]
    if image_column := find_column(own, IMAGE):
        inputs = TableImages(own, image_column)
    elif not features and is_lone_text(columns, options):
        inputs = TableTexts(_DecodedCases(table, columns, [Feature(name=columns[0], is_text=True)]), columns[0])
    else:
        categorical, texts = (
            tuple(name for name in map(_feature_name, columns) if fold(name) in map(fold, chosen))
            for chosen in (options.categorical, options.text_column)
        )
        as_sent = [Feature(name=name, categories=()) for name in (*categorical, *texts)]
        rest = _DecodedCases(table, columns, features or as_sent)
        reading = DataOptions(categorical=categorical, text_column=texts, decimal=None if features else options.decimal)
        inputs = rows = FeatureColumns(rest, reading, features, ignored)
        notices = rows.notices
    expert_labelled = _expert_labelled(table, optional(LABEL_SOURCE) or [])
    splits = None if "split" in ignored else optional("split")
    answers = by_expert(table, optional(EXPERT), named)
    weights = _weights(optional(SAMPLING_PROBABILITY) or [], answers.values())
    return Source(
        inputs, labels, answers, splits, tuple(notices), expert_labelled, optional(ID), exported=True, weights=weights
    )


def _weights(chances: Sequence[str], answers: Iterable[Sequence[str]]) -> NDArray[np.float64] | None:
    """Returns how many requests each case stands for, or None if they count alike.

    An answer of the model's that wasn't audited is here because its truth was sent, and nothing says how likely that
    was. The audits stand for it already, so it gets no weight, unless most such requests are here themselves.
    """
    weights = np.ones(len(chances))
    for row, (chance, *given) in enumerate(zip(chances, *answers, strict=False)):
        with suppress(ValueError):
            if 0 <= (value := float(chance.replace(",", "."))) < 1:
                weights[row] = 1 / max(value, _LEAST_CHANCE) if value and any(map(fold, given)) else 0
    unseen = (weights[weights > 1] - 1).sum()
    return weights if unseen > 2 * (weights == 0).sum() else None


def _expert_labelled(table: Table, cells: list[str]) -> NDArray[np.bool_]:
    for cell in dict.fromkeys(cells):
        if fold(cell) not in ("truth", "expert"):
            raise DataError(
                f"{table.describe(cells.index(cell))} has the {LABEL_SOURCE} {cell[:60]!r}; write truth or expert,"
                f" or pass `--ignore {LABEL_SOURCE}` if every label is the truth"
            )
    return np.array([fold(cell) == "expert" for cell in cells])
