"""The inputs that take one cell of a table: texts and images."""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import cached_property, partial
from typing import TypeVar

from model_store.inputs import TextSpec
from model_store.inputs.python_values import cell_text, image_bytes
from model_store.spelling import fold, quoted
from model_store.table_format import TEXT
from training.data.dataset import DataError, Indices, content_fingerprint, naming_row
from training.data.images import Images
from training.data.tables.table import Table, require_column
from training.options.data import DataOptions

# pandas saves its index with no name in CSV, and with this one in Parquet.
INDEX_COLUMNS = frozenset({"", "__index_level_0__"})

_Raw = TypeVar("_Raw")


class _TableCells:
    """One column of a table, with an input in each cell."""

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column = table, column

    def __len__(self) -> int:
        return len(self._table)

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def _read(self, indices: Indices, read: Callable[[object], _Raw]) -> Iterator[_Raw]:
        for index, (cell,) in zip(indices, self._table.cells([self._column], indices), strict=True):
            with naming_row(self.describe, index):
                raw = read(cell)
            yield raw


class TableImages(_TableCells, Images):
    """A table's column of images: paths relative to the table, encoded bytes, or {bytes, path} structs."""

    def raw(self, indices: Indices) -> Iterator[bytes]:
        return self._read(indices, partial(image_bytes, folder=self._table.path.parent))


class TableTexts(_TableCells):
    """A table's column of free text."""

    kind = "text"

    @cached_property
    def fingerprint(self) -> str:
        return content_fingerprint(map(str.encode, self.raw(range(len(self)))))

    def raw(self, indices: Indices) -> Iterator[str]:
        return self._read(indices, cell_text)

    def default_spec(self) -> TextSpec:
        """Returns a spec with no tokenizer, since that comes with a network."""
        return TextSpec()


def stated_text(table: Table, options: DataOptions, taken: Set[str]) -> tuple[str, list[str]] | None:
    """Returns the column that is the whole input, and notices, if names alone show that there is one.

    `taken` has the folded names of the table's roles.
    """
    spare = [column for column in table.columns if fold(column) not in taken | INDEX_COLUMNS]
    named = named_texts(table, options, spare)
    if options.text_alone and len(named) > 1:
        raise DataError(f"this model takes one text, and --text-column names {quoted(named)}")
    if options.text_alone or len(spare) == 1:
        named = named or [column for column in spare if is_lone_text([column], options)]
        return (named[0], unread_notices(named[0], spare)) if named else None
    return None


def named_texts(table: Table, options: DataOptions, spare: Sequence[str]) -> list[str]:
    """Returns the columns that --text-column names, which must be among the `spare` ones."""
    columns = list(dict.fromkeys(require_column(table, name, "--text-column") for name in options.text_column))
    for column in columns:
        if column not in spare or fold(column) in map(fold, options.categorical):
            raise DataError(f"--text-column names {column!r}, which another flag or its own name gives another use")
    return columns


def unread_notices(text: str, columns: Sequence[str]) -> list[str]:
    unread = [each for each in columns if each != text]
    return [f"The model reads only the text in {text!r}, and not {quoted(unread)}."] if unread else []


def is_lone_text(columns: Sequence[str], options: DataOptions) -> bool:
    return list(map(fold, columns)) == [TEXT] and TEXT not in map(fold, options.categorical)
