"""Which rows each stage of a fit learns from, and whether there are enough of them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError
from training.config import FitConfig
from training.data import NOT_ASKED, Dataset
from training.data.dataset import Split
from training.data.splits import stratified_order, tuning_rows, untrained_rows
from training.losses import LOSSES
from training.options.choices import RULES

_FEWEST_ROWS = 5
_TRAIN_FOR_VALIDATION = 4
_WANTED_ANSWERS = 5_000
# With more rows than this, the validation rows are enough, and the classifier hardly misses them.
MOST_CROSS_FITTED_ROWS = 40_000
# From this many checked answers, the expert gets a channel, and unchecked ones only train the classifier.
_ENOUGH_CHECKED = 20
# Where the truth is scarce, these are the answers that are held out to tune on.
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 20_000


def divide_rows(config: FitConfig, dataset: Dataset) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the rows that train the classifier, and those that the rule and the calibration are tuned on.

    Under a base, the latter are both the train and the validation rows. With cross-fitting, every stage gets both.
    """
    if config.cross_fitted:
        trained_on = np.union1d(dataset.rows("train"), dataset.rows("validation"))
        shuffled = np.random.default_rng(config.seed).permutation(dataset.untested_truth())
        with_answers = shuffled[~np.isnan(dataset.expert_right[shuffled])]
        tuning = np.union1d(shuffled[:MOST_CROSS_FITTED_ROWS], with_answers[:_WANTED_ANSWERS])
    else:
        trained_on = np.arange(0) if config.base else dataset.rows("train")
        tuning = tuning_rows(dataset, untrained_rows(dataset, kept_classifier=bool(config.base)), config.seed)
    if len(answered := answers_to_tune_on(config, dataset)):
        kept_from = np.isin(dataset.groups[trained_on], dataset.groups[answered]) & (not config.cross_fitted)
        if config.precision == "fp32" or len(tuning) >= _FEWEST_ROWS:
            return trained_on[~kept_from], tuning
    held = "train or validation" if config.base or config.cross_fitted else "validation"
    asked = ~np.isnan(dataset.expert_right)
    if LOSSES[config.loss_name].has_defer_logit:
        _require_answers(int(asked[trained_on].sum()), f"--loss {config.loss_name}", "train", config)
    if RULES[config.rule_name].needs_answers:
        _require_answers(int(asked[tuning].sum()), f"--rule {config.rule_name}", held, config)
    if config.precision != "fp32":
        _require_rows(len(tuning), f"measuring what --precision {config.precision} loses", held)
    if config.calibrated:
        _require_rows(len(tuning), "calibration (--calibration none skips it)", held)
        if np.delete(asked, dataset.rows("test")).any():
            _require_answers(int(asked[tuning].sum()), "calibration (--calibration none skips it)", held, config)
    return trained_on, tuning


def sampled(dataset: Dataset, most: int | None, seed: int, *, keeps_cases: bool = True) -> Dataset:
    """Returns the data set with at most so many train rows and a quarter as many validation rows.

    Exported cases are what a refit is for, so they stay beside those unless memory forbids it.
    """
    counts: dict[Split, int] = {"train": most, "validation": most // _TRAIN_FOR_VALIDATION} if most else {}
    for split, count in counts.items():
        rows = dataset.rows(split)
        rows = rows[~dataset.exported[rows]] if keeps_cases else rows
        rows = rows[stratified_order(dataset.labels[rows], seed)] if len(rows) else rows
        # Answers that can be checked may be few, and were paid for.
        checked = ~np.isnan(dataset.expert_right[rows])
        rows = rows[np.argsort(~checked, kind="stable")] if 2 * checked.sum() <= count else rows
        dataset = dataset.without(rows[max(count, _FEWEST_ROWS) :], f"{split} rows aren't in the sample.")
    return dataset


def train_rows_within(rows: float, dataset: Dataset) -> float:
    """Returns the --max-rows with which `sampled` leaves so many train and validation rows."""
    return max(rows - len(dataset.rows("validation")), rows / (1 + 1 / _TRAIN_FOR_VALIDATION))


def check_training_rows(dataset: Dataset) -> None:
    _require_rows(len(dataset.rows("train")), "training", "train")


def _require_rows(count: int, purpose: str, split: str) -> None:
    if count < _FEWEST_ROWS:
        raise DeferralError(f"{purpose} needs at least {_FEWEST_ROWS} {split} rows, and the data has {count}")


def _require_answers(count: int, purpose: str, split: str, config: FitConfig) -> None:
    if count < _FEWEST_ROWS:
        without = "--rule chow" if config.base else "--loss plain --rule chow"
        raise DeferralError(
            f"{purpose} needs the expert's answer on at least {_FEWEST_ROWS} {split} rows, and the data has {count}."
            " Name the column of answers with --expert-column, ask a bundle with --expert model:NAME,"
            f" or take the expert to be right with {without}"
        )


def truth_is_scarce(config: FitConfig, dataset: Dataset) -> bool:
    """Returns whether the gain must rest on the expert's answers alone.

    That is so for a log whose truth is nearly all in its test rows, or on rows with no answer.
    """
    if not config.calibrated or config.costs is not None or len(dataset.experts) > 1 or dataset.labels_are_answers:
        return False
    answered = _answered(dataset)
    checked = int((~dataset.expert_labelled[answered]).sum())
    return checked < min(_ENOUGH_CHECKED, len(answered) - checked)


def answers_to_tune_on(config: FitConfig, dataset: Dataset) -> NDArray[np.intp]:
    """Returns the answered rows to tune on where the truth is scarce, and otherwise none.

    Without cross-fitting, the classifier must be kept from them.
    """
    if not truth_is_scarce(config, dataset):
        return np.arange(0)
    groups = dataset.drawn_groups[answered := _answered(dataset)]
    shuffled = np.random.default_rng(config.seed).permutation(np.unique(groups))
    share = 1 if config.cross_fitted or config.base else _HELD_OUT_SHARE
    return answered[np.isin(groups, shuffled[: min(_MOST_HELD_OUT, max(5, int(share * len(shuffled))))])]


def answers_as_labels(dataset: Dataset) -> Dataset:
    """Returns the data set as if the expert were always right."""
    answers = dataset.expert_answers
    labels, nobody = np.where(answers >= 0, answers, dataset.labels), np.full(len(answers), False)
    return replace(dataset, labels=labels, expert_labelled=nobody, labels_are_answers=True)


def has_answers(dataset: Dataset) -> bool:
    """Returns whether an expert answered any row that a fit may learn from."""
    return bool(np.delete(dataset.answers != NOT_ASKED, dataset.rows("test"), axis=0).any())


def _answered(dataset: Dataset) -> NDArray[np.intp]:
    rows = np.union1d(dataset.rows("train"), dataset.rows("validation"))
    return rows[dataset.expert_answers[rows] >= 0]
