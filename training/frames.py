"""DataFrames as Arrow tables, which a fit reads in memory, and their copies in the cache for later runs."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from model_store.errors import InputError
from model_store.files import replacing
from model_store.inputs.in_bulk import plain_value
from model_store.inputs.python_values import column_cells, column_names, image_bytes, is_frame
from model_store.spelling import fold
from training.data import DataError, DataOptions
from training.data.cache import private_cache

FRAME = "the DataFrame"  # What messages call one.
_CACHED_NAME = "DataFrame.parquet"


def as_source(data: Any, image_column: str = "") -> str | pyarrow.Table:
    """Returns a path as text, or a DataFrame of any library as an Arrow table."""
    if isinstance(data, str | os.PathLike):
        return str(os.fspath(data))
    if not is_frame(data):
        raise TypeError(f"data must be a path, or a DataFrame of pandas or polars, not a {type(data).__name__}")
    columns = _columns(data)
    arrays = [_images(name, each) if fold(name) == fold(image_column) else _array(each) for name, each in columns]
    return pyarrow.table(arrays, [name for name, _ in columns])


def named_sources(given: Sequence[Any], sources: Sequence[str | pyarrow.Table], frame: str = FRAME) -> dict[str, Any]:
    """Returns `data` and `tables` among a fit's flags. Each source is named for what the user had `given`."""
    names = []
    for original, source in zip(given, sources, strict=True):
        if isinstance(original, str | os.PathLike):
            names.append(str(original))
        else:  # Equal tables get one name, so that a fit refuses them as it does a path that is given twice.
            names.append(frame if len(sources) == 1 else f"{frame} at position {sources.index(source)}")
    tables = {name: source for name, source in zip(names, sources, strict=True) if not isinstance(source, str)}
    return {"data": names, "tables": tables}


def with_cached_tables(options: DataOptions) -> DataOptions:
    """Saves each table that is only in memory, and returns options that name its file, for a bundle's recipe."""

    def path(name: str) -> str:
        if name not in options.tables:
            return name
        parquet.write_table(options.tables[name], sink := pyarrow.BufferOutputStream())
        return str(save_in_cache(memoryview(sink.getvalue()), _CACHED_NAME))

    first, *others = map(path, options.sources)
    return options.model_copy(update={"data": first, "more_data": tuple(others), "tables": {}})


def cached_tables(options: DataOptions) -> list[str | pyarrow.Table]:
    """Returns a recipe's sources, with each DataFrame that the cache still has as a table again."""

    def source(name: str) -> str | pyarrow.Table:
        with suppress(OSError, pyarrow.ArrowException):  # Reading it by its path will say what is wrong.
            return parquet.ParquetFile(name).read() if Path(name).name == _CACHED_NAME else name
        return name

    return list(map(source, options.sources))


def save_in_cache(content: bytes | memoryview, name: str) -> Path:
    """Saves a file at a path that only this content has, and returns that path."""
    path = private_cache("from-python").resolve() / hashlib.sha256(content).hexdigest()[:16] / name
    try:
        with replacing(path, private=True) as file:
            file.write(content)
    except OSError as error:
        raise DataError(f"can't write to the cache in {path.parent} ({error}); DEFERRAL_CACHE moves it") from error
    return path


def coded_categories(frame: Any) -> list[str]:
    """Returns the columns whose type says that their numbers are only codes, which a file can't."""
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
    """Returns images as bytes or absolute paths, since a path in a DataFrame starts from the working folder."""

    def cell(position: int, value: object) -> dict[str, object]:
        if isinstance(value, str | os.PathLike) and (path := str(value).strip()):
            return {"path": str(Path(path.replace("\\", "/")).absolute())}
        try:
            return {"bytes": image_bytes(value)}
        except InputError as error:
            raise DataError(f"row {position + 1} of the DataFrame, column {name!r}: {error}") from None

    kind = pyarrow.struct({"bytes": pyarrow.large_binary(), "path": pyarrow.string()})
    return pyarrow.array([cell(*each) for each in enumerate(column_cells(column))], kind)
