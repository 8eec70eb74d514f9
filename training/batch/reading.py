"""A table or a folder as batches of the caller's columns, and those as a bundle's inputs."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from joblib.externals.loky import cpu_count

from model_store.errors import InputError
from model_store.inputs import KINDS, Feature, ImageSpec, InputSpec
from model_store.inputs.in_bulk import Cells, Encoded, encode_columns, encode_each, plain_value
from model_store.inputs.python_values import cell_reader, file_bytes, input_columns
from model_store.inputs.scores import missing_scores_hint
from model_store.manifest import Manifest
from model_store.spelling import DecimalMark, quoted
from model_store.table_format import from_cell
from training.data.dataset import DataError, naming_unreadable
from training.data.images import IMAGE_SUFFIXES
from training.data.sources import TABLE_FORMATS, open_table
from training.data.sources.folders import files_in
from training.data.tables.column_survey import ColumnSurvey
from training.data.tables.date_survey import DateSurvey, shown_orders
from training.data.tables.exported_cases import holds_cases
from training.data.tables.feature_columns import new_survey
from training.data.tables.parquet_table import ParquetTable
from training.data.tables.table import Table, column_batches, find_column
from training.data.tables.totals import total_rows
from training.options.data import DataOptions

# Lists of cells, or Arrow's arrays where the table has types to keep.
Batch = Sequence[Any]

_CHOICES = f"it takes {TABLE_FORMATS}, or a folder of images, .txt files or Parquet parts"
_SUFFIXES = {"image": IMAGE_SUFFIXES, "text": (".txt",)}
_NO_VALUES = "the row has no value for any of the model's features"
_TOTALS = "the row sums up the rows above it, and is no input"
_ROWS_SURVEYED = 500
# Each may hold a large photo in memory.
_MOST_THREADS = 8
_THREADED_PIXELS = 64 * 64


def cells_of(column: Any) -> Cells:
    cells: Cells = column.to_pylist() if isinstance(column, pyarrow.Array) else column
    return cells


class TableInputs:
    """A table to score, whose columns are passed through beside the decisions."""

    def __init__(self, table: Table, manifest: Manifest, column: str | None, decimal: DecimalMark | None) -> None:
        self._table, self._spec, self._decimal = table, manifest.input, decimal
        self.columns, self.notices, self.features = list(table.columns), list(table.notices), self._spec.features
        self.schema = table.schema if isinstance(table, ParquetTable) else None
        names = [column] if column else input_columns(manifest)
        found = [find_column(table, name) for name in names]
        if missing := [name for name, each in zip(names, found, strict=True) if each is None]:
            advice = missing_scores_hint(missing) if self._spec.features else "; name another with --column"
            raise DataError(f"{table.path} lacks {quoted(missing)}; its columns are {quoted(table.columns)}{advice}")
        self._positions = [self.columns.index(each) for each in found if each is not None]
        self._totals = total_rows(table)

    def __len__(self) -> int:
        return len(self._table)

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def batches(self) -> Iterator[Batch]:
        table, size = self._table, KINDS[self._spec.kind].batch_rows
        if isinstance(table, ParquetTable):
            yield from table.batches(size)
            return
        rows = table.cells(table.columns, range(len(table)))
        if holds_cases(table, DataOptions()):
            rows = (tuple(from_cell(cell) if isinstance(cell, str) else cell for cell in row) for row in rows)
        while batch := list(islice(rows, size)):
            yield list(zip(*batch, strict=True))

    def encode(self, batch: Batch, start: int) -> Encoded:
        """Encodes a batch, whose first row has the index `start`."""
        columns = [cells_of(batch[position]) for position in self._positions]
        if self._spec.features:
            encoded = encode_columns(self._spec, columns, self._readers)
            encoded.errors.update(dict.fromkeys(self._without_values(columns, encoded), _NO_VALUES))
        else:
            read = cell_reader(self._spec, self._table.path.parent)
            encoded = encode_each(self._spec, columns[0], read, _threads(self._spec))
        encoded.errors.update({row - start: _TOTALS for row in self._totals if 0 <= row - start < len(columns[0])})
        return encoded

    def _without_values(self, columns: Sequence[Cells], encoded: Encoded) -> list[int]:
        rows = np.arange(len(encoded.tensors))
        for feature, cells, values in zip(self.features, columns, encoded.codes.T, strict=True):
            if feature.read(None) is None:
                rows = rows[np.isnan(values[rows])]
            else:  # An empty cell is encoded as a category, such as NA.
                rows = rows[np.array([_is_empty(cells[row]) for row in rows.tolist()], bool)]
        return list(rows.tolist())

    @cached_property
    def _readers(self) -> list[Feature]:
        """The features with this table's decimal marks and order of dates.

        A mark is the flag's, else that of the first rows, else as fitted. An order is that of all rows, else as fitted.
        """
        pairs = zip(self._positions, self.features, strict=True)
        surveys = {each.name: new_survey(self.columns[at], each) for at, each in pairs}
        numbers = [] if self._decimal else [each for each in surveys.values() if each.numeric]
        dates = [each for each in surveys.values() if isinstance(each, DateSurvey)]
        self._survey(numbers, min(len(self), _ROWS_SURVEYED))
        self._survey(dates, len(self))  # A table in order of time may not reach a 13th for many rows.
        marks = {mark for each in numbers for mark in each.marks}

        def reader(feature: Feature) -> Feature:
            if isinstance(survey := surveys[feature.name], DateSurvey) and feature.dates:
                order = survey.order(self._table, shown_orders(dates))
                return feature.model_copy(update={"dates": feature.dates.model_copy(update={"order": order})})
            mark = self._decimal or survey.decimal_mark(self._table, marks, feature.decimal)
            return feature.model_copy(update={"decimal": mark})

        return list(map(reader, self.features))

    def _survey(self, surveys: Sequence[ColumnSurvey], rows: int) -> None:
        """Surveys the text in the first `rows`. Any other cell shows no mark or order, and can fail only its row."""
        start = 0
        for columns in column_batches(self._table, [each.column for each in surveys], range(rows)):
            for survey, cells in zip(surveys, columns, strict=True):
                survey.add_all(start, [cell if isinstance(cell, str) else None for cell in cells], self.describe)
            start += len(columns[0])


class FolderInputs:
    """A folder of images or texts to score. Its one column is each file's path within the folder."""

    schema = None
    features = ()

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._spec, self.columns = folder, manifest.input, ["file"]
        if (suffixes := _SUFFIXES.get(self._spec.kind)) is None:
            raise DataError(f"this model takes a table, and the folder {folder} has no Parquet parts of one")
        files = [each.as_posix() for each in files_in(folder)]
        self._files = [each for each in files if each.lower().endswith(suffixes)]
        if not self._files:
            raise DataError(f"{folder} has no {'images' if self._spec.kind == 'image' else '.txt files'}")
        others = [each for each in files if not each.lower().endswith(suffixes)]
        self.notices = [f"Left out of {folder}, as no {self._spec.kind}s: {quoted(others)}."] if others else []

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, index: int) -> str:
        return str(self._folder / self._files[index])

    def batches(self) -> Iterator[Batch]:
        size = KINDS[self._spec.kind].batch_rows
        return ([self._files[start : start + size]] for start in range(0, len(self), size))

    def encode(self, batch: Batch, start: int) -> Encoded:
        read: Callable[[str], object] = self._text if self._spec.kind == "text" else self._content
        return encode_each(self._spec, batch[0], read, _threads(self._spec))

    def _content(self, name: str) -> bytes:
        return file_bytes(self._folder / name)

    def _text(self, name: str) -> str:
        try:
            return self._content(name).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text") from None


FileInputs = TableInputs | FolderInputs


def open_inputs(path: Path, manifest: Manifest, column: str | None, decimal: DecimalMark | None) -> FileInputs:
    if column and manifest.input.features:
        raise DataError("--column names a column of images or texts, and this model takes its features by their names")
    options = DataOptions(data=str(path), expected_columns=tuple([column] if column else input_columns(manifest)))
    with naming_unreadable(path):
        table = open_table(path, options, _CHOICES)
        return FolderInputs(path, manifest) if table is None else TableInputs(table, manifest, column, decimal)


def _is_empty(cell: object) -> bool:
    return (value := plain_value(cell)) is None or not str(value).strip()


def _threads(spec: InputSpec) -> int:
    """Returns how many threads should decode. Only Pillow gains by them, and only on images that aren't tiny."""
    if not isinstance(spec, ImageSpec) or spec.height * spec.width < _THREADED_PIXELS:
        return 1
    return min(int(cpu_count()), _MOST_THREADS)
