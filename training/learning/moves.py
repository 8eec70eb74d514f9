"""Finds classes whose inputs are now filed under another, by a Bayesian test for a change point.

Any case that its earlier neighbours gave to another class may be the first of a move. The evidence is how much better
the cases from then on are predicted once that class's earlier rows vote for the new label.
"""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from training.gain.probabilities import ANY_CLASS
from training.learning.earlier_votes import EarlierVotes

_LEAST_VOTE = 0.25  # That a case must get from a class, to be like its rows.
_SURPRISE = 0.3  # A label whose chance was more than this begins no move.
_MOST_FOLLOWING = 200
_HAZARD = 4e-5  # The prior chance that a class moves between one case and the next, while no other seems to have.
_TOGETHER = 150  # Moves that begin within this many cases may be one refiling.
_PART, _PRIOR_OF_PART = 0.5, 0.2
_SURE, _FEWEST_CONTRADICTIONS = 0.9, 3
_LEAST_MINGLING = 0.5
_STEPS = 4
# An answer about a class in doubt is worth more than it saves at once, since it settles the doubt.
_CAUTION, _LEAST_DOUBT, _MOST_DOUBT = 2, 0.1, 0.45
_REFILING = 1.9  # From this expected number of moves together, every class is in doubt until its next case.


class Moves(NamedTuple):
    labels: NDArray[np.int64]  # Each row's, as it would be given now.
    doubts: dict[tuple[int, int], float]  # The share of a class's probability to give one that it may have become.


class _Candidate(NamedTuple):
    start: int
    old: int
    new: int
    whole: float  # The log of the likelihood ratio, if all the class has moved.
    part: float  # Likewise, if a part of it has.
    like_old: NDArray[np.intp]  # The cases from the start on that are like the old class's rows, with either label.

    @property
    def evidence(self) -> float:
        return max(self.whole, self.part)

    @property
    def is_partial(self) -> bool:
        return self.part > self.whole


def find_moves(votes: EarlierVotes, *, in_part: bool, excluded: Container[tuple[int, int]] = ()) -> Moves:
    """Returns the moves that are sure, and doubts about the rest. Without `in_part`, only a whole class can move.

    `excluded` has pairs of an old and a new label that are no move.
    """
    by_strength = sorted(_candidates(votes, in_part), key=lambda each: each.evidence)
    candidates = list(
        {(each.old, each.new): each for each in by_strength if (each.old, each.new) not in excluded}.values()
    )
    priors = _log_priors(candidates, votes.classes)
    sure, doubts = list[_Candidate](), {}
    for each, prior in sorted(zip(candidates, priors, strict=True), key=lambda pair: -pair[0].evidence):
        contradictions = each.like_old[votes.labels[each.like_old] == each.new]
        if any(_accounts_for(surer, each, contradictions) for surer in sure):
            continue
        if expit(prior + each.evidence) >= _SURE and len(contradictions) >= _FEWEST_CONTRADICTIONS:
            sure.append(each)
        elif (doubt := _CAUTION * float(expit(prior + each.whole))) >= _LEAST_DOUBT:
            doubts[each.old, each.new] = min(doubt, _MOST_DOUBT)
    labels = _moved(votes, sure)
    if (start := _last_refiling(candidates, priors)) is not None:
        # A model that is sure of a class seldom asks about it, so its move could go unseen for long.
        unseen = np.setdiff1d(labels[:start], labels[start:]).tolist()
        doubts |= {(each, ANY_CLASS): _MOST_DOUBT for each in unseen}
    return Moves(labels, doubts)


def _last_refiling(candidates: Sequence[_Candidate], priors: NDArray[np.float64]) -> int | None:
    """Returns where several classes last seem to have begun to move together."""
    starts, olds, _, evidence = np.reshape([each[:4] for each in candidates], (-1, 4)).T
    chances, found = expit(priors + evidence), None
    for start in np.sort(starts[chances > 0.5]):
        near = (start <= starts) & (starts <= start + _TOGETHER)
        expected = np.bincount(olds[near].astype(int), chances[near]).clip(max=1).sum()
        if expected >= _REFILING and (found is None or start > found + _TOGETHER):
            found = int(start)
    return found


