"""The inputs that take one cell of a table: texts and images."""

import hashlib
import math
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from typing import Literal

from model_store.errors import InputError
from model_store.inputs import TextSpec
from model_store.inputs.python_values import image_bytes
from model_store.inputs.text import checked_text
from model_store.spelling import fold, quoted
from model_store.table_format import TEXT
from training.data.dataset import DataError, Indices, naming_row
from training.data.images import Images
from training.data.options import DataOptions
from training.data.tables.table import Table, require_column

# pandas saves its index with no name in CSV, and with this one in Parquet.
INDEX_COLUMNS = frozenset({"", "__index_level_0__"})


class TableTexts:
    """A table's column of free text."""

    kind: Literal["text"] = "text"

    def __init__(self, table: Table, column: str) -> None:
        self._table, self._column = table, column

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the texts alone, so that a corrected label keeps what is cached."""
        digest = hashlib.sha256()
        for text in self.raw(range(len(self))):
            digest.update(hashlib.sha256(text.encode()).digest())
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, indices: Indices) -> Iterator[str]:
        for index, (cell,) in zip(indices, self._table.cells([self._column], indices), strict=True):
            with naming_row(self, index):
                text = checked_text(self._text(cell))
            yield text

    def describe(self, index: int) -> str:
        return self._table.describe(index)

    def default_spec(self) -> TextSpec:
        """Returns a spec with no tokenizer, since that comes with a network."""
        return TextSpec()

    def _text(self, cell: object) -> str:
        if isinstance(cell, list | dict | bytes):
            raise InputError(f"{self._column!r} must be one text")
        # A spreadsheet makes a number of a message that is only digits.
        return "" if cell is None or (isinstance(cell, float) and math.isnan(cell)) else str(cell)


def find_texts(table: Table, options: DataOptions, taken: Set[str]) -> tuple[TableTexts, list[str]] | None:
    """Returns a table's texts and notices, or None if it holds rows. `taken` has the folded names of its roles."""
    spare = [column for column in table.columns if fold(column) not in taken | INDEX_COLUMNS]
    if options.text_column is None:
        return (TableTexts(table, spare[0]), []) if is_lone_text(spare, options) else None
    column = require_column(table, options.text_column, "--text-column")
    if column not in spare or fold(column) in map(fold, options.categorical):
        raise DataError(f"--text-column names {column!r}, which another flag or its own name gives another use")
    unused = [each for each in spare if each != column]
    notices = [f"The model reads only the text in {column!r}, and not {quoted(unused)}."] if unused else []
    return TableTexts(table, column), notices


def is_lone_text(columns: Sequence[str], options: DataOptions) -> bool:
    return list(map(fold, columns)) == [TEXT] and TEXT not in map(fold, options.categorical)


class TableImages(Images):
    """A table's column of images: paths relative to the table, encoded bytes, or {bytes, path} structs."""

    def __init__(self, table: Table, column: str) -> None:
        self._table = table
        self._column = column

    def __len__(self) -> int:
        return len(self._table)

    def raw(self, indices: Indices) -> Iterator[bytes]:
        for index, (cell,) in zip(indices, self._table.cells([self._column], indices), strict=True):
            with naming_row(self, index):
                image = image_bytes(cell, self._table.path.parent)
            yield image

    def describe(self, index: int) -> str:
        return self._table.describe(index)
