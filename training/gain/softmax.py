"""A penalised softmax regression over the classes, in which each case has one special class: its anchor.

For an expert's answer the anchor is the truth, and for the truth it is the classifier's label. Every weight is the
team's plus the member's own, so a member with few cases stays near the team.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


class Term(NamedTuple):
    """F numbers for each of M cases, which come last in every array, since there may be only two classes.

    anchor    values [F, M], weights [F]: adds to the anchor's logit
    shared    values [F, K, M], weights [F]: each class has its own values
    separate  values [F, M], weights [F, K]: each class has its own weights
    """

    kind: Literal["anchor", "shared", "separate"]
    values: Floats


class Part(NamedTuple):
    """The weights of a term that the whole team shares, or what each member adds to them."""

    term: str
    own: bool = False


# The L2 weight of each part that is in use.
Penalties = Mapping[Part, float]
# With a first axis of members, whose length is 1 for the team's.
Weights = dict[Part, Floats]


@dataclass(frozen=True)
class Cases:
    anchors: Indices
    outcomes: Indices  # A negative one says only that it wasn't the anchor.
    members: Indices  # Ascending.
    team_size: int
    offsets: Floats  # [K, M]: the logits when every weight is 0.
    terms: Mapping[str, Term]
    worth: Floats | None = None  # How much each case counts, if they differ.

    def __len__(self) -> int:
        return len(self.anchors)

    def where(self, kept: NDArray[np.bool_]) -> "Cases":
        terms = {name: Term(kind, values.compress(kept, -1)) for name, (kind, values) in self.terms.items()}
        chosen = self.anchors[kept], self.outcomes[kept], self.members[kept]
        worth = None if self.worth is None else self.worth[kept]
        return Cases(*chosen, self.team_size, self.offsets.compress(kept, -1), terms, worth)

    def shape(self, part: Part) -> tuple[int, ...]:
        kind, values = self.terms[part.term]
        return (self.team_size if part.own else 1, len(values), *([len(self.offsets)] if kind == "separate" else []))

    def spans(self, own: bool) -> Iterator[slice]:
        edges = self._edges if own else [0, len(self)]
        return map(slice, edges, edges[1:])

    @cached_property
    def _edges(self) -> list[int]:
        return [int(edge) for edge in self.members.searchsorted(np.arange(self.team_size + 1))]

    def surprise(self, weights: Weights) -> Floats:
        """Each case's negative log-likelihood."""
        return self._surprise_and_slope(weights)[0]

    def objective(self, weights: Weights) -> tuple[float, Weights]:
        """The total surprise, and its gradient."""
        surprise, slope = self._surprise_and_slope(weights)
        at_anchor = slope[self.anchors, np.arange(len(self))]
        gradient: Weights = {}
        for name, total in by_term(weights).items():
            kind, values = self.terms[name]
            each = np.empty_like(total)
            for member, span in enumerate(self.spans(len(total) > 1)):
                if kind == "shared":
                    each[member] = np.einsum("fkm,km->f", values[..., span], slope[:, span])
                else:
                    each[member] = values[:, span] @ (at_anchor[span] if kind == "anchor" else slope[:, span].T)
            gradient |= {Part(name, own=True): each, Part(name): each.sum(0, keepdims=True)}
        return float(surprise.sum(dtype=np.float64)), gradient

    def logits(self, weights: Weights) -> tuple[Floats, Floats]:
        """Those of each class as [K, M], and what each case's anchor gets besides."""
        logits, at_anchor = self.offsets.copy(), np.zeros(len(self), np.float32)
        for name, total in by_term(weights).items():
            kind, values = self.terms[name]
            for weight, span in zip(total, self.spans(len(total) > 1), strict=True):
                if kind == "anchor":
                    at_anchor[span] += weight @ values[:, span]
                elif kind == "shared":
                    logits[:, span] += np.einsum("f,fkm->km", weight, values[..., span])
                else:
                    logits[:, span] += weight.T @ values[:, span]
        return logits, at_anchor

    def _surprise_and_slope(self, weights: Weights) -> tuple[Floats, Floats]:
        (logits, at_anchor), cases = self.logits(weights), np.arange(len(self))
        logits[self.anchors, cases] += at_anchor
        logits -= logits.max(0)
        chances = np.exp(logits.clip(-60, None, out=logits), out=logits)
        chances /= chances.sum(0)
        likelihood, vague = chances[self.outcomes.clip(0), cases], np.flatnonzero(self.outcomes < 0)
        others = chances[:, vague]
        others[self.anchors[vague], np.arange(len(vague))] = 0
        likelihood[vague] = others.sum(0)
        chances[self.outcomes.clip(0), cases] -= self.outcomes >= 0
        chances[:, vague] -= others / likelihood[vague]
        if self.worth is not None:
            return -np.log(likelihood) * self.worth, chances * self.worth
        return -np.log(likelihood), chances


def by_term(weights: Weights) -> dict[str, Floats]:
    """The team's and the members' own, added up."""
    totals: dict[str, Floats] = {}
    for part, weight in weights.items():
        totals[part.term] = totals[part.term] + weight if part.term in totals else weight
    return totals


def fit_softmax(cases: Cases, penalties: Penalties, start: Weights) -> Weights:
    """`start` may lack parts, or have others."""
    shapes = {part: cases.shape(part) for part in penalties}
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()])

    def flat(parts: Mapping[Part, Floats | float]) -> NDArray[np.float64]:
        each = [np.broadcast_to(parts.get(part, 0), shape).ravel() for part, shape in shapes.items()]
        return np.concatenate(each, dtype=np.float64)

    def parted(values: NDArray[np.float64]) -> Weights:
        pieces = np.split(values.astype(np.float32), ends[:-1])
        return {part: piece.reshape(shape) for (part, shape), piece in zip(shapes.items(), pieces, strict=True)}

    penalty = flat(penalties)
    # In these units every weight has about the same curvature, so the search ends in a few dozen steps.
    unit = (penalty + flat({part: _curvature(cases, part) for part in penalties})) ** -0.5

    def objective(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = unit * scaled
        surprise, gradient = cases.objective(parted(weights))
        return surprise + float(penalty @ weights**2) / 2, unit * (flat(gradient) + penalty * weights)

    options = {"maxiter": 100, "ftol": 2e-6, "gtol": 1e-2}
    return parted(unit * minimize(objective, flat(start) / unit, jac=True, method="L-BFGS-B", options=options).x)


def _curvature(cases: Cases, part: Part) -> Floats:
    """Roughly, as if a tenth of the outcomes were in doubt."""
    kind, values = cases.terms[part.term]
    squares = values.var(1) if kind == "shared" else values**2
    sums: Floats = 0.1 * np.stack([squares[:, span].sum(1) for span in cases.spans(part.own)])
    return sums[..., None] * (2 / len(cases.offsets)) if kind == "separate" else sums
