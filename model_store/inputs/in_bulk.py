"""Encodes many inputs at once, for scoring with no server. A bad input fails only itself."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from model_store.errors import InputError
from model_store.inputs import Feature, InputSpec, RawInput, RowSpec, ScoreSpec, Tensor
from model_store.inputs.feature import FLOAT32_MAX

Cells = Sequence[Any]
_Value = TypeVar("_Value")

# What pandas has for an empty cell, known by name so that it needn't be installed.
_EMPTY_TYPES = ("NAType", "NaTType")


class Encoded(NamedTuple):
    """A batch of encoded inputs, with the error of each that failed."""

    tensors: Tensor  # One for each input. That of a failed one means nothing.
    errors: dict[int, str]  # By position.
    # For rows, [rows, features]: NaN for a gap, and UNSEEN for an unknown category.
    codes: NDArray[np.float64] = np.zeros((0, 0))

    def good(self) -> NDArray[np.intp]:
        """Returns the positions of the inputs that didn't fail."""
        return np.delete(np.arange(len(self.tensors)), list(self.errors))


def encode_each(spec: InputSpec, sources: Cells, read: Callable[[Any], RawInput], threads: int = 1) -> Encoded:
    """Encodes inputs one by one. `read` gives a source's raw input, or raises an InputError."""
    encoded = Encoded(np.zeros((len(sources), *spec.shape), spec.dtype), {})

    def encode(position: int) -> None:
        try:
            encoded.tensors[position] = spec.encode(read(sources[position]))
        except InputError as error:
            encoded.errors[position] = str(error)

    if threads == 1:
        list(map(encode, range(len(sources))))
    else:
        with ThreadPoolExecutor(threads, "decode") as pool:
            list(pool.map(encode, range(len(sources))))
    return encoded


def encode_columns(spec: InputSpec, columns: Sequence[Cells], readers: Sequence[Feature] | None = None) -> Encoded:
    """Returns what `spec.encode` gives for each row, from a column for each feature.

    `readers` stand in for the features, where a table writes its numbers in a way of its own.
    """
    errors: dict[int, str] = {}
    pairs = list(zip(readers or spec.features, columns, strict=True))
    texts = [_each(feature.text, cells, "", errors) for feature, cells in pairs if feature.is_text]
    blocks = [_fields(feature, cells, errors) for feature, cells in pairs]
    numbers = np.concatenate(blocks, axis=1)
    text_gaps = ([0 if text else math.nan for text in column] for column in texts)
    codes = np.stack([block[:, 0] if block.shape[1] else next(text_gaps) for block in blocks], axis=1)
    if isinstance(spec, ScoreSpec):
        names = [each.name for each in spec.features[: len(spec.scored)]]
        blank = dict.fromkeys(each.name for each in spec.others.features)
        for position in np.flatnonzero(spec.doubtful(numbers[:, : len(names)])).tolist():
            try:
                spec.encode(blank | dict(zip(names, numbers[position].tolist(), strict=False)))
            except InputError as error:
                errors.setdefault(position, str(error))
    tensors = numbers.astype(np.float32)
    if isinstance(spec, RowSpec) and spec.text:
        tensors = np.stack(list(map(spec.assembled, zip(*texts, strict=True), tensors)))
    return Encoded(tensors, errors, codes)


def plain_value(cell: Any) -> object:
    """Returns a cell of a table or a DataFrame, as a request would send it."""
    if isinstance(cell, np.number | np.bool_):
        cell = cell.item()
    if isinstance(cell, float | Decimal):
        return None if math.isnan(cell) else str(cell) if math.isinf(cell) else float(cell)
    if cell is None or isinstance(cell, str | int | list | tuple | Mapping | bytes | np.ndarray):
        return cell
    return None if type(cell).__name__ in _EMPTY_TYPES else str(cell)


def _fields(feature: Feature, cells: Cells, errors: dict[int, str]) -> NDArray[np.float64]:
    if feature.is_text:
        return np.zeros((len(cells), 0))
    if feature.dates:
        return np.array(_each(feature.numbers, cells, feature.numbers(None), errors), np.float64)
    return _column(feature, cells, errors)[:, None]


def _column(feature: Feature, cells: Cells, errors: dict[int, str]) -> NDArray[np.float64]:
    types = set(map(type, cells))
    if feature.categories is None and (numbers := _plain_numbers(feature, cells, types)) is not None:
        return numbers
    # With a float or a bool among them, 1, 1.0 and True would be one key.
    if types <= {str, int, NoneType}:
        with suppress(InputError):
            codes = {cell: feature.encode(cell) for cell in set(cells)}
            return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))
    return np.array(_each(feature.encode, cells, 0.0, errors), np.float64)


def _each(read: Callable[[object], _Value], cells: Cells, failed: _Value, errors: dict[int, str]) -> list[_Value]:
    values = [failed] * len(cells)
    for position, cell in enumerate(cells):
        try:
            values[position] = read(plain_value(cell))
        except InputError as error:
            errors.setdefault(position, f"{error}. The cell holds {cell[:60]!r}" if type(cell) is str else str(error))
    return values


def _plain_numbers(feature: Feature, cells: Cells, types: set[type]) -> NDArray[np.float64] | None:
    """Returns a column's numbers, or None unless the feature would read each cell just as Python does."""
    try:
        if types <= {int, float, NoneType}:
            numbers = np.array(cells, np.float64)
        elif types == {str} and feature.decimal != "comma" and not feature.unit and not feature.gaps:
            numbers = np.array([float(cell or "nan") for cell in cells])
        else:
            return None
    except (ValueError, OverflowError):
        return None
    return None if (np.abs(numbers) > FLOAT32_MAX).any() else numbers
