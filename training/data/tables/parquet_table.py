"""A Parquet file, or a folder of parts as Spark, Dask and Hugging Face write it, read in batches."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

import numpy as np
import pyarrow
from pyarrow import parquet

from model_store.files import file_digest
from model_store.spelling import fold, quoted
from training.data.dataset import DataError, Indices
from training.data.images import IMAGE_SUFFIXES
from training.data.splits import SPLIT_NAMES

PARQUET_SUFFIXES = (".parquet", ".pq")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PLAIN_TYPE = re.compile(r"u?int\d|float|double|decimal|(large_)?string")
_BATCH_ROWS = 128
_BUFFER_BYTES = 1 << 20


class ParquetPart(NamedTuple):
    """One file of a Parquet table."""

    path: Path
    content: pyarrow.Buffer | None  # Of a table in memory, whose path is only a name.
    schema: pyarrow.Schema
    group_sizes: list[int]
    from_path: dict[str, object]  # `colour=red/` is a partition, and `test-00000.parquet` names a split.


def parquet_parts(folder: Path) -> list[Path]:
    """Returns a folder's Parquet files in order, or none if it has images, since a table is then only beside them."""
    parts = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        for name in files:
            if name.lower().endswith(IMAGE_SUFFIXES):
                return []
            if name.lower().endswith(PARQUET_SUFFIXES) and not name.startswith((".", "_")):
                parts.append(Path(parent, name))
    # So that part.10 follows part.9.
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)))


class ParquetTable:
    """The rows of `files`, which are `path` itself or the parts under it. `content` stands in for a lone file."""

    def __init__(self, path: Path, files: Sequence[Path], content: pyarrow.Buffer | None = None) -> None:
        self.path, self.files, self.parts = path, files, [_part(file, path, content) for file in files]
        self.notices: Sequence[str] = ()
        if any("split" in part.from_path for part in self.parts):
            # A part whose path names no split then gets the message for an empty cell.
            self.parts = [part._replace(from_path={"split": None} | part.from_path) for part in self.parts]
        columns = [[*part.schema.names, *part.from_path] for part in self.parts]
        self.columns: Sequence[str] = columns[0]
        for file, own in zip(files, columns, strict=True):
            if odd := sorted(set(own) ^ set(self.columns)):
                raise DataError(f"{files[0]} and {file} are no parts of one table: only one of them has {quoted(odd)}")
        self._starts = np.cumsum([0, *(sum(part.group_sizes) for part in self.parts)])

    @classmethod
    def in_memory(cls, name: str, table: pyarrow.Table) -> Self:
        """Encodes an Arrow table in memory, so that it gives the cells and digests that its saved copy will."""
        sink = pyarrow.BufferOutputStream()
        try:
            parquet.write_table(table, sink)
        except pyarrow.ArrowException as error:
            raise DataError(f"{name} can't be read as a table: {error}") from error
        return cls(Path(name), [Path(name)], sink.getvalue())

    def digests(self) -> Iterator[bytes]:
        for part in self.parts:
            yield file_digest(part.path) if part.content is None else hashlib.sha256(part.content).digest()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def cells(self, columns: Sequence[str], indices: Indices) -> Iterator[tuple[object, ...]]:
        wanted = np.asarray(indices, np.int64)
        if (np.diff(wanted) < 0).any():
            raise ValueError("indices must ascend")
        for part, start, batch in self._batches(_BATCH_ROWS, columns, wanted):
            if len(rows := _between(wanted, start, start + len(batch)) - start):
                values = [
                    [part.from_path[name]] * len(batch) if name in part.from_path else batch[name].to_pylist()
                    for name in columns
                ]
                by_row = list(zip(*values, strict=True)) or [()] * len(batch)
                yield from map(by_row.__getitem__, rows.tolist())

    @cached_property
    def schema(self) -> pyarrow.Schema:
        """Types that are wide enough for every part: one may have only nulls in a column, or smaller integers."""
        if self.files == [self.path]:
            return self.parts[0].schema
        try:
            stored = pyarrow.unify_schemas([part.schema for part in self.parts], promote_options="permissive")
        except pyarrow.ArrowException as error:
            raise DataError(f"the parts of {self.path} differ in their types: {error}") from error
        return pyarrow.schema([*stored, *zip(self.parts[0].from_path, repeat(pyarrow.string()))])

    @property
    def plain_columns(self) -> list[str]:
        """The columns of numbers or text that have a name of their own. Others, such as images, may be slow."""
        schema = self.parts[0].schema
        plain = (each.name for each in schema if _PLAIN_TYPE.match(str(each.type)))
        return [name for name in plain if len(schema.get_all_field_indices(name)) == 1]

    def batches(self, rows: int) -> Iterator[list[pyarrow.Array]]:
        """Yields every column, with the type that `schema` gives it."""
        for part, _, batch in self._batches(rows):
            if batch.schema != self.schema:
                own = {name: [cell] * len(batch) for name, cell in part.from_path.items()}
                own |= {name: batch[name].cast(self.schema.field(name).type, safe=False) for name in part.schema.names}
                batch = pyarrow.RecordBatch.from_pydict(own, self.schema)
            yield batch.columns

    def describe(self, index: int) -> str:
        part = int(self._starts.searchsorted(index, "right")) - 1
        return f"row {index - self._starts[part] + 1} of {self.files[part]}"

    def _batches(
        self, rows: int, columns: Sequence[str] | None = None, wanted: np.ndarray | None = None
    ) -> Iterator[tuple[ParquetPart, int, pyarrow.RecordBatch]]:
        """Yields the row groups that hold a `wanted` row in batches, each with the index of its first row."""
        for part, end in zip(self.parts, self._starts.tolist(), strict=False):
            stored = columns and [name for name in columns if name not in part.from_path]
            with _opened(part.path, part.content) as file:
                for group, size in enumerate(part.group_sizes):
                    start, end = end, end + size
                    if wanted is None or len(_between(wanted, start, end)):
                        for batch in filter(len, file.iter_batches(rows, [group], stored, use_threads=False)):
                            yield part, start, batch
                            start += len(batch)


def _part(path: Path, root: Path, content: pyarrow.Buffer | None) -> ParquetPart:
    with _opened(path, content) as file:
        schema, sizes = file.schema_arrow, [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
    steps = path.relative_to(root).parts
    pairs = [map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step]
    cells: dict[str, object] = {key: None if value == _NULL_PARTITION else value for key, value in pairs}
    words = [word for step in steps if "=" not in step for word in re.findall(r"[a-z]+", step.lower())]
    if (splits := [word for word in words if word in SPLIT_NAMES]) and "split" not in map(fold, cells):
        cells["split"] = splits[-1]
    stored = set(map(fold, schema.names))
    from_path = {column: cell for column, cell in cells.items() if fold(column) not in stored}
    return ParquetPart(path, content, schema, sizes, from_path)


@contextmanager
def _opened(path: Path, content: pyarrow.Buffer | None) -> Iterator[parquet.ParquetFile]:
    try:
        # Without a buffer, pyarrow reads a row group's whole column at once, and that may be the whole file.
        # pyarrow.dataset would join the parts for us, but it reads ahead of a slow reader without limit.
        with parquet.ParquetFile(content or path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"{path} can't be read as Parquet: {error}") from error


def _between(ascending: np.ndarray, start: int, end: int) -> np.ndarray:
    return ascending[ascending.searchsorted(start) : ascending.searchsorted(end)]
