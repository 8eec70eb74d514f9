"""Calibrates the whole of p(y | x), since the cost of a label depends on every class that it might be."""

import numpy as np
import torch
from torch import Tensor, nn

from training.gain.selection import Candidate, select
from training.gain.softmax import Cases, Floats, Indices, Part, Term

_FLOOR = 1e-7
# How far the classifier's label is kept ahead, in logits. It is well above float32's rounding.
_LEAD = 1e-3


class Probabilities(nn.Module):
    """A temperature, a term for the classifier's own label from the `signs`, and a bias for each class if it helps.

    That label stays the likeliest, unless it `may_relabel`.
    """

    power: Tensor
    on_label: Tensor
    bias: Tensor
    classes: Tensor

    def __init__(
        self,
        raw: Tensor,
        signs: Tensor,
        labels: Indices,
        folds: Indices,
        worth: Floats | None = None,
        *,
        may_relabel: bool,
    ) -> None:
        super().__init__()
        self._may_relabel = may_relabel
        logs, ones = (raw + _FLOOR).log().T.contiguous().numpy(), np.ones((1, len(raw)), np.float32)
        terms = {
            "power": Term("shared", logs[None]),
            "label": Term("anchor", _for_label(raw, signs).T.contiguous().numpy()),
            "bias": Term("separate", ones),
        }
        cases = Cases(raw.argmax(1).numpy(), labels, np.zeros_like(labels), 1, logs, terms, worth)
        weights, _ = select(cases, folds, {Part("power"): 4, Part("label"): 1}, [Candidate((Part("bias"),), 64)])
        bias = weights[Part("bias")][0, 0] if Part("bias") in weights else np.zeros(len(logs), np.float32)
        self.register_buffer("power", torch.tensor(1 + weights[Part("power")][0]).clamp(min=0.01))
        self.register_buffer("on_label", torch.tensor(weights[Part("label")][0]))
        self.register_buffer("bias", torch.tensor(bias))

    def forward(self, raw: Tensor, signs: Tensor) -> Tensor:
        logits = self.power * (raw + _FLOOR).log() + self.bias
        is_label = _is_label(raw)
        raised = logits + (_for_label(raw, signs) * self.on_label).sum(1, keepdim=True)
        if not self._may_relabel:
            raised = torch.maximum(raised, torch.where(is_label, -1e4, logits).amax(1, keepdim=True) + _LEAD)
        return torch.where(is_label, raised, logits).softmax(1)


def _is_label(raw: Tensor) -> Tensor:
    return raw.argmax(1, keepdim=True) == torch.arange(raw.shape[1])


def _for_label(raw: Tensor, signs: Tensor) -> Tensor:
    """These fade as the label's lead does. Otherwise a classifier that was never wrong would be trusted on a tie."""
    lead = 1 - torch.where(_is_label(raw), 0.0, raw).amax(1, keepdim=True) / raw.amax(1, keepdim=True)
    return torch.cat([lead, lead * signs], 1)
