"""Held-out cases choose which terms a softmax regression has, and how firmly each is held toward zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from training.gain.softmax import Cases, Floats, Indices, Part, Penalties, Weights, fit_softmax

# More held-out cases than this would change no choice that matters, so further folds are skipped.
_ENOUGH_HELD_OUT = 6_000
# A richer model must lead by this many standard errors, or noise would often pass for a pattern.
_STANDARD_ERRORS = 1.0
_FEWEST_CASES = 30
_STEP = 4


class Candidate(NamedTuple):
    """Parts that are tried together, from a firm penalty down to a loose one for as long as that helps."""

    parts: tuple[Part, ...]
    firmest: float
    loosest: float = 1.0


class Selection(NamedTuple):
    weights: Weights  # Fitted on all the cases.
    without_fold: dict[int, Weights]  # For each fold that was held out. With too few cases, none was.


class _Trial(NamedTuple):
    penalties: Penalties
    weights: list[Weights]  # For each fold.
    surprise: Floats  # Of each held-out case.


def select(cases: Cases, folds: Indices, always: Penalties, candidates: Sequence[Candidate]) -> Selection:
    """Tries the candidates in turn, and fits those that it keeps on all the cases. `folds` has each case's fold."""
    numbers, sizes = np.unique(folds, return_counts=True)
    if len(cases) < _FEWEST_CASES or len(numbers) < 2:
        return Selection(fit_softmax(cases, always, {}), {})
    used = numbers[: sizes.cumsum().searchsorted(_ENOUGH_HELD_OUT) + 1]
    splits = [(cases.where(folds != fold), cases.where(folds == fold)) for fold in used]

    def tried(penalties: Penalties, starts: Sequence[Weights]) -> _Trial:
        weights = [fit_softmax(seen, penalties, start) for (seen, _), start in zip(splits, starts, strict=True)]
        surprise = [unseen.surprise(each) for (_, unseen), each in zip(splits, weights, strict=True)]
        return _Trial(penalties, weights, np.concatenate(surprise))

    best = tried(always, [{}] * len(splits))
    for parts, penalty, loosest in candidates:
        richer = best
        while penalty >= loosest:
            trial = tried({**best.penalties, **dict.fromkeys(parts, penalty)}, richer.weights)
            if trial.surprise.sum() >= richer.surprise.sum():
                break
            richer, penalty = trial, penalty / _STEP
        lead = best.surprise - richer.surprise
        if lead.mean() > _STANDARD_ERRORS * lead.std() / np.sqrt(len(lead)):
            best = richer
    without_fold = dict(zip(used.tolist(), best.weights, strict=True))
    return Selection(fit_softmax(cases, best.penalties, best.weights[0]), without_fold)
