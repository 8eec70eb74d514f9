"""Finds runs of cases whose answers have nothing to do with their inputs, as when an expert is broken."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from training.learning.earlier_votes import EarlierVotes

_FEWEST_CASES, _MOST_COMPARED = 10, 1_000
_EVIDENCE = 15  # The log of a likelihood ratio.
_SOUND = 0.05  # The share of labels that are still sound while an expert is stuck, such as another expert's.
_UNUSUAL = 5  # The evidence that it also takes against a label's share, since a common class has long runs.
_AROUND = 300  # The rows that show what traffic was like at the time.
_APART = 0.5  # A cluster's rows have an earlier row as their nearest under this many times as often as by chance.
_STANDARD_ERRORS = 3


class _Run(NamedTuple):
    label: int
    rows: NDArray[np.intp]
    evidence: float  # Against the label's share of the traffic around.


def outages(votes: EarlierVotes) -> NDArray[np.bool_]:
    """Returns whether each row is in a run where the expert seems stuck on one answer, or to answer at random."""
    labels = votes.labels[votes.first :]
    repeated = np.unique(labels[1:][labels[1:] == labels[:-1]]).tolist()
    if not (stuck := [run for label in repeated for run in _stuck_on(votes, label)]):
        return _at_random(votes)
    # A long run misleads the votes, so that sound answers beside it look wrong. They are judged again without it.
    surest, found = max(stuck, key=lambda run: run.evidence), np.full(len(votes.labels), False)
    found[np.concatenate([run.rows for run in stuck if run.label == surest.label])] = True
    found[~found] = outages(votes.without(found))
    return found


def _stuck_on(votes: EarlierVotes, label: int) -> Iterator[_Run]:
    if_stuck = (1 - _SOUND) * (votes.labels == label)
    for rows in _suspects(votes, np.log(_SOUND + if_stuck[votes.first :] / votes.chances)):
        alike, around = rows[votes.labels[rows] == label][:_MOST_COMPARED], _ordinary_around(votes, rows)
        share = ((votes.labels[around] == label).sum() + 1) / (len(around) + 2)
        evidence = float(np.log(_SOUND + if_stuck[rows] / share).sum())
        is_unusual = len(alike) >= _FEWEST_CASES and evidence > _UNUSUAL
        if is_unusual and not (_resemble_class(votes, alike, around) or _lie_apart(votes, alike)):
            yield _Run(label, rows, evidence)


def _at_random(votes: EarlierVotes) -> NDArray[np.bool_]:
    found = np.full(len(votes.labels), False)
    for rows in _suspects(votes, np.log(1 / votes.classes / votes.chances)):
        found[rows] = not (_follow_past(votes, rows) or _follow_inputs(votes, rows[:_MOST_COMPARED]))
    return found


def _suspects(votes: EarlierVotes, scores: NDArray[np.float64]) -> Iterator[NDArray[np.intp]]:
    """Yields the rows of each stretch that has evidence enough, and enough ordinary rows before it to be judged by."""
    for start, end in _best_stretches(scores):
        rows = votes.first + np.arange(start, end)
        if min(len(rows), (~votes.in_batch[: rows[0]]).sum() - votes.classes) >= _FEWEST_CASES:
            yield rows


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


def _ordinary_around(votes: EarlierVotes, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Returns the ordinary rows nearest in time. Cases are harder than original data, so that is a last resort."""
    others = np.setdiff1d(np.flatnonzero(~votes.in_batch), rows)
    if len(cases := others[others >= votes.first]) >= _FEWEST_CASES:
        others = cases
    gaps = np.maximum(rows[0] - others, others - rows[-1])
    return np.asarray(others[gaps.argsort(kind="stable")[:_AROUND]], np.intp)


def _resemble_class(votes: EarlierVotes, rows: NDArray[np.intp], around: NDArray[np.intp]) -> bool:
    """Returns whether rows of one label are clearly more like its class than those around, as a sorted file's are."""
    now, then = (votes.share_near(votes.labels[rows[0]], each, votes.before(rows[0])) for each in (rows, around))
    return bool(now.mean() - then.mean() > _STANDARD_ERRORS * np.sqrt(now.var() / len(now) + then.var() / len(then)))


def _lie_apart(votes: EarlierVotes, rows: NDArray[np.intp]) -> bool:
    """Returns whether the rows are a cluster of their own, as a burst of requests on a new subject is."""
    past = votes.before(rows[0])
    among = np.concatenate([past, rows])
    return bool((votes.nearest(rows, among) < rows[0]).mean() < _APART * len(past) / len(among))
