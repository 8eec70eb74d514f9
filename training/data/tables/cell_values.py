"""The values that a feature's cells stand for. They are read a column at a time, which spares a call for each."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from types import NoneType
from typing import Any

from model_store.errors import InputError
from model_store.inputs import Feature
from model_store.spelling import LONGEST_NAME

# Cells of these types can be keys. With others, 1, 1.0 and True would be one.
TEXT_TYPES = frozenset({str, NoneType})
_NUMBER_TYPES = frozenset({int, float, NoneType})

Value = str | float | None


def plain_cell(cell: object) -> Value:
    """Returns text without outer spaces, a number from a typed column, or None for an empty cell."""
    if isinstance(cell, str):
        return cell.strip() or None
    if isinstance(cell, list | dict | bytes):
        raise InputError("a feature must be one number or name; name images with --image-column, or --ignore it")
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        if isinstance(cell, int):
            return cell
        return None if math.isnan(cell) else str(cell) if math.isinf(cell) else float(cell)
    return None if cell is None else str(cell)


def column_values(feature: Feature, cells: Sequence[Any]) -> Sequence[Value]:
    """Returns what the feature reads in each cell."""
    types = set(map(type, cells))
    if feature.is_numeric:
        numbers = _written_numbers(feature, cells) if types == {str} else typed_numbers(cells, types)
        if numbers is not None:
            return numbers
    if types <= TEXT_TYPES:
        values = {cell: feature.read(plain_cell(cell)) for cell in set(cells)}
        return list(map(values.__getitem__, cells))
    return [feature.read(plain_cell(cell)) for cell in cells]


def typed_numbers(cells: Sequence[Any], types: set[type]) -> Sequence[float | None] | None:
    """Returns the cells, whose `types` are given, if each is a finite number or empty."""
    if not types <= _NUMBER_TYPES:
        return None
    if _all_finite(cells):
        return cells
    numbers = [cell if cell == cell else None for cell in cells]  # NaN is empty.
    return numbers if _all_finite(numbers) else None


def _written_numbers(feature: Feature, cells: Sequence[str]) -> list[float | None] | None:
    """Returns a column's numbers, or None unless the feature would read each cell just as Python does."""
    if feature.decimal == "comma" or feature.unit or feature.gaps or max(map(len, cells)) > LONGEST_NAME:
        return None
    with suppress(ValueError):
        if _all_finite(numbers := [float(cell) if cell else None for cell in cells]):
            return numbers
    return None


def _all_finite(numbers: Sequence[float | None]) -> bool:
    with suppress(OverflowError):
        return math.isfinite(sum(filter(None, numbers)))
    return False
