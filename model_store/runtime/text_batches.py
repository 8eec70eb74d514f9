"""Runs encoded texts in groups of one length.

No time then goes on padding, and a text's neighbours can't change even its last digits, which int8 would round up.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Attention's memory grows with the rows, and a larger group is no quicker.
_TOKENS_AT_ONCE = 2048


def holds_texts(batch: NDArray[Any]) -> bool:
    """Returns whether the batch is of texts, which are the only inputs that are encoded as int32."""
    return bool(batch.dtype == np.int32 and batch.ndim == 2 and len(batch))


def length_groups(batch: NDArray[Any]) -> Iterator[NDArray[np.intp]]:
    lengths = np.abs(batch[:, 0])
    for length in np.unique(lengths).tolist():
        rows, size = np.flatnonzero(lengths == length), max(1, _TOKENS_AT_ONCE // max(1, length))
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


def next_batch(waiting: Sequence[NDArray[Any]], rows: int, tokens: int) -> list[int]:
    """Returns the waiting texts to run now, within both limits: the oldest, each with all others of its length."""
    groups: dict[int, list[int]] = {}
    for index, text in enumerate(waiting):
        groups.setdefault(abs(int(text[0])), []).append(index)
    chosen: list[int] = []
    for length, group in groups.items():
        room = min(rows - len(chosen), tokens // max(1, length))
        if len(group) > room:  # A group is split only if it fits in no batch.
            return chosen or group[: max(1, room)]
        chosen += group
        tokens -= length * len(group)
    return chosen


def by_length(run: Callable[[NDArray[Any]], Sequence[NDArray[Any]]], batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
    """Returns `run(batch)`, running texts in groups of one length. A batch of another kind runs whole."""
    if not holds_texts(batch):
        return run(batch)
    groups = list(length_groups(batch))
    order = np.concatenate(groups).argsort()
    return [np.concatenate(parts)[order] for parts in zip(*(run(batch[rows]) for rows in groups), strict=True)]
