"""The classes that the text of labels and answers gives, and their indices."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from model_store.spelling import fold, quoted, tidy
from training.data.dataset import NOT_ASKED, OUTSIDE

_INTEGER = re.compile(r"-?[0-9]{1,18}")
_LOOKALIKES_SHOWN = 20
# A sign or a mark within a number changes its value.
_IN_A_NUMBER = re.compile(r"((?<!\w)[-.](?=\d)|(?<=\d)\W(?=\d))")


def find_classes(labels: Sequence[str]) -> tuple[tuple[str, ...], list[str]]:
    """Returns the sorted classes, each in its commonest spelling, and a notice for each that had several."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for cell, count in Counter(labels).items():
        if key := fold(cell):
            spellings[key][cell] += count
    classes, notices = [], []
    for key in sorted(spellings, key=_order):
        classes.append(_commonest(spellings[key]))
        if len(spellings[key]) > 1:
            notices.append(f"The labels {quoted(sorted(spellings[key]))} are read as one class, {classes[-1]!r}.")
    return tuple(classes), notices + _lookalike_notices(classes)


def class_indices(cells: Sequence[str], classes: Sequence[str], *, by_index: bool) -> NDArray[np.int64]:
    """Returns each cell's class, NOT_ASKED if empty, or OUTSIDE. With `by_index`, a number may stand for a class."""
    known = {fold(name): index for index, name in enumerate(classes)}
    # Among classes called 1, 2 and 3, reading 0 as an index would hide that every label is off by one.
    if by_index and not any(map(_INTEGER.fullmatch, known)):
        known |= {str(index): index for index in range(len(classes))}
    if by_index and {fold(name) for name in classes} == {"0", "1"}:  # As XGBoost calls False and True.
        known |= {"false": known["0"], "true": known["1"]}
    known[""] = NOT_ASKED
    indices = {cell: known.get(fold(cell), OUTSIDE) for cell in set(cells)}
    return np.fromiter((indices[cell] for cell in cells), np.int64, len(cells))


def _lookalike_notices(classes: Sequence[str]) -> list[str]:
    """Returns a warning of classes that look alike. They stay apart, since C and C# or A and A- may differ."""
    alike = defaultdict(list)
    for name in classes:
        alike[_without_punctuation(fold(name)) or name].append(name)
    if not (sets := [" and ".join(map(repr, names)) for names in alike.values() if len(names) > 1]):
        return []
    more = f"; and {len(sets) - _LOOKALIKES_SHOWN:,} more" if len(sets) > _LOOKALIKES_SHOWN else ""
    return [
        f"Warning: these classes differ only in punctuation or spaces: {'; '.join(sets[:_LOOKALIKES_SHOWN])}{more}."
        " They are kept apart; if they mean the same, spell them alike in the data."
    ]


def _without_punctuation(name: str) -> str:
    """Returns a name without punctuation or spaces. Symbols such as < and + stay."""
    parts = _IN_A_NUMBER.split(name)
    parts[::2] = ["".join(each for each in part if unicodedata.category(each)[0] not in "PZC") for part in parts[::2]]
    return "".join(parts)


def _order(key: str) -> tuple[bool, int, str]:
    return (False, int(key), key) if _INTEGER.fullmatch(key) else (True, 0, key)


def _commonest(spellings: Counter[str]) -> str:
    tidied: Counter[str] = Counter()
    for cell, count in spellings.items():
        tidied[tidy(cell)] += count
    # The text settles a tie, so that the order of the rows doesn't.
    return max(tidied, key=lambda name: (tidied[name], name))
