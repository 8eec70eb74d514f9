"""The rows of totals that close a report, and are no data."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.spelling import DECIMAL_MARKS, fold, read_number
from training.data.tables.parquet_table import ParquetTable
from training.data.tables.table import Table

# A total may be followed by an average and a footer.
_LAST_ROWS = 4
_BATCH_ROWS = 256
# Fewer may add up to the next row by chance.
_MANY_CELLS = 10
_ROUNDING = 0.005
_TITLE = re.compile(r"(grand |sub-?)?(totals?|sum|average|mean)( ?\(.*\))? ?:?", re.IGNORECASE)


class _ColumnSums:
    """Some rows' sums and titles. Each is [column, decimal mark], since the table's mark isn't known yet."""

    def __init__(self, rows: Sequence[Sequence[Any]]) -> None:
        self.rows, self.titles = 0, set[tuple[int, str]]()
        self.sums, self.counts, self.largest = np.zeros((3, len(rows[0]), 2))
        self.add(rows)

    def add(self, rows: Sequence[Sequence[Any]]) -> None:
        self.rows += len(rows)
        for column, cells in enumerate(zip(*rows, strict=True)):
            try:
                numbers = np.array([np.nan if cell in ("", None) else float(cell) for cell in cells])[:, None]
            except (ValueError, TypeError, OverflowError):
                texts = list(map(str, cells))
                read = {text: [read_number(text.strip(" $€£¥"), mark) for mark in DECIMAL_MARKS] for text in set(texts)}
                numbers = np.array([read[text] for text in texts], np.float64)
                self.titles |= {(column, fold(text)) for text in read if _TITLE.fullmatch(text.strip())}
            self.counts[column] += np.isfinite(numbers).sum(axis=0)
            numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
            self.sums[column] += numbers.sum(axis=0)
            self.largest[column] = np.maximum(self.largest[column], np.abs(numbers).max(axis=0))

    def most(self, hold: NDArray[np.bool_]) -> bool:
        """Returns whether this holds for most of the columns that have a number."""
        return bool(2 * hold.any(axis=1).sum() > self.counts.any(axis=1).sum())


def total_rows(table: Table) -> list[int]:
    """Returns the indices of those of the last rows that sum up the rows above them."""
    if (body := max(len(table) - _LAST_ROWS, 2)) >= len(table):
        return []
    columns = table.plain_columns if isinstance(table, ParquetTable) else table.columns
    near = max(body - _LAST_ROWS, 0)
    ending = list(table.cells(columns, range(near, len(table))))
    last, rows = ending[body - near :], table.cells(columns, range(body))
    above = _ColumnSums(head := list(islice(rows, _BATCH_ROWS)))
    # Most tables needn't be read through: their last rows are like the first, or like their neighbours.
    usual, own = _ColumnSums(head + ending[: body - near]), [_ColumnSums([row]) for row in last]
    if body > len(head) and not any(
        each.titles - usual.titles or each.most(each.largest > 2 * usual.largest) for each in own
    ):
        return []
    while batch := list(islice(rows, _BATCH_ROWS)):
        above.add(batch)
    found = []
    for index, (cells, row) in enumerate(zip(last, own, strict=True), body):
        if _sums_up(row, above, filled=sum(cell not in ("", None) for cell in cells)):
            found.append(index)
        else:
            above.add([cells])
    return found


def _sums_up(row: _ColumnSums, above: _ColumnSums, filled: int) -> bool:
    """Returns whether a row totals those above. A title alone shows nothing, since Total is also a brand."""
    means = above.sums / np.maximum(above.counts, 1)
    is_mean = np.isclose(row.sums, means, rtol=_ROUNDING) & (row.sums != 0)
    is_sum = np.isclose(row.sums, above.sums, rtol=_ROUNDING, atol=_ROUNDING * above.largest) & (row.sums != 0)
    # In a column of zeros, a second 1 equals the sum above it.
    adds_up = bool((is_sum & (row.largest > above.largest)).any())
    if titles := {title for _, title in row.titles - above.titles}:
        if all(title.startswith(("average", "mean")) for title in titles):
            return row.most(is_mean)
        # A formula that was never calculated leaves its cell empty.
        uncalculated = filled == 1 and above.counts.any()
        return bool(adds_up or uncalculated) or row.most(is_sum | (row.largest > 2 * above.largest))
    enough = above.rows * is_sum.any(axis=1).sum() >= _MANY_CELLS and above.rows > 2
    return bool(enough and adds_up) and row.most(is_sum)
