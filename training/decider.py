"""Everything in the graph after the backbone."""

from torch import Tensor, nn

from training.calibration import Calibration
from training.estimates import Estimates
from training.losses import Loss
from training.rules import Rule


class Decider(nn.Module):
    """Embedding → logits → the loss's read-out → the rule's raw estimates → calibrated ones."""

    def __init__(self, head: nn.Module, loss: Loss, train_c0: float, rule: Rule) -> None:
        super().__init__()
        self.head, self.loss, self.train_c0, self.rule = head, loss, train_c0, rule
        self.calibration: Calibration | None = None

    def read_out(self, embeddings: Tensor) -> Estimates:
        return self.loss.read_out(self.head(embeddings), self.train_c0)

    def forward(self, embeddings: Tensor) -> Estimates:
        raw: Estimates = self.rule(embeddings, self.read_out(embeddings))
        return raw if self.calibration is None else self.calibration.forward(raw)
