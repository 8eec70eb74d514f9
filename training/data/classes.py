"""From the text of labels and answers to classes and their indices."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from model_store.spelling import fold, tidy
from training.data.dataset import NOT_ASKED, OUTSIDE

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_NAMES_SHOWN = 5


def find_classes(labels: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """The sorted classes, each in its commonest spelling, and a notice for each that had several."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in Counter(labels).items():
        if key := fold(cell):
            spellings[key][cell] += count
    classes, notices = [], []
    for key in sorted(spellings, key=_order):
        classes.append(_commonest(spellings[key]))
        if len(spellings[key]) > 1:
            notices.append(f"The labels {quoted(sorted(spellings[key]))} are read as one class, {classes[-1]!r}.")
    return tuple(classes), notices


def class_indices(cells: Sequence[str], classes: Sequence[str], *, by_index: bool) -> NDArray[np.int64]:
    """Each cell's class, NOT_ASKED for an empty cell, or OUTSIDE. With `by_index`, a number may stand for a class."""
    known = {fold(name): index for index, name in enumerate(classes)}
    # Among classes called 1, 2 and 3, reading 0 as an index would hide that every label is off by one.
    if by_index and not any(map(_INTEGER.fullmatch, known)):
        known |= {str(index): index for index in range(len(classes))}
    known[""] = NOT_ASKED
    indices = {cell: known.get(fold(cell), OUTSIDE) for cell in set(cells)}
    return np.fromiter((indices[cell] for cell in cells), np.int64, len(cells))


def quoted(names: Iterable[str]) -> str:
    """The first few, for a message."""
    names = list(names)
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN]) + more


def _order(key: str) -> tuple[bool, int, str]:
    return (False, int(key), key) if _INTEGER.fullmatch(key) else (True, 0, key)


def _commonest(spellings: Counter[str]) -> str:
    tidied: Counter[str] = Counter()
    for cell, count in spellings.items():
        tidied[tidy(cell)] += count
    # The text settles a tie, so that the order of the rows doesn't.
    return max(tidied, key=lambda name: (tidied[name], name))
