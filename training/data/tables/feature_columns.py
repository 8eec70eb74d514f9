"""A table's columns as features: numbers, categories, dates and texts."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cached_property

from model_store.inputs import Feature, Row, RowSpec
from model_store.inputs.dates import DateOrder
from model_store.inputs.scores import missing_scores_hint
from model_store.spelling import DECIMAL_MARKS, DecimalMark, fold, quoted
from training.data.dataset import DataError, Indices
from training.data.images import IMAGE_SUFFIXES
from training.data.tables.cell_inputs import INDEX_COLUMNS, named_texts, unread_notices
from training.data.tables.cell_values import column_values
from training.data.tables.column_survey import ColumnSurvey, HiddenNumbers, TextSurvey, aliases
from training.data.tables.date_survey import DateSurvey, HiddenDates, shown_orders
from training.data.tables.free_text import holds_free_text
from training.data.tables.table import Table, column_batches, find_column, require_column
from training.options.data import DataOptions


class FeatureColumns:
    """A table's rows of features. With `features`, those of a model, the columns and their types are given.

    Without, they are all columns but those whose folded names are `taken`. If that leaves one of free text, and at most
    ids beside it, `lone_text` names it, and it is the only feature.
    """

    kind = "row"

    def __init__(self, table: Table, options: DataOptions, features: Sequence[Feature] | None, taken: Set[str]) -> None:
        self._table = table
        self.notices: list[str] = []
        surveys = _given_columns(table, features) if features else self._spare_columns(options, taken)
        survey_columns(table, surveys, len(table))
        surveys = self._with_hidden_types(surveys)
        self.lone_text = None if features else _lone_text(surveys)
        if self.lone_text is not None:
            self.notices = unread_notices(self.lone_text, [survey.column for survey in surveys])
            surveys = [survey for survey in surveys if survey.column == self.lone_text]
        for survey in surveys:
            self._check(survey, must_be_numeric=bool(features) and survey.numeric)
        if not features:
            surveys = self._usable(surveys)
        self._columns = [survey.column for survey in surveys]
        shown = {mark for survey in surveys if survey.numeric for mark in survey.marks}
        orders = shown_orders(surveys)
        # As this table spells them, which may not be as the model's table did.
        self.found = tuple(self._feature(survey, options.decimal, shown, orders) for survey in surveys)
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
        for columns in column_batches(self._table, self._columns, indices):
            rows = zip(*map(column_values, self._readers, columns), strict=True)
            yield from (dict(zip(names, row, strict=True)) for row in rows)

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
        stated = {each: Feature(name=each, categories=()) for each in categorical}
        stated |= {each: Feature(name=each.strip(), is_text=True) for each in named_texts(table, options, columns)}
        return [new_survey(each, stated.get(each)) for each in columns]

    def _with_hidden_types(self, surveys: Sequence[ColumnSurvey]) -> list[ColumnSurvey]:
        """Surveys again those columns whose words prove to be no categories."""
        found = {each.column: self._hidden_type(each) for each in surveys if each.words and not each.feature}
        again = {column: new_survey(column, feature) for column, feature in found.items() if feature}
        survey_columns(self._table, list(again.values()), len(self))
        return [again.get(survey.column, survey) for survey in surveys]

    def _hidden_type(self, survey: ColumnSurvey) -> Feature | None:
        """Returns the feature for words that are dates, free text, or numbers with a unit or with gaps."""
        if feature := (dates := HiddenDates(survey)).as_dates():
            return feature
        if 2 * survey.with_unit > survey.words:
            return None
        hidden = HiddenNumbers(survey)
        if survey.numbers and (unit := hidden.unit()):
            # 5k is not 5, and nothing says that the bare numbers are in the same unit.
            raise DataError(
                f"{survey.where(self._table, 'number')}, where other cells have the unit {unit!r}; save it as plain"
                " numbers, with no unit, or name the column after --categorical"
            )
        if feature := hidden.as_numeric():
            return feature
        if holds_free_text(survey):
            return Feature(name=survey.column.strip(), is_text=True)
        dates.check_readable(self._table)
        if dates.doubtful():
            cell, advice = dates.others[0], "If it holds dates, write them as 2026-03-24"
        elif hidden.doubtful():
            cell, advice = survey.first["word"][1], "If it holds amounts, save it as plain numbers"
        else:
            return None
        self.notices.append(
            f"Warning: the column {survey.column!r} is read as categories, since it has cells such as {cell[:60]!r}."
            f" {advice}; if not, name it after --categorical."
        )
        return None

    def _check(self, survey: ColumnSurvey, must_be_numeric: bool) -> None:
        if isinstance(survey, DateSurvey):
            survey.check(self._table)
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
        self.notices += [
            f"Warning: the column {survey.column!r} looks like an id. A model may learn the order of the rows from it,"
            " and every request would have to send it. Leave it out with --ignore."
            for survey in usable
            if _is_id(survey)
        ]
        return usable

    def _feature(
        self, survey: ColumnSurvey, given: DecimalMark | None, in_table: set[DecimalMark], orders: set[DateOrder]
    ) -> Feature:
        name, known = survey.column.strip(), survey.feature or Feature(name=survey.column)
        if isinstance(survey, TextSurvey):
            return Feature(name=name, is_text=True)
        if isinstance(survey, DateSurvey):
            if known.gaps:
                self.notices.append(f"In the column {name!r}, these are read as no date: {quoted(known.gaps)}.")
            return Feature(name=name, gaps=known.gaps, dates=survey.dates(self._table, orders))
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


def new_survey(column: str, feature: Feature | None) -> ColumnSurvey:
    if feature and feature.dates:
        return DateSurvey(column, feature)
    return (TextSurvey if feature and feature.is_text else ColumnSurvey)(column, feature)


def survey_columns(table: Table, surveys: Sequence[ColumnSurvey], rows: int) -> None:
    """Adds the cells of the table's first `rows` to the survey of each column."""
    start = 0
    for columns in column_batches(table, [survey.column for survey in surveys], range(rows)):
        for survey, cells in zip(surveys, columns, strict=True):
            survey.add_all(start, cells, table.describe)
        start += len(columns[0])


def _is_id(survey: ColumnSurvey) -> bool:
    return not isinstance(survey, TextSurvey | DateSurvey) and survey.looks_like_id()


def _lone_text(surveys: Sequence[ColumnSurvey]) -> str | None:
    useful = [each for each in surveys if (each.numbers or each.words) and (each.categorical or not _is_id(each))]
    return useful[0].column if len(useful) == 1 and isinstance(useful[0], TextSurvey) else None


def with_categories_of(features: Sequence[Feature], tables: Sequence[FeatureColumns]) -> RowSpec:
    """Adds the categories and the dates that these tables, which were read with these features, have brought."""
    grown = []
    for feature, *found in zip(features, *(table.found for table in tables), strict=True):
        if feature.categories is None:
            dates = feature.dates and feature.dates.spanning(each.dates for each in found if each.dates)
            grown.append(feature.model_copy(update={"dates": dates}))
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
        surveys.append(new_survey(column, feature))
    return surveys
