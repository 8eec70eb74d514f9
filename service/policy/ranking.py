"""The rule as one version of the model gives it for this service's experts."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.rule import Assessment, Rule, ranked
from model_store.rule.channels import DEFAULT_EXPERT, Beliefs, Floats, Indices
from model_store.rule.costs import CostsError
from model_store.spelling import fold
from service.policy.policy import Policy
from service.policy.team import REFIT, fitted_positions

# Each expert's fitted name and its answer, in the order in which they were asked.
Chain = Sequence[tuple[str, str]]


class ExpertRanking(NamedTuple):
    """One input's label, with each expert's gain and cost, in team order."""

    label: str  # Empty for a blank bundle that makes no guess.
    confidence: float
    risk: float
    accuracies: list[float]
    risks: list[float]  # Of the final label, after asking each.
    gains: list[float]
    c0s: list[float]
    order: list[int]  # Best first.
    worth: list[bool]
    from_channels: bool = False  # Then the gains aren't the graph's own, and a decision records both.


class Rankings(NamedTuple):
    """The fields of `ExpertRanking` for N inputs and J experts, as columns."""

    labels: list[str]
    confidence: Floats
    risk: Floats
    accuracies: Floats  # This and the other arrays below are [N, J].
    risks: Floats
    gains: Floats
    c0s: Floats
    order: Indices
    worth: NDArray[np.bool_]
    from_channels: bool

    @classmethod
    def of(cls, ranking: ExpertRanking) -> Self:
        return cls._make([[ranking.label], *(np.array([each]) for each in ranking[1:-1]), ranking.from_channels])

    def rows(self, rows: Sequence[int] | None = None) -> list[ExpertRanking]:
        """Returns an object for each of these inputs, or for all."""
        if not (rows := range(len(self.labels)) if rows is None else rows):
            return []
        at = np.array(rows)
        columns = (each.take(at, axis=0).tolist() for each in self[1:-1])
        return list(map(ExpertRanking, map(self.labels.__getitem__, rows), *columns, repeat(self.from_channels)))


class Ranker:
    """Ranks a team's experts by one version's `Rule`, under whichever policy it is given."""

    def __init__(self, bundle: Bundle, names: Sequence[str]) -> None:
        self.reference, self.classes, self._channels = bundle.reference, bundle.manifest.classes, bundle.channels
        self._labels = self.classes if bundle.manifest.gives_labels else [""] * len(self.classes)
        self.version = bundle.version
        self.task_id = bundle.manifest.task.id if bundle.manifest.task else None
        self._positions = fitted_positions(names, bundle)
        self._team = dict(zip(names, self._positions, strict=True))
        self._fitted = bundle.manifest.experts or (DEFAULT_EXPERT,)
        self._indices = {fold(name): index for index, name in enumerate(self.classes)}
        self._last: tuple[Policy, Rule] | None = None

    def fitted_as(self, member: int) -> str:
        return self._fitted[self._positions[member]]

    def rule(self, policy: Policy) -> Rule:
        """Returns the rule under this policy. The last is kept, since each batch asks and a policy seldom changes."""
        last = self._last
        if last is None or last[0] is not policy:
            last = self._last = policy, Rule(self.classes, self._channels, policy.pricing(self._team), self._team)
        return last[1]

    def objection(self, policy: Policy) -> str | None:
        """Returns why this version can't follow the policy, or None if it can."""
        if self._channels is None and policy.needs_channels:
            return f"costs, combine and max_experts need channels, which {self.reference} doesn't have; {REFIT}"
        try:
            self.rule(policy)
        except CostsError as error:
            return str(error)
        return None

    def rank(self, outputs: Floats, policy: Policy, overrides: Sequence[float | None]) -> Rankings:
        """Ranks by a graph's packed outputs. An override is a request's own c0, which holds for every expert."""
        return self.rankings(self.rule(policy).assess(outputs), policy, overrides)

    def rankings(self, found: Assessment, policy: Policy, overrides: Sequence[float | None]) -> Rankings:
        gains, c0s = found.reported_gains, self.rule(policy).c0s[None].repeat(len(overrides), axis=0)
        if overrides.count(None) < len(overrides):
            own = np.array(overrides, np.float64)[:, None]
            c0s = np.where(np.isnan(own), c0s, own)
        return Rankings(
            list(map(self._labels.__getitem__, found.labels.tolist())),
            found.confidence,
            found.risk,
            found.expert_accuracy,
            found.risks_after,
            gains.astype(np.float64),
            c0s,
            *ranked(gains, c0s),
            found.beliefs is not None,
        )

    def after(self, belief: bytes, answers: Chain, policy: Policy, override: float | None) -> ExpertRanking | None:
        """Returns the ranking after these answers, or None if this version has no channel or class for one."""
        if self._channels is None or any(
            name not in self._fitted or fold(label) not in self._indices for name, label in answers
        ):
            return None
        last = np.array([self._indices[fold(answers[-1][1])]]) if answers else None
        found = self.rule(policy).assess_beliefs(self.beliefs(belief, answers), last)
        return self.rankings(found, policy, [override]).rows()[0]

    def answer_chances(self, belief: bytes, answers: Chain, member: int) -> Floats:
        """Returns the chance of each class as what this member would say next."""
        assert self._channels is not None
        chances: Floats = self._channels.answer_chances(self.beliefs(belief, answers))[0, self._positions[member]]
        return chances

    def beliefs(self, stored: bytes, answers: Chain = ()) -> Beliefs:
        """Returns stored beliefs as arrays: those of any number of inputs, or of one input after some answers."""
        assert self._channels is not None
        beliefs = self._channels.unpacked(np.frombuffer(stored, "<f4"))
        for name, label in answers:
            expert, answer = self._fitted.index(name), self._indices[fold(label)]
            beliefs = self._channels.after(beliefs, np.array([expert]), np.array([answer]))
        return beliefs
