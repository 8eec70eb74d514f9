"""Two small logistic models, for "the model is right" and "the expert is right". Gain is their difference."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from training.estimates import Estimates
from training.expert_accuracy import accuracy_by_class
from training.logistic import fit_logistic
from training.sample import Sample

# Added to both sides of the odds. It bounds a logit's slope, so float32's rounding near 0 and 1 stays small.
_SOFTENING = 2e-3
_PENALTY = 1.0


class Calibration(nn.Module):
    """Fitted on `sample`, whose raw estimates are `raw`.

    The classifier's training rows, `other_labels` and `other_expert_right`, add to what is known of the expert's
    accuracy on each class. An expert with no answers in the sample is taken to be right.
    """

    class_accuracy: Tensor

    def __init__(
        self,
        sample: Sample,
        raw: Estimates,
        other_labels: NDArray[np.integer],
        other_expert_right: NDArray[np.float32],
        reads_gain: bool = False,
    ) -> None:
        super().__init__()
        self._reads_gain = reads_gain
        labels = np.concatenate([other_labels, sample.labels.numpy()])
        expert_right = np.concatenate([other_expert_right, sample.expert_right.numpy()])

        def class_accuracy(kept: Tensor) -> Tensor:
            counted = np.concatenate([np.full(len(other_labels), True), kept.numpy()])
            return torch.from_numpy(accuracy_by_class(labels, expert_right, raw.probabilities.shape[1], counted))

        self.register_buffer("class_accuracy", class_accuracy(torch.full(sample.labels.shape, True)))
        # A row's own outcome must stay out of its inputs, or a rare class would seem to foretell it.
        by_class = torch.empty_like(raw.confidence)
        for fold in sample.folds():
            by_class[fold] = raw.probabilities[fold] @ class_accuracy(~fold)
        features, asked = _features(raw, by_class, reads_gain), sample.asked
        self.model_right = fit_logistic(features, raw.probabilities.argmax(1) == sample.labels, _PENALTY)
        self.expert_right = fit_logistic(features[asked], sample.expert_right[asked], _PENALTY) if asked.any() else None

    def forward(self, raw: Estimates) -> Estimates:
        features = _features(raw, (raw.probabilities * self.class_accuracy).sum(1), self._reads_gain)
        confidence = self.model_right(features)
        accuracy = torch.ones_like(confidence) if self.expert_right is None else self.expert_right(features)
        return Estimates(raw.probabilities, confidence, accuracy, accuracy - confidence)


def _features(raw: Estimates, by_class: Tensor, reads_gain: bool) -> Tensor:
    p = torch.stack([raw.confidence, raw.expert_accuracy, raw.probabilities.amax(1), by_class], 1)
    logits = (p + _SOFTENING).log() - (1 - p + _SOFTENING).log()
    return torch.cat([logits, raw.gain[:, None]], 1) if reads_gain else logits
