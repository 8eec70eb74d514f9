"""The experts' answers on rows whose truth is known, and how often they are right on each class."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from training.data import NOT_ASKED
from training.gain.softmax import Indices

# A class's accuracy is shrunk toward the overall one, as if it had this many more rows that were exactly typical.
_PRIOR_ROWS = 5


class CheckedAnswers(NamedTuple):
    """Each answer that was given on a row whose truth is known, ordered by expert.

    They are a list rather than a table, since most rows have few answers, or none.
    """

    experts: Indices
    rows: Indices
    truths: Indices
    given: Indices  # Negative if it is no class.

    def where(self, kept: NDArray[np.bool_] | Indices) -> "CheckedAnswers":
        return CheckedAnswers(*(values[kept] for values in self))


class TeamAnswers(NamedTuple):
    """A team's names and its checked answers."""

    names: tuple[str, ...]
    answers: CheckedAnswers

    @classmethod
    def of(cls, names: Sequence[str], table: NDArray[np.integer], labels: Indices, rows: Indices) -> Self:
        """Returns the answers on `rows`, from a data set's `table` [N, J] of answers and its `labels`."""
        asked = [rows[column[rows] != NOT_ASKED] for column in table.T]
        experts, found = np.repeat(np.arange(len(names)), [len(each) for each in asked]), np.concatenate(asked)
        return cls(tuple(names), CheckedAnswers(experts, found, labels[found], table[found, experts].astype(np.int64)))


def accuracy_by_class(
    labels: NDArray[np.integer],
    expert_right: NDArray[np.float32],
    classes: int,
    counted: NDArray[np.bool_] | bool = True,
) -> NDArray[np.float32]:
    """Returns the expert's accuracy on each class.

    Rows that aren't `counted` add only to the overall accuracy, which is thus the same for every fold.
    """
    asked = ~np.isnan(expert_right)
    overall = expert_right[asked].mean() if asked.any() else 1.0
    asked &= counted
    rows = np.bincount(labels[asked], minlength=classes)
    right = np.bincount(labels[asked], expert_right[asked], minlength=classes)
    return np.asarray((right + _PRIOR_ROWS * overall) / (rows + _PRIOR_ROWS), np.float32)


def with_gaps_estimated(
    labels: NDArray[np.integer], expert_right: NDArray[np.float32], learn_from: NDArray[np.integer], classes: int
) -> NDArray[np.float32]:
    """Returns `expert_right`, with the class's accuracy where the expert wasn't asked.

    Every loss is linear in e, so a probability serves.
    """
    by_class = accuracy_by_class(labels[learn_from], expert_right[learn_from], classes)
    return np.where(np.isnan(expert_right), by_class[labels], expert_right)
