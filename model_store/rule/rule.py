"""One model's rule under one pricing. The service, its preview, offline scoring, the report and refits all use it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from model_store.rule.channels import DEFAULT_EXPERT, Beliefs, Channels, Floats, Indices
from model_store.rule.costs import CostTable, shared_cost_matrix
from model_store.rule.gains import NOBODY, OUTSIDE, Assessment, Decisions, assess, choose, run_chains
from model_store.spelling import fold

if TYPE_CHECKING:  # Both import this package.
    from model_store.bundle import Bundle
    from model_store.runtime import Scores

# Far above any gain under equal costs, and low enough that no total overflows.
MAX_C0 = 1000
# A row of packed outputs starts with the label, confidence, expert's accuracy and gain. The beliefs follow.
GRAPH_COLUMNS = 4
# Rows × experts × classes at a time, which bounds the rule's memory.
_CELLS = 500_000


@dataclass(frozen=True)
class Pricing:
    """The part of a policy that the rule decides by, which is all but its limits. Experts go by name."""

    c0: float
    costs: CostTable | None = None
    combine: bool = False
    max_experts: int = 1
    expert_c0s: Mapping[str, float] = field(default_factory=dict)  # Of those who have their own.
    paused: frozenset[str] = frozenset()

    def expert_c0s_at(self, c0: float) -> dict[str, float]:
        """Returns the experts' own c0s, each moved as far as `c0` is from this pricing's."""
        if c0 == self.c0:
            return dict(self.expert_c0s)
        return {name: min(max(round(own + c0 - self.c0, 9), 0.0), MAX_C0) for name, own in self.expert_c0s.items()}


def pack(scores: "Scores", *, beliefs: bool = True) -> NDArray[np.float32]:
    """Returns a graph's outputs as `Rule.assess` takes them, with one row for each input."""
    head = np.array([scores.labels, scores.confidence, scores.expert_accuracy, scores.gain], "<f4").T
    found = scores.beliefs if beliefs else None
    return head if found is None else np.concatenate([head, found.packed()], axis=1)


