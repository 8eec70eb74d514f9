"""The stage that fits the rule and the calibration, on scores from classifiers that never saw the rows."""

from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from training.config import FitConfig
from training.data import Dataset
from training.embedding.embeddings import Embeddings
from training.fitting.row_division import answers_as_labels
from training.fitting.weighting import calibration_weights
from training.gain.answers import TeamAnswers
from training.gain.calibration import Calibration
from training.gain.gain_head import GainHead
from training.gain.tuning_rows import TuningRows
from training.losses import LOSSES
from training.losses.loss import Estimates
from training.networks import Network
from training.options.choices import RULES


@dataclass(frozen=True)
class EmbeddedRows:
    """A data set as one network sees it."""

    dataset: Dataset
    embeddings: Embeddings
    tuning: NDArray[np.intp]  # The rows that the rule and the calibration learn from.
    # If the classifier learnt anything from the `unseen` rows: their logits from classifiers that didn't.
    out_of_fold: Tensor | None = None
    # Where the truth is scarce, the rule and the calibration learn from these rows instead.
    answered: NDArray[np.intp] = field(default_factory=lambda: np.arange(0))
    # In a round of learning, the new cases on which the refit is compared with the promoted version.
    judged: NDArray[np.intp] = field(default_factory=lambda: np.arange(0))

    @property
    def unseen(self) -> NDArray[np.intp]:
        return np.unique(np.concatenate([self.tuning, self.answered, self.judged]))

    def for_gain(self) -> "EmbeddedRows":
        """Returns the rows that the gain is fitted on. Where the truth is scarce, the expert is taken to be right."""
        if not len(self.answered):
            return self
        logits = None if self.out_of_fold is None else self.out_of_fold[self.unseen.searchsorted(self.answered)]
        return EmbeddedRows(answers_as_labels(self.dataset), self.embeddings, self.answered, logits)

    def read_out(self, gain_head: GainHead, rows: NDArray[np.intp], embeddings: Tensor) -> Estimates:
        """Returns the loss's estimates for some unseen rows, whose embeddings these are."""
        if self.out_of_fold is None:
            return gain_head.read_out(embeddings)
        return gain_head.loss.read_out(self.out_of_fold[self.unseen.searchsorted(rows)], gain_head.train_c0)


def bare_gain_head(config: FitConfig, network: Network) -> GainHead:
    """Returns a gain head whose rule isn't fitted yet, and which has no calibration."""
    loss, start = LOSSES[config.loss_name], network.table_features_start
    rule, table_features = RULES[config.rule_name](config.c0, loss.has_defer_logit), slice(start, None)
    # A learnt embedding has seen the rows of every fold, so it would give their outcomes away.
    for_rule = table_features if config.cross_fitted else slice(start)
    if layout := network.layout:
        # With neither an encoder nor fields, this is the first column of the tokens, which is their count.
        for_rule = table_features = slice(layout.inner, max(1, layout.dense))
    return GainHead(network.head, loss, config.loss_cost, rule, for_rule, table_features).eval()


@torch.no_grad()
def fitted_gain_head(config: FitConfig, network: Network, rows: EmbeddedRows, embeddings: Tensor) -> GainHead:
    """Returns the gain head with its rule and calibration fitted. `embeddings` are those of the tuning rows."""
    gain_head, dataset, tuning = bare_gain_head(config, network), rows.dataset, rows.tuning
    read_out = rows.read_out(gain_head, tuning, embeddings)
    labels, expert_right = (torch.from_numpy(each[tuning]) for each in (dataset.labels, dataset.expert_right))
    for_rule, input_features = embeddings[:, gain_head.for_rule], embeddings[:, gain_head.for_calibration]
    weights = calibration_weights(dataset, tuning)
    sample = TuningRows(for_rule, labels, expert_right, config.seed, tuning, dataset.drawn_groups[tuning], weights)
    raw = gain_head.rule.fit(sample, read_out)
    if config.calibrated:
        checked = np.arange(0) if dataset.labels_are_answers else dataset.untested_truth()
        gain_head.calibration = Calibration(
            sample,
            raw,
            input_features,
            TeamAnswers.of(dataset.experts, dataset.answers, dataset.labels, checked),
            reads_gain=gain_head.rule.has_own_score,
            # With costs the label is the cheapest, and no longer the classifier's own, in any case.
            may_relabel=config.costs is not None,
        )
    return gain_head
