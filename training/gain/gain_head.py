"""The part of the graph that follows the backbone."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from model_store.runtime import OUTPUTS, UNFAMILIARITY_OUTPUT, Scores
from training.gain.calibration import Calibrated, Calibration
from training.gain.rules import GainRule
from training.losses import Loss
from training.losses.loss import Estimates


class GainHead(nn.Module):
    """The layers from an embedding to the graph's outputs.

    Embedding → logits → the loss's read-out → the rule's raw estimates → calibrated ones.
    The two slices are the parts of the embedding that the rule and the calibration read.
    """

    def __init__(
        self,
        head: nn.Module,
        loss: Loss,
        train_c0: float,
        rule: GainRule,
        for_rule: slice = slice(None),
        for_calibration: slice = slice(None),
    ) -> None:
        super().__init__()
        self.head, self.loss, self.train_c0, self.rule = head, loss, train_c0, rule
        self.for_rule, self.for_calibration = for_rule, for_calibration
        self.calibration: Calibration | None = None
        self.overrides = nn.Sequential()  # Each takes calibrated estimates, and changes some.
        self.unfamiliarity: nn.Module | None = None  # It reads the embedding, and changes no estimate.

    def read_out(self, embeddings: Tensor) -> Estimates:
        return self.loss.read_out(self.head(embeddings), self.train_c0)

    def forward(self, embeddings: Tensor) -> Estimates | Calibrated:
        return self.from_read_out(embeddings, self.read_out(embeddings))

    def from_read_out(self, embeddings: Tensor, read_out: Estimates) -> Estimates | Calibrated:
        raw: Estimates = self.rule(embeddings[:, self.for_rule], read_out)
        if self.calibration is None:
            return raw
        calibrated: Calibrated = self.overrides(self.calibration.forward(raw, embeddings[:, self.for_calibration]))
        return calibrated


class GraphOutputs(nn.Module):
    """The layer that gives all of a graph's outputs, in the order of `names`: the estimates, then any unfamiliarity."""

    def __init__(self, gain_head: GainHead) -> None:
        super().__init__()
        self.gain_head = gain_head
        estimates = Calibrated._fields if gain_head.calibration else OUTPUTS
        self.names = (*estimates, UNFAMILIARITY_OUTPUT) if gain_head.unfamiliarity else estimates

    def forward(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        measure = self.gain_head.unfamiliarity
        return (*self.gain_head(embeddings), *([measure(embeddings)] if measure else []))

    def scores(self, batches: Iterable[Tensor]) -> Scores:
        parts = zip(self.names, *map(self.forward, batches), strict=True)
        return Scores(**{name: torch.cat(outputs).numpy() for name, *outputs in parts})
