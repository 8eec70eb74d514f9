"""From raw estimates to calibrated probabilities and a channel for each expert. Gain follows from those."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model_store.runtime import Scores
from training.gain.channels.learning import Evidence, learn_channels
from training.gain.channels.team import Answers, Team
from training.gain.expert_accuracy import accuracy_by_class
from training.gain.probabilities import Probabilities
from training.gain.softmax import Indices
from training.gain.traits import Traits
from training.gain.tuning_rows import TuningRows
from training.losses.loss import Estimates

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
    """Fitted on `sample`, whose raw estimates are `raw` and whose inputs `described` describes.

    The `team` has its answers on those rows and on any others that may be learnt from. With no answers at all, an
    expert is taken to be right.
    """

    class_accuracy: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(
        self,
        sample: TuningRows,
        raw: Estimates,
        described: Tensor,
        team: Team,
        *,
        reads_gain: bool = False,
        may_relabel: bool = False,
    ) -> None:
        super().__init__()
        self._reads_gain = reads_gain
        answers, classes, folds = team.answers, raw.probabilities.shape[1], sample.fold_numbers
        self.register_buffer("class_accuracy", _class_accuracy(answers, classes, np.arange(0)))
        # A row's own outcome must stay out of its inputs, or a rare class would seem to foretell it.
        by_class = torch.empty_like(raw.confidence)
        for fold in sample.folds():
            by_class[fold] = raw.probabilities[fold] @ _class_accuracy(answers, classes, sample.rows[fold.numpy()])
        signs = self._signs(raw, by_class)
        self.register_buffer("centre", signs.mean(0))
        # Scaling up a sign that barely varies would make its rounding errors count.
        self.register_buffer("spread", signs.std(0).clamp(min=0.25))
        signs = (signs - self.centre) / self.spread

        self.probabilities = Probabilities(
            raw.probabilities, signs, sample.labels.numpy(), folds, sample.worth, may_relabel=may_relabel
        )
        traits = Traits(described, sample.seed) if len(answers.rows) and Traits.suits(described) else None
        evidence = Evidence(
            sample.rows,
            folds,
            self.probabilities(raw.probabilities, signs),
            signs,
            traits(described) if traits else None,
            sample.worth,
        )
        self.learnt = learn_channels(team.names, answers, evidence, sample.seed)
        self.layer, self.traits = self.learnt.layer, traits if self.learnt.layer.reads_traits else None

    def forward(self, raw: Estimates, described: Tensor) -> Calibrated:
        signs = (self._signs(raw, (raw.probabilities * self.class_accuracy).sum(1)) - self.centre) / self.spread
        probabilities = self.probabilities(raw.probabilities, signs)
        accuracy, skill, lean = self.layer(probabilities, signs, self.traits(described) if self.traits else None)
        confidence = probabilities.amax(1)
        return Calibrated(probabilities, confidence, accuracy, accuracy - confidence, skill, lean, raw.probabilities)

    def _signs(self, raw: Estimates, by_class: Tensor) -> Tensor:
        """A few numbers that tell whether the model, or an expert, is right."""
        p = torch.stack([raw.confidence, raw.expert_accuracy, raw.probabilities.amax(1), by_class], 1)
        logits = softened_logit(p)
        return torch.cat([logits, raw.gain[:, None]], 1) if self._reads_gain else logits


def softened_logit(p: Tensor) -> Tensor:
    return (p + _SOFTENING).log() - (1 - p + _SOFTENING).log()


def _class_accuracy(answers: Answers, classes: int, without: Indices) -> Tensor:
    right = (answers.given == answers.truths).astype(np.float32)
    return torch.from_numpy(accuracy_by_class(answers.truths, right, classes, ~np.isin(answers.rows, without)))
