"""A log whose truth is nearly all in its test rows, or on rows with no answer. Its gain rests on the answers alone."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from training.data import Dataset
from training.fitting.config import FitConfig

# From this many checked answers, the expert gets a channel, and unchecked ones only train the classifier.
_ENOUGH_CHECKED = 20
_HELD_OUT_SHARE = 0.2
_MOST_ROWS = 20_000


def truth_is_scarce(config: FitConfig, dataset: Dataset) -> bool:
    if not config.calibrated or config.costs is not None or len(dataset.experts) > 1 or dataset.labels_are_answers:
        return False
    answered = _answered(dataset)
    checked = int((~dataset.expert_labelled[answered]).sum())
    return checked < min(_ENOUGH_CHECKED, len(answered) - checked)


def answers_to_tune_on(config: FitConfig, dataset: Dataset) -> NDArray[np.intp]:
    """None unless the truth is scarce. Without cross-fitting, the classifier must be kept from them."""
    if not truth_is_scarce(config, dataset):
        return np.arange(0)
    groups = dataset.drawn_groups[answered := _answered(dataset)]
    shuffled = np.random.default_rng(config.seed).permutation(np.unique(groups))
    share = 1 if config.cross_fitted or config.base else _HELD_OUT_SHARE
    return answered[np.isin(groups, shuffled[: min(_MOST_ROWS, max(5, int(share * len(shuffled))))])]


def answers_as_labels(dataset: Dataset) -> Dataset:
    answers = dataset.expert_answers
    labels, nobody = np.where(answers >= 0, answers, dataset.labels), np.full(len(answers), False)
    return replace(dataset, labels=labels, expert_labelled=nobody, labels_are_answers=True)


def _answered(dataset: Dataset) -> NDArray[np.intp]:
    rows = np.union1d(dataset.rows("train"), dataset.rows("validation"))
    return rows[dataset.expert_answers[rows] >= 0]
