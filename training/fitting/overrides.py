"""Simpler things that can replace calibration's estimates: a threshold, or the scores as they were logged."""

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.rule import defers
from training.evaluation.representativeness import unlike_warning
from training.evaluation.score_coverage import checked_range
from training.evaluation.simple_rules import tuned_threshold
from training.fitting.fitted_model import FittedModel
from training.fitting.weighting import calibration_weights
from training.gain.calibration import Calibrated
from training.gain.threshold import Threshold
from training.gain.unchecked_scores import UncheckedScores

# c0 can change while a bundle is served, so the rules are compared at these too.
USUAL_C0S = (0.02, 0.05, 0.1, 0.2)


@torch.no_grad()
def cheaper_threshold(fitted: FittedModel) -> Threshold | None:
    """Returns the tuned threshold, unless the learnt gain costs less on the tuning rows."""
    assert fitted.rows is not None
    dataset, c0 = fitted.rows.dataset, fitted.config.c0
    if dataset.labels_are_answers or len(fitted.rows.answered):  # With no truth the gain is the model's doubt already.
        return None
    if not (
        fitted.channels
        and (tuning := fitted.tuning)
        and not tuning.rule.uses_channels
        and (asked := tuning.where_asked())
    ):
        return None
    # With no fair sample, a cut says nothing of the other rows.
    weighted = calibration_weights(dataset, tuning.indices) is not None
    if weighted or unlike_warning(dataset, tuning, None):
        return None
    cut, saved = tuned_threshold(asked, c0)[0].high, asked.right_if_deferred - asked.model_right
    threshold = Threshold(asked.largest_softmax, asked.model_right, saved, cut, c0)

    def cost(gain: NDArray[np.float32]) -> float:
        return round(sum(float(asked.costs(defers(gain, price), price).sum()) for price in (c0, *USUAL_C0S)), 6)

    by_threshold = threshold.gain(torch.from_numpy(asked.largest_softmax)).numpy()
    return threshold if cost(by_threshold) <= cost(asked.gain) else None


@torch.no_grad()
def unchecked_scores(fitted: FittedModel) -> UncheckedScores | None:
    """Returns a fallback to the logged scores, if the base is a log and calibration saw only part of their range."""
    rows, channels = fitted.rows, fitted.channels
    assert rows is not None
    known = rows.answered if len(rows.answered) else rows.tuning
    if not (channels and (ends := checked_range(rows.dataset, fitted.network.spec, known))):
        return None
    found = fitted.gain_head.forward(rows.embeddings.of(known))
    assert isinstance(found, Calibrated)
    return UncheckedScores(*ends, fitted.config.c0, found, channels)
