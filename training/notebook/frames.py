"""A DataFrame as a Parquet file, so that it is read as any table is, and a later evaluation finds the fit's rows."""

import hashlib
import os
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

from model_store.durable import replacing
from model_store.errors import InputError
from model_store.inputs.in_bulk import plain_value
from model_store.inputs.python_values import image_bytes
from model_store.spelling import fold
from training.data import DataError
from training.data.cache import private_cache


def is_frame(data: object) -> bool:
    return hasattr(data, "iloc") and hasattr(data, "columns")


def as_source(data: Any, image_column: str) -> str:
    """A value of --data."""
    if isinstance(data, str | os.PathLike):
        return str(os.fspath(data))
    if not is_frame(data):
        raise TypeError(f"data must be a pandas DataFrame or a path, not a {type(data).__name__}")
    names = list(map(str, data.columns))
    arrays = [
        _images(data.iloc[:, position]) if fold(name) == fold(image_column) else _array(data.iloc[:, position])
        for position, name in enumerate(names)
    ]
    sink = pyarrow.BufferOutputStream()
    parquet.write_table(pyarrow.table(arrays, names), sink)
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
    return [str(name) for name, kind in frame.dtypes.items() if kind.name == "category" and not kind.ordered]


def _array(column: Any) -> pyarrow.Array:
    values = column.astype(object) if column.dtype.name == "category" else column
    try:
        array = pyarrow.array(values, from_pandas=True)
        if not isinstance(array.type, pyarrow.BaseExtensionType):
            return array
    except (pyarrow.ArrowException, OverflowError, UnicodeEncodeError):
        pass
    # Numbers among words, say, or periods.
    cells = map(plain_value, column.to_list())
    return pyarrow.array([None if each is None else str(each).encode(errors="replace").decode() for each in cells])


def _images(column: Any) -> pyarrow.Array:
    """A path in a table starts from the table's folder, but one in a DataFrame from the working folder."""

    def cell(position: int, value: object) -> dict[str, object]:
        if isinstance(value, str | os.PathLike) and (path := str(value).strip()):
            return {"path": str(Path(path.replace("\\", "/")).absolute())}
        try:
            return {"bytes": image_bytes(value)}
        except InputError as error:
            raise DataError(f"row {position + 1} of the DataFrame, column {column.name!r}: {error}") from None

    kind = pyarrow.struct({"bytes": pyarrow.large_binary(), "path": pyarrow.string()})
    return pyarrow.array([cell(*each) for each in enumerate(column.to_list())], kind)
