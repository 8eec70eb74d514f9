"""What is odd about the experts' answers, each said once for the whole team."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from training.data.classes import quoted
from training.data.dataset import NOT_ASKED, OUTSIDE

# On fewer answers than this, a good expert may well make no mistake.
FLAWLESS_ANSWERS = 50


def outside_notices(experts: Sequence[str], cells: Sequence[Sequence[str]], answers: NDArray[np.int64]) -> list[str]:
    """`cells` has each expert's texts, and `answers` [N, J] their classes."""
    outside = answers == OUTSIDE
    texts = Counter(cells[expert][row] for row, expert in np.argwhere(outside).tolist())
    if not texts:
        return []
    counts = outside.sum(axis=0)
    names = [experts[each] for each in np.argsort(-counts, kind="stable").tolist() if counts[each]]
    who = f" They are from {quoted(names, whole=True)}." if len(experts) > 1 else ""
    return [
        f"{texts.total():,} of {(answers != NOT_ASKED).sum():,} answers are outside the classes, and count as failed"
        f" consultations: {quoted(text for text, _ in texts.most_common())}.{who} Leave a cell empty where the expert"
        " wasn't asked."
    ]


def flawless_notices(experts: Sequence[str], labels: NDArray[np.int64], answers: NDArray[np.int64]) -> list[str]:
    counts, right = (answers != NOT_ASKED).sum(axis=0), (answers == labels[:, None]).sum(axis=0)
    flawless = np.flatnonzero((counts >= FLAWLESS_ANSWERS) & (right == counts))
    if not len(flawless):
        return []
    names = quoted((experts[each] for each in flawless.tolist()), whole=True)
    whose = f"the answers from {names}" if len(experts) > 1 else "the expert's answers"
    return [
        f"Warning: all {counts[flawless].sum():,} of {whose} equal the label. If those labels were copied from the"
        " answers, an expert's accuracy is only agreement with itself, and every system cost is too low."
    ]