class Rule:
    """Decides whom to ask about each of N inputs, among J experts, and what their final labels are.

    The graph's own gain decides for its first expert alone, with no table of costs and no combining. Otherwise the
    gains are worked out from the experts' channels, even for a table in which every mistake costs 1. A method that
    takes a `c0` tries it in place of the pricing's, and the experts' own c0s move with it.
    """

    def __init__(
        self,
        classes: Sequence[str],
        channels: Channels | None,
        pricing: Pricing,
        team: Mapping[str, int] | None = None,
    ) -> None:
        """Builds the rule for the experts that were fitted, or for a `team` that maps names to their places."""
        self.classes, self.channels, self.pricing, self._team = tuple(classes), channels, pricing, team
        self.experts = tuple(team or (channels.names if channels else [DEFAULT_EXPERT]))
        self._places = np.array(list(team.values()) if team else range(len(self.experts)))
        self._has_everyone = channels is None or self._places.tolist() == list(range(len(channels.names)))
        self.uses_channels = channels is not None and (
            self._places.tolist() != [0] or bool(pricing.costs) or pricing.combine
        )
        self.costs = shared_cost_matrix(pricing.costs, self.classes)
        self.max_experts = min(pricing.max_experts, len(self.experts))
        # A service may give any name to a bundle's only expert.
        named = {*pricing.expert_c0s, *pricing.paused}
        self._keys = list(map(fold, named if len(self.experts) == len(named) == 1 else self.experts))
        paused = set(map(fold, pricing.paused))
        self.available: NDArray[np.bool_] = np.array([key not in paused for key in self._keys])
        self.c0s = self.c0s_at(pricing.c0)

    @classmethod
    def for_bundle(cls, bundle: "Bundle", pricing: Pricing) -> Self:
        return cls(bundle.manifest.classes, bundle.channels, pricing)

    def pausing(self, *experts: str) -> "Rule":
        """Returns this rule with those experts paused as well."""
        pricing = replace(self.pricing, paused=self.pricing.paused.union(experts))
        return Rule(self.classes, self.channels, pricing, self._team)

    def c0s_at(self, c0: float) -> NDArray[np.float64]:
        """Returns each expert's c0, as [J]."""
        own = {fold(name): its for name, its in self.pricing.expert_c0s_at(c0).items()}
        return np.array([own.get(key, c0) for key in self._keys], np.float64)

    @property
    def one_expert_equal_costs(self) -> bool:
        """Whether a row's cost depends only on who is right: one expert's answer stands, and every mistake costs 1."""
        return len(self.experts) == 1 and self.costs is None and not self.pricing.combine

    @property
    def dearest_mistake(self) -> float:
        return 1.0 if self.costs is None else float(self.costs.max())

    def pack(self, scores: "Scores") -> NDArray[np.float32]:
        """Returns as much of a graph's outputs as this rule reads. With many classes, the rest would be large."""
        return pack(scores, beliefs=self.uses_channels)

    def assess(self, outputs: Floats) -> Assessment:
        """Returns each input's label and each expert's gain before anyone is asked, from rows that `pack` made."""
        if self.uses_channels:
            return self.assess_beliefs(self._channels.unpacked(outputs[:, GRAPH_COLUMNS:]))
        head = outputs[:, :GRAPH_COLUMNS].astype(np.float64)
        confidence = head[:, 1]
        return Assessment(head[:, 0].astype(np.intp), confidence, 1 - confidence, head[:, 2:3], head[:, 3:])

    def assess_scores(self, batches: Iterable["Scores"]) -> Assessment:
        return self.assess(np.concatenate([self.pack(each) for each in batches]))

    def assess_beliefs(self, beliefs: Beliefs, answers: Indices | None = None) -> Assessment:
        """Returns the assessment by the channels. In a chain, `beliefs` already allow for the last `answers`."""
        channels, combine = self._channels, self.pricing.combine
        if len(parts := self.batches(len(beliefs))) > 1:
            found = [self.assess_beliefs(beliefs[part], None if answers is None else answers[part]) for part in parts]
            return Assessment._make([*map(np.concatenate, zip(*(each[:-1] for each in found), strict=True)), beliefs])
        whole = assess(beliefs, channels, self.costs, combine=combine, answers=answers)
        if self._has_everyone:
            return whole
        places = self._places
        return whole._replace(expert_accuracy=whole.expert_accuracy[:, places], gains=whole.gains[:, places])

    def first_asked(self, found: Assessment, c0: float) -> Indices:
        """Returns the expert whom each input goes to first, or NOBODY."""
        return choose(found.gains, self.c0s_at(c0), self.available)

    def highest_c0s(self, found: Assessment) -> NDArray[np.float64]:
        """Returns, for each input, the c0 under which it is deferred. At 0 or less, no c0 defers it."""
        # No price is below 0, so a discount can't make an expert worth asking who gains nothing.
        net = np.where(found.gains > 0, found.gains - (self.c0s - self.pricing.c0), found.gains)
        return np.asarray(net.max(axis=1, where=self.available, initial=-np.inf), np.float64)

    def decide(
        self, found: Assessment, answers: Indices, c0: float, rows: Indices | None = None, luck: Floats | None = None
    ) -> Decisions:
        """Follows the rule to its end as a service with no limits does, for all the assessed inputs or some `rows`.

        `answers` and `luck` have a row for each of those, and are as `run_chains` takes them.
        """
        rows, c0s = np.arange(len(answers)) if rows is None else rows, self.c0s_at(c0)
        may_pass_on = self.max_experts > 1 or (len(self.experts) > 1 and (answers == OUTSIDE).any())
        if found.beliefs is None or not (self.pricing.combine or may_pass_on):
            asked = choose(found.gains[rows], c0s, self.available)
            given = np.where(asked == NOBODY, OUTSIDE, answers[np.arange(len(rows)), asked])
            labels = np.where(given == OUTSIDE, found.labels[rows], given)
            return Decisions(labels, asked[:, None], np.append(c0s, 0)[asked])
        # The channels go by the fitted experts. One who isn't in the team is unavailable.
        members = np.full(len(self._channels.names), NOBODY)
        members[self._places] = np.arange(len(self.experts))
        parts = [
            run_chains(
                found.beliefs[rows[part]],
                self._channels,
                answers[part][:, members],
                c0s[members],
                self.costs,
                combine=self.pricing.combine,
                max_experts=self.max_experts,
                available=np.append(self.available, False)[members],
                luck=None if luck is None else luck[part][:, members],
            )
            for part in self.batches(len(rows))
        ]
        labels, asked, paid = map(np.concatenate, zip(*parts, strict=True))
        turns = (asked != NOBODY).sum(axis=1).max(initial=1)
        return Decisions(labels, np.append(members, NOBODY)[asked[:, :turns]], paid)

    def batches(self, rows: int) -> list[slice]:
        """Returns slices of so many rows, each few enough for work with the channels to fit in memory."""
        size = max(1, _CELLS // (len(self._channels.names) * len(self.classes)))
        return [slice(start, start + size) for start in range(0, max(rows, 1), size)]

    @property
    def _channels(self) -> Channels:
        assert self.channels is not None
        return self.channels
