"""Which rows each stage of a fit learns from, and whether there are enough of them."""

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError
from training.config import FitConfig
from training.data import Dataset
from training.losses import LOSSES

_FEWEST_ROWS = 5
# These rows are held in memory, and more would add little to a rule or a calibration.
_MOST_TUNING_ROWS = 20_000
_WANTED_ANSWERS = 5_000


def divide_rows(config: FitConfig, dataset: Dataset) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows for the classifier, and those for the rule and calibration, which get both splits under a base."""
    trained_on, tuning = dataset.rows("train"), dataset.rows("validation")
    if config.base:
        trained_on, tuning = trained_on[:0], dataset.untested_truth()
    held = "train or validation" if config.base else "validation"
    asked = ~np.isnan(dataset.expert_right)
    if len(tuning) > _MOST_TUNING_ROWS:
        shuffled = np.random.default_rng(config.seed).permutation(tuning)
        tuning = np.union1d(shuffled[:_MOST_TUNING_ROWS], shuffled[asked[shuffled]][:_WANTED_ANSWERS])
    if not config.base:
        _require_rows(len(trained_on), "training", "train")
    if LOSSES[config.loss_name].has_defer_logit:
        _require_answers(int(asked[trained_on].sum()), f"--loss {config.loss_name}", "train", config)
    if config.rule_name in ("expert_confidence", "rejector"):
        _require_answers(int(asked[tuning].sum()), f"--rule {config.rule_name}", held, config)
    if config.precision != "fp32":
        _require_rows(len(tuning), f"measuring what --precision {config.precision} loses", held)
    if config.calibrated:
        _require_rows(len(tuning), "calibration (--calibration none skips it)", held)
        if asked.any():
            _require_answers(int(asked[tuning].sum()), "calibration (--calibration none skips it)", held, config)
    return trained_on, tuning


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
