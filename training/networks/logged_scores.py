"""The network of --base scores. It has no classifier: it only reads the scores, and describes the features."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.inputs import ScoreSpec
from training.networks.network import FirstColumns, Network
from training.networks.tabular import TableFeatures

# A logged 0 is a rounded one. Calibration tells nothing apart below this either.
_LOWEST_LOG = -16.0


class _LoggedScoreReader(nn.Module):
    """The layer from a logged row to log-probabilities, probabilities, the largest of them, and table features."""

    def __init__(self, spec: ScoreSpec, features: nn.Module | None) -> None:
        super().__init__()
        self._width, self._probabilities, self.features = len(spec.scored), spec.reading == "probabilities", features

    def forward(self, rows: Tensor) -> Tensor:
        scores = rows[:, : self._width]
        if self._width == 1:
            scores = torch.cat([1 - scores if self._probabilities else torch.zeros_like(scores), scores], 1)
        logits = scores.clamp(min=1e-30).log() if self._probabilities else scores
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=_LOWEST_LOG).log_softmax(1)
        parts = [logits, logits.exp(), logits.exp().amax(1, keepdim=True)]
        return torch.cat([*parts, self.features(rows[:, self._width :])] if self.features else parts, 1)


def score_network(spec: ScoreSpec, sample: NDArray[np.float32], classes: int) -> Network:
    """Returns the network for a log of scores. `sample` is encoded rows, from which the features take their scale."""
    features = TableFeatures(spec.others, sample[:, len(spec.scored) :]) if spec.others.features else None
    return Network(spec, _LoggedScoreReader(spec, features).eval(), FirstColumns(classes), None)
