"""Cross-entropy alone: an ordinary classifier, which knows nothing of the expert."""

import torch
from torch import Tensor

from training.losses.loss import Estimates, Loss, at_label


class Plain(Loss):
    has_defer_logit = False

    def _value(self, g: Tensor, y: Tensor, e: Tensor, c: float) -> Tensor:
        return -at_label(g.log_softmax(1), y)

    def _read_out(self, g: Tensor, c: float) -> Estimates:
        """Returns the softmax's estimates, with the expert taken to be right."""
        probabilities = g.softmax(1)
        confidence = probabilities.amax(1)
        return Estimates(probabilities, confidence, torch.ones_like(confidence), 1 - confidence)
