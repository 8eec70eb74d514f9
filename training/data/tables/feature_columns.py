"""A table's columns as numeric and categorical features."""

import hashlib
import json
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cached_property

from model_store.errors import InputError
from model_store.inputs import Feature, Row, RowSpec
from model_store.inputs.scores import missing_scores_hint
from model_store.spelling import DECIMAL_MARKS, DecimalMark, fold, quoted
from training.data.dataset import DataError, Indices
from training.data.images import IMAGE_SUFFIXES
from training.data.options import DataOptions
from training.data.tables.cell_inputs import INDEX_COLUMNS
from training.data.tables.column_survey import ColumnSurvey, HiddenNumbers, aliases, plain_cell
from training.data.tables.table import Table, find_column, require_column


class FeatureColumns:
    """A table's rows of features. With `features`, those of a model, the columns and their types are given.

    Without, they are all columns but those whose folded names are `taken`.
    """

    kind = "row"

    def __init__(self, table: Table, options: DataOptions, features: Sequence[Feature] | None, taken: Set[str]) -> None:
        self._table = table
        self.notices: list[str] = []
        surveys = _given_columns(table, features) if features else self._spare_columns(options, taken)
        self._survey(surveys)
        surveys = self._with_hidden_numbers(surveys)
        for survey in surveys:
            self._check(survey, must_be_numeric=bool(features) and not survey.categorical)
        if not features:
            surveys = self._usable(surveys)
        self._columns = [survey.column for survey in surveys]
        shown = {mark for survey in surveys if survey.numeric for mark in survey.marks}
        # As this table spells them, which may not be as the model's table did.
        self.found = tuple(self._feature(survey, options.decimal, shown) for survey in surveys)
        self._spec = RowSpec(features=tuple(map(_with_mark, features or self.found, self.found)))
        if not features:
            self.notices += [
                f"The column {each.name!r} has no empty cell, so null in a request is read as its category {null!r}."
                for each in self.found
                if (null := each.read(None))
            ]
        self._readers = [
            own if own.categories is None else given for own, given in zip(self.found, self._spec.features, strict=True)
        ]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(b"".join(self._table.digests()))
        digest.update(json.dumps([self._columns, [each.model_dump() for each in self._readers], len(self)]).encode())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, indices: Indices) -> Iterator[Row]:
        names = [feature.name for feature in self._spec.features]
        for cells in self._table.cells(self._columns, indices):
            yield dict(zip(names, map(Feature.read, self._readers, map(plain_cell, cells)), strict=True))

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def default_spec(self) -> RowSpec:
        return self._spec

    def _spare_columns(self, options: DataOptions, taken: Set[str]) -> list[ColumnSurvey]:
        table = self._table
        taken = taken | INDEX_COLUMNS
        columns = [column for column in table.columns if fold(column) not in taken]
        for name, count in Counter(map(fold, columns)).items():
            if count > 1:
                raise DataError(f"{table.path} has {count} columns called {name!r}; rename all but one")
        categorical = {require_column(table, name, "--categorical") for name in options.categorical}
        return [
            ColumnSurvey(each, Feature(name=each, categories=()) if each in categorical else None) for each in columns
        ]

    def _survey(self, surveys: Sequence[ColumnSurvey]) -> None:
        rows = self._table.cells([survey.column for survey in surveys], range(len(self))) if surveys else ()
        for row, cells in enumerate(rows):
            for survey, cell in zip(surveys, cells, strict=True):
                try:
                    survey.add(row, plain_cell(cell))
                except InputError as error:
                    raise DataError(f"{self.describe(row)}, column {survey.column!r}: {error}") from None

    def _with_hidden_numbers(self, surveys: Sequence[ColumnSurvey]) -> list[ColumnSurvey]:
        """Surveys again those columns whose words prove to be gaps, or numbers with a unit."""
        again = {}
        for survey in surveys:
            if survey.feature or not survey.words or 2 * survey.with_unit > survey.words:
                continue
            hidden = HiddenNumbers(survey)
            if survey.numbers and (unit := hidden.unit()):
                # 5k is not 5, and nothing says that the bare numbers are in the same unit.
                raise DataError(
                    f"{survey.where(self._table, 'number')}, where other cells have the unit {unit!r}; save it as plain"
                    " numbers, with no unit, or name the column after --categorical"
                )
            if feature := hidden.as_numeric():
                again[survey.column] = ColumnSurvey(survey.column, feature)
            elif hidden.doubtful():
                self.notices.append(
                    f"Warning: the column {survey.column!r} is read as categories, since it has cells such as"
                    f" {survey.first['word'][1][:60]!r}. If it holds amounts, save it as plain numbers; if not, name it"
                    " after --categorical."
                )
        self._survey(list(again.values()))
        return [again.get(survey.column, survey) for survey in surveys]

    def _check(self, survey: ColumnSurvey, must_be_numeric: bool) -> None:
        if "word" not in survey.first:
            return
        if 2 * survey.with_unit > survey.words:
            raise DataError(f"{survey.where(self._table, 'unit')}; save it as plain numbers, with no unit or brackets")
        if must_be_numeric:
            raise DataError(f"{survey.where(self._table, 'word')}, where the model takes a number")
        if survey.numeric:
            raise DataError(
                f"{survey.where(self._table, 'word')}, which mostly holds numbers; correct or empty that cell,"
                " or name the column after --categorical"
            )
        if survey.first["word"][1].lower().endswith(IMAGE_SUFFIXES):
            raise DataError(
                f"{survey.where(self._table, 'word')}; name that column with --image-column, or --ignore it"
            )

    def _usable(self, surveys: Sequence[ColumnSurvey]) -> list[ColumnSurvey]:
        usable = [survey for survey in surveys if survey.numbers or survey.words]
        if not usable:
            raise DataError(f"{self._table.path} has no column 'image' (--image-column), and no features")
        if empty := [survey.column for survey in surveys if not survey.numbers and not survey.words]:
            self.notices.append(f"These columns hold no values, and are left out: {quoted(empty)}.")
        prose = [survey.column for survey in usable if survey.looks_like_prose()]
        if prose and all(survey.column in prose or survey.looks_like_id() for survey in usable):
            raise DataError(
                f"the column {prose[0]!r} of {self._table.path} holds free text, from which a model of rows learns"
                f" nothing. To classify the text, add --text-column {shlex.quote(prose[0])}"
            )
        self.notices += [
            f"Warning: the column {column!r} holds free text, from which a model of rows learns nothing. To classify"
            f" the text instead, add --text-column {shlex.quote(column)}; or leave it out with --ignore."
            for column in prose
        ]
        self.notices += [
            f"Warning: the column {survey.column!r} looks like an id. A model may learn the order of the rows from it,"
            " and every request would have to send it. Leave it out with --ignore."
            for survey in usable
            if survey.looks_like_id() and survey.column not in prose
        ]
        return usable

    def _feature(self, survey: ColumnSurvey, given: DecimalMark | None, in_table: set[DecimalMark]) -> Feature:
        name, known = survey.column.strip(), survey.feature or Feature(name=survey.column)
        if not survey.numeric:
            categories = survey.categories()
            mark = given or ("comma" if in_table == {"comma"} else "point")
            return Feature(
                name=name, categories=categories, aliases=aliases(categories, mark, survey.stand_in_for_null())
            )
        if known.unit:
            self.notices.append(f"The column {name!r} is read as numbers, without the unit {known.unit!r}.")
        if gaps := survey.unusual_gaps:
            self.notices.append(
                f"In the column {name!r}, {gaps.total():,} of {len(self):,} cells are read as missing: {quoted(gaps)}."
            )
        return Feature(name=name, decimal=self._mark(survey, given, in_table), unit=known.unit, gaps=known.gaps)

    def _mark(self, survey: ColumnSurvey, given: DecimalMark | None, in_table: set[DecimalMark]) -> DecimalMark | None:
        """Returns a column's decimal mark: by the flag, else its own cells, else the other columns if they agree."""
        if given and (others := survey.marks - {given}):
            raise DataError(f"{survey.where(self._table, others.pop())}, which is no number with --decimal {given}")
        if len(survey.marks) > 1:
            point, comma = (survey.where(self._table, mark) for mark in DECIMAL_MARKS)
            raise DataError(f"{point}, but {comma}; write all its numbers with one decimal mark")
        return given or survey.decimal_mark(self._table, in_table, None)


