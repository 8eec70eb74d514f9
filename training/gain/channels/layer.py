"""The channels as a part of the graph."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from model_store.rule.channels import Channels
from training.gain.softmax import Floats

# Bounds that keep float32 finite where the first expert's accuracy is worked out.
SUREST = 30.0
_WIDEST_LEAN = 15.0
_SOFTENING = 2e-3


def score_features(probabilities: Tensor) -> list[Tensor]:
    """Returns what the model thinks of each answer, since an expert tends to err toward classes that look likely."""
    return [(probabilities + _SOFTENING).log(), 4 * probabilities]


class ChannelLayer(nn.Module):
    """The layer that gives `skill` and `lean`, and the first expert's accuracy as the served rule would find it.

    Each of the `weights` starts with an axis of experts. All but `skill` may be absent.
    """

    skill: Tensor
    diagonal: Tensor
    off_diagonal: Tensor
    bias: Tensor
    score_lean: Tensor | None
    signal_skill: Tensor | None
    input_skill: Tensor | None
    input_lean: Tensor | None

    def __init__(self, channels: Channels, log_confusion: Floats, weights: Mapping[str, Floats]) -> None:
        super().__init__()
        self._experts = experts = len(channels.names)
        self._classes = classes = channels.classes
        first = np.exp(log_confusion[0] - log_confusion[0].max(1, keepdims=True))
        buffers = {
            "diagonal": first.diagonal(),
            "off_diagonal": (first * (1 - np.eye(classes))).T,
            "skill": weights["skill"][:, 0],
            "bias": weights["bias"][:, 0] if "bias" in weights else np.zeros((experts, classes)),
            "score_lean": weights["score_lean"].T[..., None] if "score_lean" in weights else None,
            "signal_skill": weights["signal_skill"].T if "signal_skill" in weights else None,
            "input_skill": weights["input_skill"].T if "input_skill" in weights else None,
            "input_lean": np.hstack(list(weights["input_lean"])) if "input_lean" in weights else None,
        }
        for name, values in buffers.items():
            self.register_buffer(
                name, None if values is None else torch.tensor(np.array(values, np.float32, order="C"))
            )

    @property
    def reads_input(self) -> bool:
        return self.input_skill is not None or self.input_lean is not None

    def forward(
        self, probabilities: Tensor, signals: Tensor, components: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        nothing = 0 * probabilities[:, :1]  # It gives the constants their axis of inputs.
        skill, lean = self.skill + nothing, self.bias + nothing[:, None]
        if self.signal_skill is not None:
            skill = skill + signals @ self.signal_skill
        if self.score_lean is not None:
            for feature, weight in zip(score_features(probabilities), self.score_lean, strict=True):
                lean = lean + feature[:, None] * weight
        if components is not None and self.input_skill is not None:
            skill = skill + components @ self.input_skill
        if components is not None and self.input_lean is not None:
            lean = lean + (components @ self.input_lean).reshape(-1, self._experts, self._classes)
        skill, lean = skill.clamp(-SUREST, SUREST), (lean - lean.amax(2, keepdim=True)).clamp(min=-2 * _WIDEST_LEAN)
        odds = lean[:, 0].exp()
        right = self.diagonal * odds * skill[:, :1].exp()
        wrong = odds @ self.off_diagonal
        return (1 - (probabilities * (wrong / (right + wrong))).sum(1)).clamp(min=0), skill, lean
