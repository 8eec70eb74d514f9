"""Cross-validation that chooses a softmax regression's effects, and how firmly each is held toward zero."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from training.gain.softmax import Indices, Observations, Penalties, WeightBlock, Weights, fit_softmax

# More held-out observations than this would change no choice that matters, so further folds are skipped.
_ENOUGH_HELD_OUT = 6_000
# A richer model must lead by this many standard errors, or noise would often pass for a pattern.
_STANDARD_ERRORS = 1.0
_FEWEST_OBSERVATIONS = 30
_STEP = 4


class PenaltyPath(NamedTuple):
    """Optional effects that are tried together, from a firm penalty down to a loose one for as long as that helps."""

    effects: tuple[WeightBlock, ...]
    firmest: float
    loosest: float = 1.0


class SelectedWeights(NamedTuple):
    """The weights of the chosen regression."""

    weights: Weights  # Fitted on all the observations.
    without_fold: dict[int, Weights]  # For each fold that was held out. With too few observations, none was.


class _FoldFits(NamedTuple):
    penalties: Penalties
    weights: list[Weights]  # For each fold.
    log_losses: Tensor  # One for each held-out observation.


def select(observed: Observations, folds: Indices, always: Penalties, paths: Sequence[PenaltyPath]) -> SelectedWeights:
    """Tries the paths in turn, and fits the effects that it keeps on all the observations, whose folds are `folds`."""
    numbers, sizes = np.unique(folds, return_counts=True)
    if len(observed) < _FEWEST_OBSERVATIONS or len(numbers) < 2:
        return SelectedWeights(fit_softmax(observed, always, {}), {})
    used = numbers[: sizes.cumsum().searchsorted(_ENOUGH_HELD_OUT) + 1]
    splits = [(observed.where(folds != fold), observed.where(folds == fold)) for fold in used]

    def cross_validate(penalties: Penalties, starts: Sequence[Weights]) -> _FoldFits:
        weights = [fit_softmax(seen, penalties, start) for (seen, _), start in zip(splits, starts, strict=True)]
        losses = [unseen.log_losses(each) for (_, unseen), each in zip(splits, weights, strict=True)]
        return _FoldFits(penalties, weights, torch.cat(losses))

    best = cross_validate(always, [{}] * len(splits))
    for effects, penalty, loosest in paths:
        richer = best
        while penalty >= loosest:
            tried = cross_validate({**best.penalties, **dict.fromkeys(effects, penalty)}, richer.weights)
            if tried.log_losses.sum() >= richer.log_losses.sum():
                break
            richer, penalty = tried, penalty / _STEP
        lead = (best.log_losses - richer.log_losses).numpy()
        if lead.mean() > _STANDARD_ERRORS * lead.std() / np.sqrt(len(lead)):
            best = richer
    without_fold = dict(zip(used.tolist(), best.weights, strict=True))
    return SelectedWeights(fit_softmax(observed, best.penalties, best.weights[0]), without_fold)
