"""A stream of requests with recorded answers, and the figures of one run through it."""

from typing import NamedTuple

import numpy as np
from pyarrow import parquet

MOVED_SHARE = 0.1
WINDOW = 500
# The test rows whose label and answer are both among every third class, from the first, the second or the third.
_THIRDS = ("third0", "third1", "third2")
# In `changed`, some classes are filed under others from halfway.
STREAMS = ("steady", "changed", *_THIRDS)


class Stream(NamedTuple):
    seed: int
    classes: list[str]
    texts: list[str]
    answers: np.ndarray  # The expert's, as indices of classes.
    truths: np.ndarray  # Only for the figures: no run sees them.


class Run(NamedTuple):
    labels: np.ndarray  # That the callers got.
    called: np.ndarray  # Whether the expert was asked, for any reason.


def read_stream(path, seed, name="steady"):
    """Returns the answered rows in the seed's order, as one of `STREAMS`."""
    rows = [row for row in parquet.read_table(path).to_pylist() if row["expert"]]
    classes = sorted({row[column] for row in rows for column in ("label", "expert")})
    if name in _THIRDS:
        classes = classes[_THIRDS.index(name) :: 3]
        rows = [row for row in rows if row["split"] == "test" and {row["label"], row["expert"]} <= set(classes)]
    random = np.random.default_rng(seed)
    rows = [rows[index] for index in random.permutation(len(rows))]
    answers, truths = (np.array([classes.index(row[column]) for row in rows]) for column in ("expert", "label"))
    if name == "changed":
        moved, filed_under = random.choice(len(classes), 2 * round(MOVED_SHARE * len(classes)), False).reshape(2, -1)
        now = np.arange(len(classes))
        now[moved] = filed_under
        for each in (answers, truths):
            each[len(rows) // 2 :] = now[each[len(rows) // 2 :]]
    return Stream(seed, classes, [row["text"] for row in rows], answers, truths)


def requests_to_recover(agreed, goal):
    """Returns the requests after the change from which the next 500 reach the goal."""
    after = agreed[len(agreed) // 2 :]
    starts = range(len(after) - WINDOW + 1)
    return next((at for at in starts if after[at : at + WINDOW].mean() >= goal), np.inf)