def with_categories_of(features: Sequence[Feature], tables: Sequence[FeatureColumns]) -> RowSpec:
    """Adds the categories that these tables, which were read with these features, have brought."""
    grown = []
    for feature, *found in zip(features, *(table.found for table in tables), strict=True):
        if feature.categories is None:
            grown.append(feature)
            continue
        names = {fold(name): name for each in (*found, feature) for name in each.categories or ()}
        categories = tuple(sorted(names.values()))
        spellings = dict(aliases(categories, "point")) | dict(feature.aliases)
        grown.append(Feature(name=feature.name, categories=categories, aliases=tuple(sorted(spellings.items()))))
    return RowSpec(features=tuple(grown))


def _with_mark(given: Feature, found: Feature) -> Feature:
    """Gives a feature the table's decimal mark. A classifier from elsewhere names its features, but has no mark."""
    return given.model_copy(update={"decimal": given.decimal or found.decimal})


def _given_columns(table: Table, features: Sequence[Feature]) -> list[ColumnSurvey]:
    surveys = []
    for feature in features:
        if (column := find_column(table, feature.name)) is None:
            lack = f"{table.path} lacks the feature {feature.name!r}; its columns are {quoted(table.columns)}"
            raise DataError(lack + missing_scores_hint([feature.name]))
        surveys.append(ColumnSurvey(column, feature))
    return surveys
