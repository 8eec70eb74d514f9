"""A table written a batch at a time, as CSV, JSON Lines or Parquet."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
from pyarrow import parquet

from model_store.errors import DeferralError
from model_store.inputs.in_bulk import Cells
from model_store.spelling import read_number
from model_store.table_format import may_need_marks, to_cell
from training.batch.reading import Batch, cells_of

Write = Callable[[Batch], None]
Format = Callable[[BinaryIO, pyarrow.Schema], AbstractContextManager[Write]]

_NUMBERS = {int, float, bool, type(None)}
# Many small row groups make a file slow to read, and one large one would have to be held in memory.
_GROUP_BYTES = 16 << 20


def _text(cell: Any) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    # A file's name, or a string of JSON, may hold half of a surrogate pair.
    return None if cell is None else str(cell).encode(errors="backslashreplace").decode()


def _sheet_cell(cell: Any, separator: str) -> object:
    """Returns a cell with any formula escaped. A negative number with a decimal comma is none, and stays."""
    if type(cell) in _NUMBERS:
        return cell
    text = _text(cell) or ""
    return text if text.startswith("-") and read_number(text, "comma") is not None else to_cell(text, separator)


def _sheet_column(column: Any, separator: str) -> Cells:
    if isinstance(column, pyarrow.FloatingPointArray):
        return cells_of(column.cast(pyarrow.string()))  # Several times quicker than Python spells them.
    cells = cells_of(column)
    types = set(map(type, cells))
    if types <= _NUMBERS or (types <= {str, type(None)} and not may_need_marks(filter(None, cells), separator)):
        return cells
    return [_sheet_cell(cell, separator) for cell in cells]


@contextmanager
def _as_csv(file: BinaryIO, schema: pyarrow.Schema, separator: str = ",") -> Iterator[Write]:
    # Without the byte order mark, Excel reads UTF-8 as the local code page.
    file.write("\ufeff".encode())

    def write(batch: Batch) -> None:
        columns, text = [_sheet_column(column, separator) for column in batch], io.StringIO(newline="")
        csv.writer(text, delimiter=separator).writerows(zip(*columns, strict=True))
        file.write(text.getvalue().encode(errors="backslashreplace"))

    write([[name] for name in schema.names])
    yield write


def _json_value(cell: object) -> object:
    """Returns a cell in JSON's own types, which have no NaN, infinity or date."""
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, dict):
        return {key: _json_value(each) for key, each in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_json_value, cell))
    return cell.isoformat() if isinstance(cell, date | time) else str(cell)


@contextmanager
def _as_json_lines(file: BinaryIO, schema: pyarrow.Schema) -> Iterator[Write]:
    # Not orjson, which refuses what a caller's file may hold: an integer past 64 bits, or half of a surrogate pair.
    names, encoder = _distinct(schema), json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))

    def write(batch: Batch) -> None:
        rows = zip(*(map(_json_value, cells_of(column)) for column in batch), strict=True)
        lines = "".join(f"{encoder.encode(dict(zip(names, row, strict=True)))}\n" for row in rows)
        file.write(lines.encode(errors="backslashreplace"))  # This spells a surrogate as JSON does.

    yield write


@contextmanager
def _as_parquet(file: BinaryIO, schema: pyarrow.Schema) -> Iterator[Write]:
    _distinct(schema)
    waiting: list[pyarrow.RecordBatch] = []

    def array(cells: Any, kind: pyarrow.DataType) -> pyarrow.Array:
        if isinstance(cells, pyarrow.Array):
            return cells
        try:
            return pyarrow.array(cells, kind)
        except (pyarrow.ArrowException, UnicodeEncodeError, OverflowError):
            return pyarrow.array(map(_text, cells), kind)

    def flush() -> None:
        writer.write_table(pyarrow.Table.from_batches(waiting, schema))
        waiting.clear()

    def write(batch: Batch) -> None:
        waiting.append(pyarrow.record_batch(list(map(array, batch, schema.types)), schema=schema))
        if len(waiting) * waiting[-1].nbytes > _GROUP_BYTES:
            flush()

    with parquet.ParquetWriter(file, schema) as writer:
        yield write
        flush()


def _distinct(schema: pyarrow.Schema) -> list[str]:
    names: list[str] = schema.names
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DeferralError(f"more than one column is called {twice[0]!r}, which only a .csv or .tsv output can hold")
    return names


_FORMATS: dict[str, Format] = {
    ".csv": _as_csv,
    ".tsv": partial(_as_csv, separator="\t"),
    ".jsonl": _as_json_lines,
    ".parquet": _as_parquet,
}


def format_of(out: Path) -> Format:
    if (found := _FORMATS.get(out.suffix.lower())) is None:
        raise DeferralError(f"--output must end in {', '.join(_FORMATS)}, and {out} doesn't")
    return found


def can_hold(out: Path, kind: pyarrow.DataType) -> bool:
    """Returns whether an output can hold a type. Only Parquet holds bytes, such as those of an image."""
    types = pyarrow.types
    if types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind):
        return format_of(out) is _as_parquet
    return all(can_hold(out, kind.field(index).type) for index in range(kind.num_fields))
