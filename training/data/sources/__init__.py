"""Reads one value of --data, be it a table, a folder or a built-in name, as a Source."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from model_store.inputs import Feature
from model_store.manifest import BUILT_IN_DATA
from model_store.spelling import fold, missing_from
from model_store.table_format import BOOKKEEPING, LABEL_SOURCE, TEXT, role
from training.data.dataset import DataError, Source, naming_unreadable
from training.data.sources.built_in import read_cifar, read_digits, read_synthetic
from training.data.sources.folders import read_folders
from training.data.tables.cell_inputs import TableImages, TableTexts, stated_text
from training.data.tables.class_labels import NamedClasses, class_names
from training.data.tables.csv_table import CsvTable
from training.data.tables.excel_table import ExcelTable
from training.data.tables.exported_cases import holds_cases, read_cases
from training.data.tables.feature_columns import FeatureColumns
from training.data.tables.json_table import JsonTable
from training.data.tables.label_columns import by_expert, expert_columns, label_cells, names_expert
from training.data.tables.parquet_table import PARQUET_SUFFIXES, ParquetTable, parquet_parts
from training.data.tables.table import (
    COMPRESSIONS,
    HeldColumns,
    Table,
    TableView,
    find_column,
    require_column,
    text_column,
)
from training.data.tables.totals import total_rows
from training.options.data import DataOptions

_BUILT_IN: dict[str, Callable[[DataOptions], Source]] = dict(
    zip(BUILT_IN_DATA, (read_digits, read_synthetic, read_cifar, read_cifar), strict=True)
)
_Format = Callable[[Path, DataOptions], Table]
# These may be compressed.
_TEXT_TABLES: dict[str, _Format] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), CsvTable),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), JsonTable),
}
_TABLES: dict[str, _Format] = {
    **dict.fromkeys(PARQUET_SUFFIXES, lambda path, _: ParquetTable(path, [path])),
    **dict.fromkeys((".xlsx", ".xlsm"), ExcelTable),
}
TABLE_FORMATS = "a .csv, .tsv, .json, .jsonl, .xlsx or .parquet table"
_CHOICES = f"--data takes {', '.join(_BUILT_IN)}, a folder of class folders or of Parquet parts, or {TABLE_FORMATS}"


def require_sources(options: DataOptions) -> None:
    """Refuses a source that isn't there, without reading any."""
    for name in options.sources:
        if name not in _BUILT_IN and name not in options.tables:
            with naming_unreadable(path := Path(name).expanduser()):
                _require_path(name, path, _CHOICES)


def _require_path(name: str, path: Path, choices: str) -> None:
    if not name or not path.exists():
        raise DataError(f"there is no file or folder {name!r}; {choices}")


def open_table(path: Path, options: DataOptions, choices: str = _CHOICES) -> Table | None:
    """Opens a table, or returns None for a folder that holds no Parquet parts. `choices` ends an error."""
    if options.data in options.tables:
        return ParquetTable.in_memory(options.data, options.tables[options.data])
    _require_path(options.data, path, choices)
    if path.is_dir():
        parts = parquet_parts(path)
        return ParquetTable(path, parts) if parts else None
    unpacked = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
    table = _TABLES.get(path.suffix.lower()) or _TEXT_TABLES.get(unpacked.suffix.lower())
    if table is None:
        raise DataError(f"{path} is of no known format; {choices}")
    return table(path, options)


class Reader:
    """One value of --data, opened so that an export is known before features are settled. `classes` are a model's."""

    def __init__(self, name: str, options: DataOptions, classes: Sequence[str] | None = None) -> None:
        self.name, self._options = name, options.model_copy(update={"data": name})
        self._path, self._table = Path(name).expanduser(), None
        self.stated_classes: tuple[str, ...] = ()  # In the file's own order.
        if name not in _BUILT_IN:
            with naming_unreadable(self._path):
                self._table = open_table(self._path, self._options)
        self.columns = self._table.columns if self._table is not None else ()
        self.exported = self._table is not None and holds_cases(self._table, options)
        if self._table is not None and not self.exported:
            names, self._table = class_names(self._table), _without_totals(self._table)
            if names:
                self._table = named = NamedClasses(self._table, names, options, classes)
                self.stated_classes = named.classes
        self._classes = (*(classes or ()), *options.classes, *self.stated_classes)

    def read(self, features: Sequence[Feature] | None, text_column: str | None = None) -> Source:
        """Reads the source. With `features` or a `text_column`, a table's input is just that."""
        if self.name in _BUILT_IN:
            return _BUILT_IN[self.name](self._options)
        with naming_unreadable(self._path):
            if self._table is None:
                return read_folders(self._path)
            if self.exported:
                source = read_cases(self._table, self._options, features)
            else:
                source = _read_table(self._table, self._options.with_lone_text(text_column), features, self._classes)
            return replace(source, notices=(*self._table.notices, *source.notices))


