"""Cross-fitting: a classifier that never saw a row scores it, so that no row need be held back from training."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import fisher_exact
from torch import Tensor

from model_store.errors import DeferralError
from training.config import FitConfig
from training.data import Dataset
from training.data.splits import assign_folds
from training.fitting.gain_stage import EmbeddedRows
from training.fitting.row_division import MOST_CROSS_FITTED_ROWS, truth_is_scarce
from training.networks import Network
from training.trainer.classifier import Trainer
from training.trainer.processes import process_count

FOLDS = 5
FEWEST_GROUPS = 100
_MOST_WORK = 6e9  # Rows times the weights that learn.
_HEAD_WORK = 10  # Heads take about as long as a network with this many times a linear one's weights.
_FEWEST_APART = 30
# Validation rows are harder if they have this many times the mistakes, and chance would seldom give as many.
_HARDER = 1.25
_CHANCE = 0.01


def with_folds(config: FitConfig, dataset: Dataset, network: Network) -> FitConfig:
    """Returns the config once it is known whether the fit is cross-fitted. `network` is untrained."""
    scored = dataset.rows("train") if truth_is_scarce(config, dataset) else np.arange(0)
    groups = len(np.unique(dataset.groups[np.union1d(scored, dataset.untested_truth())]))
    # What a backbone learns differs from fold to fold, so a rule or a channel can't be fitted on it.
    fixed_features = bool(network.frozen_key or network.table_features or not list(network.backbone.parameters()))
    if config.folds is None:
        learning = [network.head] if network.frozen_key else [network.backbone, network.head]
        weights = sum(each.numel() for part in learning for each in part.parameters())
        if config.head and network.layout:
            weights = _HEAD_WORK * sum(network.layout) * len(dataset.classes)
        rows = len(dataset.rows("train")) + len(dataset.rows("validation"))
        cheap = (
            fixed_features and rows <= MOST_CROSS_FITTED_ROWS and rows * weights <= _MOST_WORK and process_count() == 1
        )
        wanted = cheap and groups >= FEWEST_GROUPS and config.cross_fits_by_default
        return config.model_copy(update={"folds": FOLDS}) if wanted else config
    if config.cross_fitted and not fixed_features:
        raise DeferralError("--folds needs features that don't change: a table, --freeze, or --arch linear")
    if config.cross_fitted and groups < config.folds:
        raise DeferralError(
            f"--folds {config.folds} needs at least as many distinct train and validation rows, or groups of them,"
            f" and the data has {groups}"
        )
    return config


def cross_fitted(
    trainer: Trainer, untrained: Network, rows: EmbeddedRows, trained_on: NDArray[np.intp], folds: int
) -> EmbeddedRows:
    """Gives the unseen rows, which are among those to train on, logits from classifiers that didn't train on them."""
    dataset = rows.dataset
    fold_of = row_folds(dataset, trained_on, folds, trainer.seed)
    trainer.notify(
        f"Cross-fitting: training {len(np.unique(fold_of))} times on part of the {len(trained_on):,} rows,"
        " then once on them all."
    )
    rows = replace(rows, out_of_fold=_out_of_fold_logits(trainer, untrained, rows, trained_on, fold_of))
    return tuned_on_harder_rows(rows, trained_on[fold_of == folds], trainer.notify)


def row_folds(dataset: Dataset, rows: NDArray[np.intp], folds: int, seed: int) -> NDArray[np.int64]:
    """Returns each row's fold.

    The data's own validation rows are one more fold, since they may differ in a way that only the user knows.
    """
    group_of = np.unique(dataset.drawn_groups[rows], return_inverse=True)[1]
    validation = np.isin(rows, dataset.rows("validation")) & dataset.own_validation
    apart = (2 * np.bincount(group_of, validation) > np.bincount(group_of))[group_of]
    if apart.sum() < _FEWEST_APART or len(np.unique(group_of[~apart])) < folds:
        apart[:] = False
    # A label that is only the expert's can't be scored, so it has a stratum of its own.
    strata = np.where(dataset.expert_labelled[rows], -1, dataset.labels[rows]) + 1
    fold_of = np.full(len(rows), folds)
    fold_of[~apart] = assign_folds(group_of[~apart], strata[~apart], folds, seed)
    return fold_of


def tuned_on_harder_rows(
    rows: EmbeddedRows, validation: NDArray[np.intp], notify: Callable[[str], None]
) -> EmbeddedRows:
    """Narrows the tuning rows to the validation rows, if those are clearly harder than the folds.

    The train rows then give each other away, so their scores would mislead.
    """
    dataset, unseen, logits = rows.dataset, rows.unseen, rows.out_of_fold
    assert logits is not None
    apart = np.isin(unseen, validation)
    answered = ~np.isnan(dataset.expert_right[unseen])
    enough_rows = min(apart.sum(), (~apart).sum()) >= _FEWEST_APART
    enough_answers = (answered & apart).sum() >= min(answered.sum(), _FEWEST_APART)
    if not (enough_rows and enough_answers):
        return rows
    wrong = logits[:, : len(dataset.classes)].argmax(1).numpy() != dataset.labels[unseen]
    counts = [[wrong[each].sum(), (~wrong[each]).sum()] for each in (apart, ~apart)]
    validation_error, fold_error = wrong[apart].mean(), wrong[~apart].mean()
    harder = validation_error >= _HARDER * fold_error and fisher_exact(counts, "greater").pvalue <= _CHANCE
    if len(rows.answered) or not harder:
        return rows
    notify(
        f"The model is wrong on {validation_error:.1%} of the validation rows, and on only {fold_error:.1%} of the"
        " train rows when it hasn't seen them. So when to defer is learnt from the validation rows alone."
    )
    kept = apart | np.isin(unseen, rows.judged)
    return replace(rows, tuning=unseen[apart], out_of_fold=logits[torch.from_numpy(kept)])


def _out_of_fold_logits(
    trainer: Trainer, untrained: Network, seen: EmbeddedRows, rows: NDArray[np.intp], fold_of: NDArray[np.int64]
) -> Tensor:
    dataset = seen.dataset
    logits, order = [], []
    for fold in np.unique(fold_of).tolist():
        frozen = untrained.frozen_key is not None
        backbone = untrained.backbone if frozen else deepcopy(untrained.backbone)
        network = replace(untrained, backbone=backbone, head=deepcopy(untrained.head))
        seen_by = seen.embeddings if frozen else replace(seen.embeddings, network=network)
        _for_fold(trainer, fold).train(network, dataset, seen_by, rows[fold_of != fold])
        order.append(unseen := np.intersect1d(rows[fold_of == fold], seen.unseen))
        with torch.no_grad():
            logits += [network.head(batch) for batch in seen_by.batches(unseen)] if len(unseen) else []
    return torch.cat(logits)[np.concatenate(order).argsort()]


def _for_fold(trainer: Trainer, fold: int) -> Trainer:
    path = trainer.options.checkpoint
    options = trainer.options.model_copy(update={"checkpoint": path and path.with_name(f"{path.name}.fold{fold + 1}")})
    return replace(trainer, options=options, identity={**trainer.identity, "fold": fold})
