"""Two classifiers as one network: a quick first stage answers where it is sure, and the full one answers the rest."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from model_store.rule.costs import CostMatrix
from training.networks.network import Columns, Network

_LEAST_RISK = 1e-9  # Some mistakes may be free.


class Margin(nn.Module):
    """The layer from probabilities to the share of the next best label's expected cost that the best one saves.

    A plain difference would be small for a class that is cheap to miss, however sure the network was of it.
    """

    costs: Tensor | None

    def __init__(self, costs: CostMatrix) -> None:
        super().__init__()
        self.register_buffer("costs", None if costs is None else torch.tensor(costs, dtype=torch.float32))

    def forward(self, probabilities: Tensor) -> Tensor:
        risks = 1 - probabilities if self.costs is None else probabilities @ self.costs
        least = risks.topk(2, largest=False).values
        return 1 - least[:, 0] / least[:, 1].clamp(min=_LEAST_RISK)


class FirstStage(nn.Module):
    """The layers from the first stage's embedding to three outputs: that embedding, its logits, and their margin."""

    names = ("embedding", "logits", "margin")

    def __init__(self, head: nn.Module, margin: Margin) -> None:
        super().__init__()
        self.head, self.margin = head, margin

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = self.head(embeddings)
        return embeddings, logits, self.margin(logits.softmax(1))


class Cascade(nn.Module):
    """A backbone that gives the first stage's embedding, and then the logits of whichever stage answers.

    The rule and the calibration read only those, so they are fitted once, on what is served. An input is passed on
    if its margin is under `least_margin`. `full_logits` takes the full network's embedding.
    """

    def __init__(
        self, first: Network, full: Network, margin: Margin, least_margin: float, full_logits: nn.Module
    ) -> None:
        super().__init__()
        self.first, self.full, self.least_margin = first, full, least_margin
        self.first_stage, self.full_logits = FirstStage(first.head, margin), full_logits
        self.first_body, self.full_body = first.body, full.body

    def forward(self, inputs: Tensor) -> Tensor:
        return self.joined(self.first_body(inputs), lambda passed: self.full_body(inputs[passed]))

    def joined(self, first: Tensor, full: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns the output from the `first` stage's embeddings. `full` gives the other's, for a mask of the rows."""
        _, logits, margins = self.first_stage(first)
        if (passed := margins < self.least_margin).any():
            logits = logits.index_put((passed,), self.full_logits(full(passed)))
        return torch.cat([first, logits], 1)

    def network(self, classes: int) -> Network:
        return Network(self.first.spec, self, Columns(slice(-classes, None)), None, layout=self.first.layout)
