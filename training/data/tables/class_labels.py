"""Hugging Face's ClassLabel columns: integers, with their names in the Parquet metadata, and −1 for no class."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from model_store.spelling import fold, tidy
from training.data.dataset import DataError, Indices, Source
from training.data.tables.label_columns import label_cells, names_expert
from training.data.tables.parquet_table import ParquetPart, ParquetTable
from training.data.tables.table import Table, TableView, require_column
from training.options.data import DataOptions

_NO_CLASS = "-1"


class NamedClasses(TableView):
    """A table with its labels and answers by name, and without the rows that have no label.

    A model whose `classes` have none of these names was fitted on the integers, and gets those.
    """

    def __init__(
        self, table: Table, names: dict[str, list[str]], options: DataOptions, classes: Sequence[str] | None
    ) -> None:
        super().__init__(table)
        label = require_column(table, options.label_column, "--label-column")
        self.classes = tuple(names.get(label, ()))
        self._names: dict[str, dict[str, str | None]] = {}
        for column in table.columns:
            answers = fold(column) == fold(options.expert_column) or names_expert(column)
            # An expert's column that was added later has the label's integers, but no names of its own.
            if (column == label or answers) and (own := names.get(column, self.classes)):
                usable = classes is None or not set(map(fold, own)).isdisjoint(map(fold, classes))
                self._names[column] = {str(index): name if usable else str(index) for index, name in enumerate(own)}
                self._names[column][_NO_CLASS] = None
        if self.classes:
            self._leave_out_unlabelled(label)

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        names = [self._names.get(column) for column in columns]
        for cells in super().cells(columns, indices):
            yield tuple(_named(cell, own) if own else cell for own, cell in zip(names, cells, strict=True))

    def _leave_out_unlabelled(self, label: str) -> None:
        cells = label_cells(self._table, label, self.classes)
        for cell in dict.fromkeys(cells):
            if cell and tidy(cell) not in self._names[label] and cell not in self.classes:
                where = self._table.describe(cells.index(cell))
                raise DataError(f"{where} has the label {cell[:60]!r}, but the file names {len(self.classes)} classes")
        rows = [row for row, cell in enumerate(cells) if tidy(cell) == _NO_CLASS]
        if cells and len(rows) == len(cells):
            raise DataError(f"every row of {self.path} has the label -1, which means that it has no label")
        if rows:
            notice = f"{len(rows):,} rows of {self.path} have the label -1, which means no label, and are left out."
            self.leave_out(rows, notice)


def _named(cell: object, names: dict[str, str | None]) -> object:
    return [_named(each, names) for each in cell] if isinstance(cell, list) else names.get(tidy(str(cell)), cell)


def class_names(table: Table) -> dict[str, list[str]]:
    """Returns the class names of each column that has some in the table's metadata."""
    parts = table.parts if isinstance(table, ParquetTable) else []
    found: dict[str, list[str]] = {}
    for part in parts:
        for column, names in _stated_names(part).items():
            if found.setdefault(column, names) != names:
                raise DataError(f"{part.path} has other class names for {column!r} than the parts before it")
    return found


def with_names(source: Source, stated: Sequence[str]) -> Source:
    """Gives the `stated` names to a source that has only their integers, as an export from such a model does."""
    if not stated or any(name.isdigit() for name in stated):
        return source
    names = {str(index): name for index, name in enumerate(stated)}

    def named(cells: Sequence[str]) -> list[str]:
        return [names.get(tidy(cell), cell) for cell in cells]

    answers = {name: named(cells) for name, cells in source.answers.items()}
    return replace(source, labels=named(source.labels), answers=answers)


def in_stated_order(classes: Sequence[str], stated: Sequence[str]) -> tuple[str, ...]:
    places = {fold(name): index for index, name in enumerate(stated)}
    return tuple(sorted(classes, key=lambda name: places.get(fold(name), len(places))))


def _stated_names(part: ParquetPart) -> dict[str, list[str]]:
    try:
        metadata = json.loads((part.schema.metadata or {}).get(b"huggingface", b"{}"))
        features = metadata.get("info", {}).get("features") or {}
        # A list of labels has their names one level down.
        inner = {column: each.get("feature", each) for column, each in features.items() if isinstance(each, dict)}
        return {
            column: _distinct([str(name) for name in feature["names"]])
            for column, feature in inner.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
        }
    except (ValueError, AttributeError, TypeError) as error:
        raise DataError(f"the Hugging Face metadata of {part.path}, which names its classes, is damaged") from error


def _distinct(names: list[str]) -> list[str]:
    """Numbers the names that occur twice. ImageNet has two classes called crane, the bird and the machine."""
    counts = Counter(map(fold, names))
    return [name if counts[fold(name)] == 1 else f"{name} ({index})" for index, name in enumerate(names)]
