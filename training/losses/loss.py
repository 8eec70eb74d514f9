"""The interface of a loss.

The notation is the papers': logits g [N, K+1] whose last column is the defer logit, labels y, the chance e that the
expert is right on each row, and the training cost c in [0, 1).
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from model_store.runtime import Scores


class Estimates(NamedTuple):
    """The graph's four outputs, as tensors."""

    probabilities: Tensor
    confidence: Tensor
    expert_accuracy: Tensor
    gain: Tensor

    def scores(self) -> Scores:
        return Scores(*(output.detach().numpy() for output in self))


class Loss(ABC):
    """A training objective, with the way to read probabilities back from the logits that it trains."""

    has_defer_logit = True
    # Whether each logit has a sigmoid of its own.
    one_vs_all = False
    # Whether the training cost is spread over every class, as label smoothing is.
    smooths_labels = False

    def __call__(self, logits: Tensor, labels: Tensor, expert_right: Tensor, c: float) -> Tensor:
        """Returns each row's loss."""
        g = _widened(logits)
        return self._value(g, labels, expert_right.to(g.dtype), c)

    def read_out(self, logits: Tensor, c: float) -> Estimates:
        """Returns the probabilities for which these logits would minimise the loss."""
        return self._read_out(_widened(logits), c)

    @abstractmethod
    def _value(self, g: Tensor, y: Tensor, e: Tensor, c: float) -> Tensor: ...

    @abstractmethod
    def _read_out(self, g: Tensor, c: float) -> Estimates: ...


def at_label(values: Tensor, y: Tensor) -> Tensor:
    return values.gather(1, y[:, None])[:, 0]


def inverted(g: Tensor, q: Tensor, c: float, *, a: Tensor, xi: Tensor | float, s: Tensor | float) -> Estimates:
    """Returns the read-out of any loss whose minimiser has q = (P(class) + s) / ξ. `a` is the expert's accuracy."""
    t, u = q[:, :-1].amax(1), q[:, -1]
    return Estimates(g[:, :-1].softmax(1), (xi * t - s).clamp(0, 1), a, c + xi * (u - t))


def capped_ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Returns min(1, numerator / denominator), without dividing by the zero that saturated logits give."""
    return numerator / torch.maximum(numerator, denominator)


def _widened(logits: Tensor) -> Tensor:
    """Returns the logits in at least float32, since autocast's half precision overflows in the sums."""
    return logits.to(torch.promote_types(logits.dtype, torch.float32))
