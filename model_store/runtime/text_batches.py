"""Runs encoded texts in groups that their graph pads to one length.

Little time then goes on padding, and a text's neighbours can't change even its last digits, which int8 would round up.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnxruntime import InferenceSession

# In a graph's metadata: it pads its texts to a multiple of this many tokens. Without it, it pads to the longest.
TOKEN_STEP_KEY = "token_step"
# Attention's memory grows with the rows, and a larger group is no quicker.
_TOKENS_AT_ONCE = 2048


def holds_texts(batch: NDArray[Any]) -> bool:
    """Returns whether the batch is of texts, which are the only inputs that are encoded as int32."""
    return bool(batch.dtype == np.int32 and batch.ndim == 2 and len(batch))


def token_step(session: InferenceSession) -> int:
    return int(session.get_modelmeta().custom_metadata_map.get(TOKEN_STEP_KEY, 1))


def padded_lengths(batch: NDArray[Any], step: int) -> NDArray[np.int32]:
    lengths: NDArray[np.int32] = (np.abs(batch[:, 0]).clip(1) + step - 1) // step * step
    return lengths


def length_groups(batch: NDArray[Any], step: int) -> Iterator[NDArray[np.intp]]:
    lengths = padded_lengths(batch, step)
    for length in np.unique(lengths).tolist():
        rows, size = np.flatnonzero(lengths == length), max(1, _TOKENS_AT_ONCE // length)
        yield from (rows[start : start + size] for start in range(0, len(rows), size))


def next_batch(lengths: Sequence[int], rows: int, tokens: int) -> list[int]:
    """Returns which of the waiting texts to run now, within both limits: the oldest, each with all of its length."""
    groups: dict[int, list[int]] = {}
    for index, length in enumerate(lengths):
        groups.setdefault(length, []).append(index)
    chosen: list[int] = []
    for length, group in groups.items():
        room = min(rows - len(chosen), tokens // length)
        if len(group) > room:  # A group is split only if it fits in no batch.
            return chosen or group[: max(1, room)]
        chosen += group
        tokens -= length * len(group)
    return chosen


def by_length(
    run: Callable[[NDArray[Any]], Sequence[NDArray[Any]]], step: int, batch: NDArray[Any]
) -> Sequence[NDArray[Any]]:
    """Returns `run(batch)`, running texts in groups of one length. A batch of another kind runs whole."""
    if not holds_texts(batch):
        return run(batch)
    groups = list(length_groups(batch, step))
    order = np.concatenate(groups).argsort()
    return [np.concatenate(parts)[order] for parts in zip(*(run(batch[rows]) for rows in groups), strict=True)]
