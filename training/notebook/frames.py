"""A DataFrame as a Parquet file, so that it is read as any table is, and a later evaluation finds the fit's rows."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from model_store.durable import replacing
from model_store.errors import InputError
from model_store.inputs.in_bulk import plain_value
from model_store.inputs.python_values import column_cells, column_names, image_bytes, is_frame
from model_store.spelling import fold
from training.data import DataError
from training.data.cache import private_cache

__all__ = ["as_source", "coded_categories", "is_frame", "kept"]


def as_source(data: Any, image_column: str) -> str:
    """A value of --data."""
    if isinstance(data, str | os.PathLike):
        return str(os.fspath(data))
    if not is_frame(data):
        raise TypeError(f"data must be a path, or a DataFrame of pandas or polars, not a {type(data).__name__}")
    columns = _columns(data)
    arrays = [_images(name, each) if fold(name) == fold(image_column) else _array(each) for name, each in columns]
    sink = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.table(arrays, [name for name, _ in columns]), sink)
    return str(kept(memoryview(sink.getvalue()), "DataFrame.parquet"))


def kept(content: bytes | memoryview, name: str) -> Path:
    """In the cache, at a path that only this content has."""
    path = private_cache("from-python").resolve() / hashlib.sha256(content).hexdigest()[:16] / name
    try:
        with replacing(path, private=True) as file:
            file.write(content)
    except OSError as error:
        raise DataError(f"can't write to the cache in {path.parent} ({error}); DEFERRAL_CACHE moves it") from error
    return path


def coded_categories(frame: Any) -> list[str]:
    """The columns whose type says that their numbers are only codes, which a file can't."""
    coded = (each for each in _columns(frame) if _type_name(each[1]) in ("category", "Categorical"))
    return [name for name, column in coded if not getattr(column.dtype, "ordered", False)]


def _columns(frame: Any) -> list[tuple[str, Any]]:
    # In pandas, two columns may have one name.
    pairs = frame.items() if hasattr(type(frame), "iloc") else ((name, frame[name]) for name in column_names(frame))
    return [(str(name), column) for name, column in pairs]


def _type_name(column: Any) -> str:
    return str(getattr(column, "dtype", "")).partition("(")[0]


def _array(column: Any) -> pyarrow.Array | pyarrow.ChunkedArray:
    if isinstance(column, pyarrow.Array | pyarrow.ChunkedArray):
        return column
    # Arrow would get these as codes, or as addresses in memory.
    boxed = _type_name(column) in ("category", "Categorical", "Enum", "Object")
    values: Any = column_cells(column) if boxed else column
    with suppress(pyarrow.ArrowException, OverflowError, UnicodeEncodeError):
        array = values.to_arrow() if hasattr(type(values), "to_arrow") else pyarrow.array(values, from_pandas=True)
        if not isinstance(array.type, pyarrow.BaseExtensionType):
            return array
    # Numbers among words, say, or periods.
    cells = map(plain_value, column_cells(column))
    return pyarrow.array([None if each is None else str(each).encode(errors="replace").decode() for each in cells])


def _images(name: str, column: Any) -> pyarrow.Array:
    """A path in a table starts from the table's folder, but one in a DataFrame from the working folder."""

    def cell(position: int, value: object) -> dict[str, object]:
        if isinstance(value, str | os.PathLike) and (path := str(value).strip()):
            return {"path": str(Path(path.replace("\\", "/")).absolute())}
        try:
            return {"bytes": image_bytes(value)}
        except InputError as error:
            raise DataError(f"row {position + 1} of the DataFrame, column {name!r}: {error}") from None

    kind = pyarrow.struct({"bytes": pyarrow.large_binary(), "path": pyarrow.string()})
    return pyarrow.array([cell(*each) for each in enumerate(column_cells(column))], kind)
