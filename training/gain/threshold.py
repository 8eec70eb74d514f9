"""A confidence threshold in the form of a gain, so that c0 moves it as it does any other rule."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from training.gain.calibration import Calibrated, softened_logit
from training.gain.logistic import fit_logistic

# The gain must rise with the doubt, however slightly, or no c0 could part the inputs.
_LEAST_SLOPE = 0.05
_LEAST_WEIGHT = 0.05
_MARGIN = 1e-4


class Threshold(nn.Module):
    """A gain that is a line in the model's doubt, which is over `c0` just where the top score is under `cut`.

    The arrays are of tuning rows that the expert answered, and `saved` is what asking it saved on each. The doubt is
    Platt's scaling of the top score.
    """

    def __init__(
        self,
        top: NDArray[np.float32],
        model_right: NDArray[np.bool_],
        saved: NDArray[np.floating],
        cut: float,
        c0: float,
    ) -> None:
        super().__init__()
        scores, right = torch.from_numpy(top), torch.from_numpy(model_right).float()
        self.platt = fit_logistic(softened_logit(scores)[:, None], right, 1 - right, penalty=1.0)
        self.platt.weight.clamp_(min=_LEAST_WEIGHT)
        doubt = self._doubt(scores).double().numpy()
        # A cut beyond every score says only which side of c0 the line is on, so it passes through the means instead.
        inside = 0 < cut < 1
        pivot, gain_at_pivot = (float(self._doubt(torch.tensor([cut]))), c0) if inside else (doubt.mean(), saved.mean())
        slope = (doubt - pivot) @ (saved - gain_at_pivot) / max(np.square(doubt - pivot).sum(), 1e-12)
        self._slope = max(float(slope), _LEAST_SLOPE)
        self._offset = float(gain_at_pivot - self._slope * pivot)
        self._least = c0 + _MARGIN if cut >= 1 else -1.0
        self._most = min(c0 - _MARGIN, 1.0) if cut <= 0 else 1.0

    def gain(self, top: Tensor) -> Tensor:
        return (self._offset + self._slope * self._doubt(top)).clamp(self._least, self._most)

    def forward(self, found: Calibrated) -> Calibrated:
        return found._replace(gain=self.gain(found.own_probabilities.amax(1)))

    def _doubt(self, top: Tensor) -> Tensor:
        return 1 - self.platt.forward(softened_logit(top)[:, None]).sigmoid()
