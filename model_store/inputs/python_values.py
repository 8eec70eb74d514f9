"""Inputs as a Python program holds them: a DataFrame, or a list of rows, texts or images."""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from model_store.errors import InputError
from model_store.inputs import KINDS, InputSpec, RawInput
from model_store.inputs.in_bulk import Cells, Encoded, encode_columns, encode_each, plain_value
from model_store.inputs.scores import missing_scores_hint
from model_store.inputs.text import checked_text
from model_store.manifest import Manifest
from model_store.spelling import fold, quoted
from model_store.table_format import IMAGE, TEXT


def input_columns(manifest: Manifest) -> list[str]:
    """Returns the columns that hold a bundle's inputs, in a table like the one that it was fitted on."""
    spec, data = manifest.input, manifest.recipe.get("data")
    if spec.features:
        return [each.name for each in spec.features]
    named = data.get(f"{spec.kind}_column") if isinstance(data, dict) else None
    if isinstance(named, list):
        named = next(iter(named), None)
    return [str(named or (IMAGE if spec.kind == "image" else TEXT))]


def is_frame(data: object) -> bool:
    """Returns whether the data is a DataFrame of pandas or polars, or an Arrow table. None need be installed."""
    return hasattr(data, "shape") and hasattr(data, "columns")


def column_names(frame: Any) -> list[Any]:
    return list(frame.column_names if hasattr(type(frame), "column_names") else frame.columns)


def column_cells(column: Any) -> list[Any]:
    return list(column.to_pylist() if hasattr(type(column), "to_pylist") else column.to_list())


def encoded_values(manifest: Manifest, inputs: Any) -> Iterator[Encoded]:
    """Yields the encoded inputs in batches. Columns and keys that the bundle has no use for are passed over."""
    spec, names = manifest.input, input_columns(manifest)
    size = KINDS[spec.kind].batch_rows
    if is_frame(inputs):
        columns = [column_cells(inputs[name]) for name in _matched(names, column_names(inputs), "the DataFrame")]
        for start in range(0, len(columns[0]), size):
            yield _encoded(spec, [column[start : start + size] for column in columns])
        return
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        raise InputError(f"inputs must be a DataFrame or a list, not a {type(inputs).__name__}; put a lone one in []")
    rows = (_cells(manifest, names, each, position) for position, each in enumerate(inputs))
    while batch := list(islice(rows, size)):
        yield _encoded(spec, list(zip(*batch, strict=True)))


def cell_reader(spec: InputSpec, folder: Path = Path()) -> Callable[[object], RawInput]:
    """Returns the function from a cell to a raw input, for a kind that takes one. Paths start from `folder`."""
    return partial(image_bytes, folder=folder) if spec.kind == "image" else cell_text


def image_bytes(cell: object, folder: Path = Path()) -> bytes:
    """Returns an image's file, from its content, its path in `folder`, a struct of the two, or a Pillow image."""
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return cell
    if isinstance(cell, Image.Image):
        return _as_png(cell)
    if plain_value(cell) is None or (isinstance(cell, str) and not cell.strip()):
        raise InputError("there is no image")
    if not isinstance(cell, str | os.PathLike):
        raise InputError("an image must be a path, an encoded file, or a struct of bytes and path")
    # A table made on Windows separates folders with backslashes.
    return file_bytes(folder / (cell.strip().replace("\\", "/") if isinstance(cell, str) else cell))


def file_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror})") from error
    except ValueError as error:
        raise InputError("the image's path holds a null character") from error


def cell_text(cell: object) -> str:
    """Returns a cell as a text, even a number: a spreadsheet makes one of a message that is only digits."""
    if (value := plain_value(cell)) is not None and not isinstance(value, str | int | float):
        raise InputError("a text must be one string")
    return checked_text("" if value is None else str(value))


def _as_png(image: Image.Image) -> bytes:
    """Encodes an image with its EXIF, so that it is turned upright as its file would be."""
    file = io.BytesIO()
    try:
        in_png = image if image.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA") else image.convert("RGB")
        in_png.save(file, "PNG", compress_level=0, exif=image.getexif())
    except (OSError, ValueError) as error:
        raise InputError(f"the image can't be read ({error})") from error
    return file.getvalue()


def _cells(manifest: Manifest, names: Sequence[str], given: object, position: int) -> Sequence[object]:
    if not isinstance(given, Mapping):
        if not manifest.input.features:
            return [given]
        if isinstance(given, list | tuple | np.ndarray) and np.shape(np.array(given, object)) == (len(names),):
            return list(given)
        raise InputError(f"input {position} must be a dict of {quoted(names, most=10)}, or a list of their values")
    if all(name in given for name in names):
        return [given[name] for name in names]
    return [given[key] for key in _matched(names, list(given), f"input {position}")]


def _matched(names: Sequence[str], keys: Sequence[Any], what: str) -> list[Any]:
    found: dict[str, list[Any]] = {fold(name): [] for name in names}
    for key in keys:
        found.get(fold(str(key)), []).append(key)
    if missing := [name for name in names if not found[fold(name)]]:
        advice = missing_scores_hint(missing) or "; give None for a value that isn't known"
        raise InputError(f"{what} lacks {quoted(missing, most=10)}{advice}")
    if twice := [name for name in names if len(found[fold(name)]) > 1]:
        raise InputError(f"{what} has {quoted(twice)} more than once")
    return [found[fold(name)][0] for name in names]


def _encoded(spec: InputSpec, columns: Sequence[Cells]) -> Encoded:
    if spec.features:
        return encode_columns(spec, columns)
    return encode_each(spec, columns[0], cell_reader(spec))
