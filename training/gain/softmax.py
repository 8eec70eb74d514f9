"""A penalised softmax regression over the classes, in which each observation has one special class: its anchor.

For an expert's answer the anchor is the truth, and for the truth it is the classifier's label. Every weight is the
team's plus the expert's own, so an expert with few answers stays near the team.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from training.gain.logistic import IN_DOUBT, minimise

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]

# In float32, a probability can come no nearer than this to 1.
_ROUNDING = 1e-7


class Term(NamedTuple):
    """F features of each of M observations. M is the last axis of every array, since there may be only two classes.

    anchor    values [F, M], weights [F]: adds to the anchor's logit
    shared    values [F, K, M], weights [F]: each class has its own values
    separate  values [F, M], weights [F, K]: each class has its own weights
    """

    kind: Literal["anchor", "shared", "separate"]
    values: Tensor


class WeightBlock(NamedTuple):
    """The name of a block of weights: those of a term that the team shares, or what each expert adds to them."""

    term: str
    per_expert: bool = False


# The L2 weight of each effect that is in use.
Penalties = Mapping[WeightBlock, float]
# Each has a first axis of experts, whose length is 1 for the team's.
Weights = dict[WeightBlock, Tensor]


@dataclass(frozen=True)
class Observations:
    """The data of a softmax regression."""

    anchors: Indices
    outcomes: Indices  # A negative one says only that it wasn't the anchor.
    experts: Indices  # Ascending.
    team_size: int
    offsets: Tensor  # [K, M]: the logits when every weight is 0.
    terms: Mapping[str, Term]
    sample_weight: Floats | None = None
    _blocks: dict[str, list[Tensor]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.anchors)

    def where(self, kept: NDArray[np.bool_]) -> "Observations":
        def chosen(values: Tensor) -> Tensor:
            return torch.from_numpy(values.numpy().compress(kept, -1))

        terms = {name: Term(kind, chosen(values)) for name, (kind, values) in self.terms.items()}
        indices = self.anchors[kept], self.outcomes[kept], self.experts[kept]
        sample_weight = None if self.sample_weight is None else self.sample_weight[kept]
        return Observations(*indices, self.team_size, chosen(self.offsets), terms, sample_weight)

    def shape(self, effect: WeightBlock) -> tuple[int, ...]:
        """Returns the shape of an effect's weights."""
        kind, values = self.terms[effect.term]
        classes = [len(self.offsets)] if kind == "separate" else []
        return (self.team_size if effect.per_expert else 1, len(values), *classes)

    def logits(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """Returns each class's logits [K, M], and what each observation's anchor gets besides [M]."""
        logits, at_anchor = self.offsets.clone(), torch.zeros(len(self))
        for name, total in by_term(weights).items():
            kind, values = self.terms[name]
            if len(total) == 1:
                product = _product(total[0], values)
            else:
                product = torch.cat(list(map(_product, total, self._by_expert(name))), -1)
            (at_anchor if kind == "anchor" else logits).add_(product)
        return logits, at_anchor

    def log_losses(self, weights: Weights) -> Tensor:
        """Returns each observation's negative log-likelihood, times its sample weight."""
        logits, at_anchor = self.logits(weights)
        logits.scatter_add_(0, torch.from_numpy(self.anchors[None]), at_anchor[None])
        vague = self.outcomes < 0
        classes = torch.from_numpy(np.where(vague, self.anchors, self.outcomes)[None])
        logs = logits.log_softmax(0).gather(0, classes)[0]
        if vague.any():
            logs = torch.where(torch.from_numpy(vague), (-logs.clamp(max=-_ROUNDING).expm1()).log(), logs)
        return -logs if self.sample_weight is None else -logs * torch.from_numpy(self.sample_weight)

    def curvature(self, effect: WeightBlock) -> Tensor:
        """Returns a rough second derivative of the log loss in each of an effect's weights."""
        kind, values = self.terms[effect.term]
        blocks = self._by_expert(effect.term) if effect.per_expert else [values]
        if kind == "shared":  # Only the differences between classes count.
            squares = [(block - block.mean(1, keepdim=True)).square_().mean(1) for block in blocks]
        else:
            squares = [block.square() for block in blocks]
        sums = IN_DOUBT * torch.stack([each.sum(1) for each in squares])
        return sums[..., None] * (2 / len(self.offsets)) if kind == "separate" else sums

    def _by_expert(self, term: str) -> list[Tensor]:
        """Returns each expert's part of a term's values. They are copied once, or each step of a fit would do it."""
        if term not in self._blocks:
            counts = np.bincount(self.experts, minlength=self.team_size).tolist()
            self._blocks[term] = [block.contiguous() for block in self.terms[term].values.split_with_sizes(counts, -1)]
        return self._blocks[term]


def _product(weights: Tensor, values: Tensor) -> Tensor:
    """Sums weights times values over their first axes, which are the features."""
    if weights.dim() == 2:
        return weights.T @ values
    return weights @ values if values.dim() == 2 else (weights @ values.flatten(1)).view(values.shape[1:])


def by_term(weights: Weights) -> dict[str, Tensor]:
    """Returns each term's weights, with the team's and the experts' own added up."""
    totals: dict[str, Tensor] = {}
    for effect, weight in weights.items():
        totals[effect.term] = totals[effect.term] + weight if effect.term in totals else weight
    return totals


def fit_softmax(observed: Observations, penalties: Penalties, start: Weights) -> Weights:
    """Returns the fitted weights of the effects in `penalties`. `start` may lack some of those, or have others."""
    return minimise(
        lambda weights: observed.log_losses(weights).sum(dtype=torch.float64),
        {effect: start.get(effect, torch.zeros(observed.shape(effect))) for effect in penalties},
        penalties,
        {effect: observed.curvature(effect) for effect in penalties},
    )
