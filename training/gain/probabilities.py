"""The calibration of the whole of p(y | x), since the cost of a label depends on every class that it might be."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from training.gain.selection import PenaltyPath, select
from training.gain.softmax import Floats, Indices, Observations, Term, WeightBlock

ANY_CLASS = -1  # As the one that a class may have been refiled under.
_FLOOR = 1e-7
# How far the classifier's label is kept ahead, in logits. It is well above float32's rounding.
_LEAD = 1e-3


class ProbabilityCalibration(nn.Module):
    """Temperature scaling, with a term for the classifier's own label, and a bias for each class if that helps.

    That label stays the likeliest, unless it `may_relabel`.
    """

    power: Tensor
    on_label: Tensor
    bias: Tensor

    def __init__(
        self,
        raw: Tensor,
        signals: Tensor,
        labels: Indices,
        folds: Indices,
        sample_weight: Floats | None = None,
        *,
        may_relabel: bool,
    ) -> None:
        super().__init__()
        self._may_relabel = may_relabel
        logs = (raw + _FLOOR).log().T.contiguous()
        terms = {
            "power": Term("shared", logs[None]),
            "label": Term("anchor", _label_features(raw, signals).T.contiguous()),
            "bias": Term("separate", torch.ones(1, len(raw))),
        }
        observed = Observations(raw.argmax(1).numpy(), labels, np.zeros_like(labels), 1, logs, terms, sample_weight)
        power, label, bias = map(WeightBlock, terms)
        weights = select(observed, folds, {power: 4, label: 1}, [PenaltyPath((bias,), 64)]).weights
        self.register_buffer("power", (1 + weights[power][0]).clamp(min=0.01))
        self.register_buffer("on_label", weights[label][0].clone())
        self.register_buffer("bias", weights[bias][0, 0].clone() if bias in weights else torch.zeros(len(logs)))

    def forward(self, raw: Tensor, signals: Tensor) -> Tensor:
        logits = self.power * (raw + _FLOOR).log() + self.bias
        is_label = _is_label(raw)
        raised = logits + (_label_features(raw, signals) * self.on_label).sum(1, keepdim=True)
        if not self._may_relabel:
            raised = torch.maximum(raised, torch.where(is_label, -1e4, logits).amax(1, keepdim=True) + _LEAD)
        return torch.where(is_label, raised, logits).softmax(1)


class Doubts(nn.Module):
    """The layer that gives a share of some classes' probability to others, which they may have been refiled under."""

    sources: Tensor
    flows: Tensor

    def __init__(self, shares: Mapping[tuple[int, int], float], classes: int) -> None:
        super().__init__()
        sources, targets = torch.tensor(list(shares)).T
        amounts = torch.tensor(list(shares.values()))
        # However many doubts a class has, they take no more than the largest would.
        same = sources[:, None] == sources
        amounts = amounts * (same * amounts).amax(1) / (same * amounts).sum(1)
        self.register_buffer("sources", sources.contiguous())
        into = torch.where(targets[:, None] == ANY_CLASS, 1 / classes, one_hot(targets.clamp(min=0), classes))
        self.register_buffer("flows", amounts[:, None] * (into - one_hot(sources, classes)))

    def forward(self, probabilities: Tensor) -> Tensor:
        return probabilities + probabilities[:, self.sources] @ self.flows


def _is_label(raw: Tensor) -> Tensor:
    return raw.argmax(1, keepdim=True) == torch.arange(raw.shape[1])


def _label_features(raw: Tensor, signals: Tensor) -> Tensor:
    """Returns the features of the label's term, which fade as its lead does.

    Otherwise a classifier that was never wrong would be trusted on a tie.
    """
    lead = 1 - torch.where(_is_label(raw), 0.0, raw).amax(1, keepdim=True) / raw.amax(1, keepdim=True)
    return torch.cat([lead, lead * signals], 1)
