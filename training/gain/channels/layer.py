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
        # The lean has a number for each input, expert and class. Experts who all lean alike share one.
        leans = {name: weights[name] for name in ("bias", "score_lean", "input_lean") if name in weights}
        self._leaning = leaning = 1 if all((each == each[0]).all() for each in leans.values()) else experts
        leans = {name: each[:leaning] for name, each in leans.items()}
        buffers = {
            "diagonal": first.diagonal(),
            "off_diagonal": (first * (1 - np.eye(classes))).T,
            "skill": weights["skill"][:, 0],
            "bias": leans["bias"][:, 0] if "bias" in leans else np.zeros((leaning, classes)),
            "score_lean": leans["score_lean"].T[..., None] if "score_lean" in leans else None,
            "signal_skill": weights["signal_skill"].T if "signal_skill" in weights else None,
            "input_skill": weights["input_skill"].T if "input_skill" in weights else None,
            "input_lean": np.hstack(list(leans["input_lean"])) if "input_lean" in leans else None,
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
        skill = self.skill + nothing
        if self.signal_skill is not None:
            skill = skill + signals @ self.signal_skill
        if components is not None and self.input_skill is not None:
            skill = skill + components @ self.input_skill
        skill, lean = skill.clamp(-SUREST, SUREST), self._lean(probabilities, components, nothing)
        odds = lean[:, 0].exp()
        right = self.diagonal * odds * skill[:, :1].exp()
        wrong = odds @ self.off_diagonal
        accuracy = (1 - (probabilities * (wrong / (right + wrong))).sum(1)).clamp(min=0)
        return accuracy, skill, lean if self._leaning == self._experts else lean.expand(-1, self._experts, -1)

    def _lean(self, probabilities: Tensor, components: Tensor | None, nothing: Tensor) -> Tensor:
        """Returns the lean, worked out in place: for a fit's tuning rows, one copy may take hundreds of megabytes."""
        if components is not None and self.input_lean is not None:
            lean = (components @ self.input_lean).reshape(-1, self._leaning, self._classes).add_(self.bias)
        else:
            lean = self.bias + nothing[:, None]
        if self.score_lean is not None:
            for feature, weight in zip(score_features(probabilities), self.score_lean, strict=True):
                lean = lean.addcmul_(feature[:, None], weight)
        return lean.sub_(lean.amax(2, keepdim=True)).clamp_(min=-2 * _WIDEST_LEAN)
