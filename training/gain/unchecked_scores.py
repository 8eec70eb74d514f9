"""The estimates for logged scores in a range that nobody checked, such as above an old system's threshold."""

import numpy as np
import torch
from torch import Tensor, nn

from model_store.rule.channels import Channels
from training.gain.calibration import Calibrated

# The graph's probabilities differ from the logged ones by float32's rounding.
_ROUNDING = 1e-6
_EDGE_ROWS = 20
_SUREST = 1 - 1e-4


def _cut_score(probabilities: Tensor) -> Tensor:
    """Returns what an old rule would cut: the second of two probabilities, or else the largest."""
    return probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities.amax(1)


class UncheckedScores(nn.Module):
    """The layer that keeps logged scores as they are under `low` and over `high`, where calibration extrapolates.

    The old system didn't ask there, and nothing shows that asking would pay. So the gain is at most `c0` at the edge,
    and falls with the score's doubt. `tuning` are the calibrated scores of the rows that do have evidence.
    """

    log_odds: Tensor

    def __init__(self, low: float, high: float, c0: float, tuning: Calibrated, channels: Channels) -> None:
        super().__init__()
        self._low, self._high = low - _ROUNDING, high + _ROUNDING
        self._under, self._over = (_gain_for_doubt(edge, c0, tuning) for edge in (low, high))
        self.register_buffer("log_odds", torch.tensor(channels.log_odds().T.astype(np.float32, order="C")))

    def forward(self, found: Calibrated) -> Calibrated:
        own = found.own_probabilities
        score, confidence = _cut_score(own), own.amax(1)
        gain = (1 - confidence) * torch.where(score < self._low, self._under, self._over)
        wanted = (confidence + gain).clamp(1 - _SUREST, _SUREST)
        skill = (wanted.log() - (1 - wanted).log())[:, None] - own @ self.log_odds
        accuracy = (own * (skill[:, :1] + self.log_odds[:, 0]).sigmoid()).sum(1)
        logged = Calibrated(own, confidence, accuracy, accuracy - confidence, skill, 0 * found.lean, own)
        unchecked = (score < self._low) | (score > self._high)
        pairs = zip(logged, found, strict=True)
        return Calibrated(*(torch.where(unchecked.view(-1, *[1] * (a.dim() - 1)), a, b) for a, b in pairs))


def _gain_for_doubt(edge: float, c0: float, tuning: Calibrated) -> float:
    """Returns the ratio of gain to doubt on the tuning rows nearest to `edge`, with the gain capped at `c0`."""
    nearest = (_cut_score(tuning.own_probabilities) - edge).abs().argsort(stable=True)[:_EDGE_ROWS]
    doubt = min(edge, 1 - edge) if tuning.own_probabilities.shape[1] == 2 else 1 - edge
    return float(np.clip(min(c0, float(tuning.gain[nearest].mean())) / max(doubt, _ROUNDING), -1, 1))
