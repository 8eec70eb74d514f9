"""The network of --base scores. It has no classifier: it only reads the scores, and describes the features."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.inputs import ScoreSpec
from training.networks.network import Columns, Network
from training.networks.onnx_base.reading import ScoreFormat
from training.networks.tabular import TableFeatures

# A logged 0 is a rounded one. Calibration tells nothing apart below this either.
_LOWEST_LOG = -16.0


class _LoggedScoreReader(nn.Module):
    """The layer from a logged row to log-probabilities, probabilities, the largest of them, and table features."""

    def __init__(self, form: ScoreFormat, features: nn.Module | None) -> None:
        super().__init__()
        self._form, self.features = form, features

    def forward(self, rows: Tensor) -> Tensor:
        logits = self._form.logits(rows[:, : self._form.width])
        logits = (logits - logits.amax(1, keepdim=True)).clamp(min=_LOWEST_LOG).log_softmax(1)
        parts = [logits, logits.exp(), logits.exp().amax(1, keepdim=True)]
        return torch.cat([*parts, self.features(rows[:, self._form.width :])] if self.features else parts, 1)


def score_network(spec: ScoreSpec, sample: NDArray[np.float32], classes: int) -> Network:
    """Returns the network for a log of scores. `sample` is encoded rows, from which the features take their scale."""
    features = TableFeatures(spec.others, sample[:, len(spec.scored) :]) if spec.others.fields else None
    form = ScoreFormat(classes, len(spec.scored), probabilities=spec.reading == "probabilities")
    return Network(spec, _LoggedScoreReader(form, features).eval(), Columns(slice(classes)), None)
