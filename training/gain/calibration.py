"""Calibration, which gives class probabilities and a channel for each expert. Gain follows from those."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

from model_store.runtime import Scores
from training.gain.answers import CheckedAnswers, TeamAnswers, accuracy_by_class
from training.gain.channels.learning import Predictors, learn_channels
from training.gain.probabilities import ProbabilityCalibration
from training.gain.softmax import Indices
from training.gain.tuning_rows import TuningRows
from training.losses.loss import Estimates
from training.networks.network import Standardiser

_MOST_COMPONENTS = 128
_PCA_ROWS = 5_000
# Wider inputs are raw pixels, which would add a large matrix to the graph and tell a linear model little.
_WIDEST_INPUT = 4096
# Added to both sides of the odds. It bounds a logit's slope, so float32's rounding near 0 and 1 stays small.
_SOFTENING = 2e-3


class Calibrated(NamedTuple):
    """The graph's outputs. The three that are single numbers are for the first expert, with equal costs."""

    probabilities: Tensor
    confidence: Tensor
    expert_accuracy: Tensor
    gain: Tensor
    skill: Tensor
    lean: Tensor
    own_probabilities: Tensor

    def scores(self) -> Scores:
        return Scores(*(output.detach().numpy() for output in self))


class Calibration(nn.Module):
    """The layers that calibrate raw estimates, fitted on `sample`, whose own are `raw`.

    `input_features` describe the sample's inputs. The `team` has its answers on those rows and on any others that may
    be learnt from. With no answers at all, an expert is taken to be right.
    """

    class_accuracy: Tensor

    def __init__(
        self,
        sample: TuningRows,
        raw: Estimates,
        input_features: Tensor,
        team: TeamAnswers,
        *,
        reads_gain: bool = False,
        may_relabel: bool = False,
    ) -> None:
        super().__init__()
        self._reads_gain = reads_gain
        self.doubts: nn.Module = nn.Identity()  # A round of learning may put `Doubts` here.
        answers, classes, folds = team.answers, raw.probabilities.shape[1], sample.fold_numbers
        self.register_buffer("class_accuracy", _class_accuracy(answers, classes, np.arange(0)))
        # A row's own outcome must stay out of its inputs, or a rare class would seem to foretell it.
        by_class = torch.empty_like(raw.confidence)
        for fold in sample.folds():
            by_class[fold] = raw.probabilities[fold] @ _class_accuracy(answers, classes, sample.rows[fold.numpy()])
        signals = self._signals(raw, by_class)
        self.standardiser = Standardiser(signals, least_spread=0.25)
        signals = self.standardiser(signals)

        self.probabilities = ProbabilityCalibration(
            raw.probabilities, signals, sample.labels.numpy(), folds, sample.sample_weight, may_relabel=may_relabel
        )
        reads_input = len(answers.rows) and input_features.shape[1] <= _WIDEST_INPUT
        pca = _PrincipalComponents(input_features, sample.seed) if reads_input else None
        predictors = Predictors(
            sample.rows,
            folds,
            self.probabilities(raw.probabilities, signals),
            signals,
            pca(input_features) if pca else None,
            sample.sample_weight,
        )
        self.learnt = learn_channels(team.names, answers, predictors, sample.seed)
        self.layer, self.pca = self.learnt.layer, pca if self.learnt.layer.reads_input else None

    def forward(self, raw: Estimates, input_features: Tensor) -> Calibrated:
        signals = self.standardiser(self._signals(raw, (raw.probabilities * self.class_accuracy).sum(1)))
        probabilities = self.doubts(self.probabilities(raw.probabilities, signals))
        accuracy, skill, lean = self.layer(probabilities, signals, self.pca(input_features) if self.pca else None)
        confidence = probabilities.amax(1)
        return Calibrated(probabilities, confidence, accuracy, accuracy - confidence, skill, lean, raw.probabilities)

    def _signals(self, raw: Estimates, by_class: Tensor) -> Tensor:
        """Returns a few numbers for each row that tell whether the model, or an expert, is right."""
        p = torch.stack([raw.confidence, raw.expert_accuracy, raw.probabilities.amax(1), by_class], 1)
        logits = softened_logit(p)
        return torch.cat([logits, raw.gain[:, None]], 1) if self._reads_gain else logits


class _PrincipalComponents(nn.Module):
    """The main directions of standardised features. They are uncorrelated, which makes a regression on them quick."""

    directions: Tensor

    def __init__(self, features: Tensor, seed: int) -> None:
        super().__init__()
        sample = features[torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))[:_PCA_ROWS]]
        self.standardiser = Standardiser(sample, least_spread=1e-2, least_share=1.0)
        pca = PCA(min(_MOST_COMPONENTS, *sample.shape), random_state=seed)
        with np.errstate(invalid="ignore"):  # Its shares of the variance, which go unused, are 0/0 if nothing varies.
            pca.fit(self.standardiser(sample).double().numpy())
        self.register_buffer("directions", torch.from_numpy(pca.components_.T.astype(np.float32, order="C")))

    def forward(self, features: Tensor) -> Tensor:
        return self.standardiser.forward(features) @ self.directions


def softened_logit(p: Tensor) -> Tensor:
    return (p + _SOFTENING).log() - (1 - p + _SOFTENING).log()


def _class_accuracy(answers: CheckedAnswers, classes: int, without: Indices) -> Tensor:
    right = (answers.given == answers.truths).astype(np.float32)
    return torch.from_numpy(accuracy_by_class(answers.truths, right, classes, ~np.isin(answers.rows, without)))