def _accounts_for(surer: _Candidate, other: _Candidate, contradictions: NDArray[np.intp]) -> bool:
    """Returns whether one move explains the cases that suggest another, since classes overlap."""
    if other.old == surer.old:
        return not surer.is_partial
    same_cases = 2 * np.isin(contradictions, surer.like_old).sum() > len(contradictions)
    return other.new == surer.new and (other.is_partial or bool(same_cases))


def _moved(votes: EarlierVotes, moves: Sequence[_Candidate]) -> NDArray[np.int64]:
    """Returns the labels after the moves. A row may move again later, but not twice in one refiling, such as a swap."""
    labels, moved_at = votes.labels.copy(), np.full(len(votes.labels), -np.inf)
    for each in sorted(moves, key=lambda each: each.start):
        stale = np.flatnonzero(((labels == each.old) & (moved_at < each.start - _TOGETHER))[: each.start])
        if each.is_partial and len(stale):
            stale = stale[votes.labels[votes.nearest(stale, each.like_old)] == each.new]
        labels[stale], moved_at[stale] = each.new, each.start
    return labels


def _candidates(votes: EarlierVotes, in_part: bool) -> Iterator[_Candidate]:
    labels, first, ordinary = votes.labels, votes.first, ~votes.in_batch
    for start in (first + np.flatnonzero((votes.chances < _SURPRISE) & ordinary[first:])).tolist():
        tally, new = (
            np.bincount(labels[votes.neighbours[start - first]], votes.weights[start - first]),
            int(labels[start]),
        )
        for old in np.flatnonzero(tally >= _LEAST_VOTE).tolist():
            if old == new:
                continue
            either = (labels[start:] == old) | (labels[start:] == new)
            rows = start + np.flatnonzero(either & ordinary[start:])[:_MOST_FOLLOWING]
            stale, moved = votes.votes_for(old, start, rows), labels[rows] == new
            change = np.where(moved, stale, -stale) / votes.chances[rows - first]
            whole = float(np.log1p(change).sum())
            part = float(np.log1p(_PART * change).sum() + np.log(_PRIOR_OF_PART)) if in_part else -np.inf
            if max(whole, part) > 0 and _mingle(votes, old, start, rows[moved], stale[moved]):
                yield _Candidate(start, old, new, whole, part, rows[stale >= _LEAST_VOTE])


def _mingle(votes: EarlierVotes, old: int, start: int, rows: NDArray[np.intp], stale: NDArray[np.float32]) -> bool:
    """Returns whether the cases lie among the old class's rows. A cluster of their own beside those contradicts none.

    `stale` has the votes that each gets from those rows.
    """
    new = votes.labels[start]
    native = votes.votes_for(new, start, rows)
    recent = votes.votes_for(new, len(votes.labels), rows) - native
    like, count = stale > native, (votes.labels[:start] == old).sum()
    shares = stale[like] / (stale + recent)[like]
    return bool(shares[1:].sum() >= _LEAST_MINGLING * (count / (count + np.arange(1, like.sum()))).sum())


def _log_priors(candidates: Sequence[_Candidate], classes: int) -> NDArray[np.float64]:
    """Returns each candidate's prior log odds. Classes are often refiled together, so one move suggests more."""
    starts, olds, news, evidence = np.reshape([each[:4] for each in candidates], (-1, 4)).T
    together = (np.abs(starts[:, None] - starts) <= _TOGETHER) & (olds[:, None] != olds) & (news[:, None] != news)
    others = np.zeros(len(candidates))
    for _ in range(_STEPS):
        # A class has a case about once in `classes`, and may move to any of about as many.
        priors = np.log(_HAZARD + 2 * others / (max(classes, _TOGETHER) * classes))
        others = together @ expit(priors + evidence)
    return np.asarray(priors, np.float64)