def _without_totals(table: Table) -> Table:
    if not (rows := total_rows(table)):
        return table
    view = TableView(table)
    view.leave_out(rows, f"Left out, since it sums up the rows above: {'; '.join(map(table.describe, rows))}.")
    return view


def _read_table(
    table: Table, options: DataOptions, features: Sequence[Feature] | None, classes: Sequence[str]
) -> Source:
    ignored = {fold(require_column(table, name, "--ignore")) for name in options.ignore}
    roles = [options.label_column, options.expert_column, options.group_column or "", options.expert_name_column or ""]
    read_whole = missing_from(filter(None, ["split", *roles, *filter(names_expert, table.columns)]), ignored)
    source_table, table = table, HeldColumns(table, read_whole)

    def optional(name: str, read: Callable[[Table, str], list[str]]) -> list[str] | None:
        column = None if fold(name) in ignored else find_column(table, name)
        return None if column is None else read(table, column)

    answered = find_column(table, options.expert_column) or any(map(names_expert, table.columns))
    if answered and options.label_column == DataOptions().label_column and not find_column(table, options.label_column):
        labels = [""] * len(table)
    else:
        labels = label_cells(table, require_column(table, options.label_column, "--label-column"), classes)
    if not labels:
        raise DataError(f"{table.path} has no rows")
    if options.expert_column != DataOptions().expert_column:
        require_column(table, options.expert_column, "--expert-column")
    if options.image_column != DataOptions().image_column:
        require_column(table, options.image_column, "--image-column")
    team = expert_columns(table, features, [*ignored, *roles])
    answers_in = partial(label_cells, classes={*classes, *labels}, truth=list(map(fold, labels)))
    # --expert-column picks one of a team.
    named = {} if names_expert(options.expert_column) else {column: answers_in(table, column) for column in team}
    answers = by_expert(table, optional(options.expert_column, answers_in), named)
    splits = optional("split", text_column)
    groups = _named_column(table, options.group_column, "--group-column", required=not features)
    names = _named_column(table, options.expert_name_column, "--expert-name-column", required=not (features or team))
    if names is not None:
        require_column(table, options.expert_column, "the answers that go with --expert-name-column")
    table = source_table  # The inputs outlive this function, and would keep those columns.
    image_column = find_column(table, options.image_column)
    source = partial(Source, labels=labels, answers=answers, splits=splits, groups=groups, answered_by=names)
    wants_text = options.text_column or options.text_alone
    if image_column and fold(image_column) not in ignored and not (features or wants_text):
        return source(TableImages(table, image_column))
    taken = {"split", *map(fold, roles), *map(fold, team), *ignored}
    if LABEL_SOURCE in map(role, ignored):
        taken.update(fold(column) for column in table.columns if role(column) in BOOKKEEPING)
    if not features and (found := stated_text(table, options, taken)):
        return source(TableTexts(table, found[0]), notices=tuple(found[1]), text_column=found[0])
    rows = FeatureColumns(table, options, features, taken)
    if rows.lone_text is not None:
        return source(TableTexts(table, rows.lone_text), notices=tuple(rows.notices), text_column=rows.lone_text)
    if options.text_alone and not features:
        require_column(table, TEXT, "--text-column")
    return source(rows, notices=tuple(rows.notices))


def _named_column(table: Table, name: str | None, flag: str, *, required: bool) -> list[str] | None:
    """Returns the cells of the column that a flag names. New rows for a fitted model needn't have it."""
    if name is None or not (required or find_column(table, name)):
        return None
    return text_column(table, require_column(table, name, flag))
