"""Finds runs of cases whose answers have nothing to do with their inputs, as when an expert is broken."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from training.learning.earlier_votes import EarlierVotes

_FEWEST_CASES, _MOST_COMPARED = 10, 1_000
_EVIDENCE = 15  # The log of a likelihood ratio.
_REPEAT = 0.5  # The chance that a stuck expert is credited with, for giving its last answer again.
_STANDARD_ERRORS = 3


def outages(votes: EarlierVotes) -> NDArray[np.bool_]:
    """Returns whether each row is in a run that a guess which reads no input explains far better than earlier rows."""
    labels, first = votes.labels, votes.first
    repeats, found = labels[first:] == labels[first - 1 : -1], np.full(len(labels), False)
    for repeat in (0, _REPEAT):
        blind = (1 - repeat) / votes.classes + repeat * repeats
        for start, end in _best_stretches(np.log(blind / votes.chances)):
            rows = first + np.arange(start, end)
            judged = min(len(rows), (~votes.in_batch[: rows[0]]).sum() - votes.classes) >= _FEWEST_CASES
            if judged and not (_follow_past(votes, rows) or _follow_inputs(votes, rows[:_MOST_COMPARED])):
                # Late in a long run the votes have learnt its answer, so it no longer surprises them.
                found |= np.isin(votes.runs, votes.runs[rows]) & (
                    votes.in_batch | np.isin(np.arange(len(labels)), rows)
                )
    return found


def _best_stretches(scores: NDArray[np.float64]) -> Iterator[tuple[int, int]]:
    """Yields the bounds of stretches whose sums are evidence enough, the largest first."""
    waiting = [(0, len(scores))]
    while waiting:
        low, high = waiting.pop()
        sums = np.concatenate([[0], scores[low:high].cumsum()])
        end = int((sums - np.minimum.accumulate(sums)).argmax())
        start = int(sums[: end + 1].argmin())
        if sums[end] - sums[start] > _EVIDENCE:
            yield low + start, low + end
            waiting += [(low, low + start), (low + end, high)]


def _follow_past(votes: EarlierVotes, rows: NDArray[np.intp]) -> bool:
    """Returns whether the rows before these predict their answers clearly better, or worse, than chance."""
    start, labels = int(rows[0]), votes.labels[rows]
    shares = np.bincount(votes.labels[:start], minlength=votes.classes) / start
    cast = (votes.weights[rows - votes.first] * (votes.neighbours[rows - votes.first] < start)).sum(1)
    leads = votes.votes_for(labels, start, rows) - cast * shares[labels]
    noise = np.sqrt((np.square(cast) * shares[labels] * (1 - shares[labels])).sum())
    return bool(abs(leads.sum()) > _STANDARD_ERRORS * max(noise / 2, np.linalg.norm(leads)))


def _follow_inputs(votes: EarlierVotes, rows: NDArray[np.intp]) -> bool:
    """Returns whether like inputs among the rows get like answers, as they do when labels have only changed meaning."""
    labels = votes.labels[rows]
    chance = np.square(np.bincount(labels) / len(rows)).sum()
    alike = (votes.labels[votes.nearest(rows, rows)] == labels).mean()
    # Rows are often each other's nearest, so there are about half as many separate trials.
    return bool(alike - chance > _STANDARD_ERRORS * np.sqrt(2 * chance * (1 - chance) / len(rows)))
