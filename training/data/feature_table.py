"""A table's columns as numeric and categorical features."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import Literal

from model_store.errors import InputError
from model_store.inputs import Feature, Row, RowSpec
from model_store.spelling import fold
from training.data.classes import quoted
from training.data.column_survey import ColumnSurvey, plain_cell
from training.data.dataset import DataError, Indices
from training.data.images import IMAGE_SUFFIXES
from training.data.numbers import DecimalMark, read_number
from training.data.options import DataOptions
from training.data.table import Table, find_column, require_column

_MARKS: tuple[DecimalMark, ...] = ("point", "comma")


class TableRows:
    """With `features`, those of a model, the columns and their types are given rather than found.

    Without, they are all columns but those whose folded names are `taken`.
    """

    def __init__(self, table: Table, options: DataOptions, features: Sequence[Feature] | None, taken: Set[str]) -> None:
        self._table = table
        self.notices: list[str] = []
        surveys = _given_columns(table, features) if features else self._spare_columns(options, taken)
        self._survey(surveys)
        for survey in surveys:
            self._check(survey, must_be_numeric=bool(features) and not survey.categorical)
        if not features:
            surveys = self._usable(surveys)
        self._columns = [survey.column for survey in surveys]
        self.found = tuple(map(_feature, surveys))
        self._spec = RowSpec(features=tuple(features or self.found))
        shown = {mark for survey in surveys if survey.numeric for mark in _MARKS if mark in survey.first}
        self._marks = [self._mark(survey, options.decimal, shown) if survey.numeric else None for survey in surveys]

    @property
    def kind(self) -> Literal["row"]:
        return "row"

    @cached_property
    def fingerprint(self) -> str:
        with self._table.path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(json.dumps([self._columns, self._marks, len(self)]).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, indices: Indices) -> Iterator[Row]:
        names = [feature.name for feature in self._spec.features]
        for cells in self._table.cells(self._columns, indices):
            yield dict(zip(names, map(_value, cells, self._marks), strict=True))

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def default_spec(self) -> RowSpec:
        return self._spec

    def _spare_columns(self, options: DataOptions, taken: Set[str]) -> list[ColumnSurvey]:
        table = self._table
        # pandas saves its index with no name in CSV, and with this one in Parquet.
        taken = {"", "__index_level_0__", *taken}
        columns = [column for column in table.columns if fold(column) not in taken]
        for name, count in Counter(map(fold, columns)).items():
            if count > 1:
                raise DataError(f"{table.path} has {count} columns called {name!r}; rename all but one")
        categorical = {require_column(table, name, "--categorical") for name in options.categorical}
        return [ColumnSurvey(column, column in categorical) for column in columns]

    def _survey(self, surveys: Sequence[ColumnSurvey]) -> None:
        rows = self._table.cells([survey.column for survey in surveys], range(len(self))) if surveys else ()
        for row, cells in enumerate(rows):
            for survey, cell in zip(surveys, cells, strict=True):
                try:
                    survey.add(row, plain_cell(cell))
                except InputError as error:
                    raise DataError(f"{self.describe(row)}, column {survey.column!r}: {error}") from None

    def _where(self, survey: ColumnSurvey, sort: str) -> str:
        row, cell = survey.first[sort]
        return f"{self.describe(row)} has {cell[:60]!r} in the column {survey.column!r}"

    def _check(self, survey: ColumnSurvey, must_be_numeric: bool) -> None:
        if "word" not in survey.first:
            return
        if 2 * survey.with_unit > survey.words:
            raise DataError(f"{self._where(survey, 'unit')}; save it as plain numbers, with no unit or brackets")
        if must_be_numeric:
            raise DataError(f"{self._where(survey, 'word')}, where the model takes a number")
        if survey.numeric:
            raise DataError(
                f"{self._where(survey, 'word')}, which mostly holds numbers; correct or empty that cell,"
                " or name the column after --categorical"
            )
        if survey.first["word"][1].lower().endswith(IMAGE_SUFFIXES):
            raise DataError(f"{self._where(survey, 'word')}; name that column with --image-column, or --ignore it")

    def _usable(self, surveys: Sequence[ColumnSurvey]) -> list[ColumnSurvey]:
        usable = [survey for survey in surveys if survey.numbers or survey.words]
        if not usable:
            raise DataError(f"{self._table.path} has no column 'image' (--image-column), and no features")
        if empty := [survey.column for survey in surveys if not survey.numbers and not survey.words]:
            self.notices.append(f"These columns hold no values, and are left out: {quoted(empty)}.")
        self.notices += [
            f"Warning: the column {survey.column!r} looks like an id. A model may learn the order of the rows from it,"
            " and every request would have to send it. Leave it out with --ignore."
            for survey in usable
            if survey.looks_like_id()
        ]
        return usable

    def _mark(self, survey: ColumnSurvey, given: DecimalMark | None, in_table: set[DecimalMark]) -> DecimalMark:
        """The flag decides, else the column's own cells, else the other columns if they agree."""
        own = {mark for mark in _MARKS if mark in survey.first}
        if given:
            if others := own - {given}:
                raise DataError(f"{self._where(survey, others.pop())}, which is no number with --decimal {given}")
            return given
        if len(own) > 1:
            point, comma = (self._where(survey, mark) for mark in _MARKS)
            raise DataError(f"{point}, but {comma}; write all its numbers with one decimal mark")
        if len(marks := own or in_table) == 1:
            return next(iter(marks))
        if "ambiguous" in survey.first:
            raise DataError(
                f"{self._where(survey, 'ambiguous')}, where the mark may be for decimals or for thousands;"
                " pass --decimal point or --decimal comma"
            )
        return "point"


def with_categories_of(features: Sequence[Feature], tables: Sequence[TableRows]) -> RowSpec:
    """Adds the categories that these tables, which were read with these features, have brought."""
    grown = []
    for feature, *found in zip(features, *(table.found for table in tables), strict=True):
        names = {fold(name): name for each in (*found, feature) for name in each.categories or ()}
        categories = None if feature.categories is None else tuple(sorted(names.values()))
        grown.append(Feature(name=feature.name, categories=categories))
    return RowSpec(features=tuple(grown))


def _given_columns(table: Table, features: Sequence[Feature]) -> list[ColumnSurvey]:
    surveys = []
    for feature in features:
        if (column := find_column(table, feature.name)) is None:
            raise DataError(f"{table.path} lacks the feature {feature.name!r}; its columns are {quoted(table.columns)}")
        surveys.append(ColumnSurvey(column, feature.categories is not None))
    return surveys


def _feature(survey: ColumnSurvey) -> Feature:
    return Feature(name=survey.column.strip(), categories=None if survey.numeric else survey.categories())


def _value(cell: object, mark: DecimalMark | None) -> str | float | None:
    """`mark` is None for a categorical feature. After the survey, any other text among numbers is a gap."""
    value = plain_cell(cell)
    return read_number(value, mark) if mark and isinstance(value, str) else value
