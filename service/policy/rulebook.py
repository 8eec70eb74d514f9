"""The rule as one version of the model gives it, for this service's experts and under any policy."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.channels import DEFAULT_EXPERT, Beliefs, Channels, Floats
from model_store.costs import CostMatrix, CostsError, among, cost_matrix
from model_store.rule import assess, defers, ranked
from model_store.spelling import fold
from service.policy.policy import Policy
from service.policy.team import REFIT, fitted_positions

# On average, the most that a decision stores of its belief for the sake of the preview.
_BELIEF_BYTES = 512


class Score(NamedTuple):
    """What the graph says of an input: of its first expert, with equal costs."""

    model_version: int
    label: str
    confidence: float
    expert_accuracy: float
    gain: float
    belief: bytes | None = None  # What the rule needs for any other expert or costs.
    truncated: bool | None = None
    batch: NDArray[np.float32] | None = None  # Its whole batch's probabilities, which only `?top=` reads.
    row: int = 0


class Outlook(NamedTuple):
    """For one input. The lists go by the team's members."""

    label: str  # Empty for a blank bundle.
    confidence: float
    risk: float
    accuracies: list[float]
    risks: list[float]  # Of the final label, after asking each.
    gains: list[float]
    c0s: list[float]
    order: list[int]  # Best first.
    worth: list[bool]


class Rulebook:
    def __init__(self, bundle: Bundle, names: Sequence[str]) -> None:
        self.reference, self.classes, self.channels = bundle.reference, bundle.manifest.classes, bundle.channels
        self.is_blank = bundle.manifest.is_blank
        self._names, self._positions = names, fitted_positions(names, bundle)
        self._fitted = bundle.manifest.experts or (DEFAULT_EXPERT,)
        self._indices = {fold(name): index for index, name in enumerate(self.classes)}

    def fitted_as(self, member: int) -> str:
        return self._fitted[self._positions[member]]

    def objection(self, policy: Policy) -> str | None:
        """Why this version can't follow the policy, if so."""
        if policy.needs_channels and self.channels is None:
            return f"costs, combine and max_experts need channels, which {self.reference} doesn't have; {REFIT}"
        try:
            self.costs(policy)
        except CostsError as error:
            return str(error)
        return None

    def costs(self, policy: Policy) -> CostMatrix:
        return _cost_matrix(orjson.dumps(policy.costs), self.classes) if policy.costs else None

    def is_plain(self, policy: Policy) -> bool:
        """Whether the graph's own gain is the rule's."""
        return self._positions == [0] and not policy.costs and not policy.combine

    def outlooks(
        self, scores: Sequence[Score], policy: Policy, overrides: Sequence[float | None], *, from_beliefs: bool = False
    ) -> list[Outlook]:
        if self.is_plain(policy) and not from_beliefs:
            if self.is_blank:
                scores = [each._replace(label="") for each in scores]
            c0s = self._c0s(policy, overrides)
            worth = defers([each.gain for each in scores], [each[0] for each in c0s]).tolist()
            return [
                Outlook(label, confidence, 1 - confidence, [accuracy], [1 - accuracy], [gain], c0, [0], [is_worth])
                for (_, label, confidence, accuracy, gain, _, _, _, _), c0, is_worth in zip(
                    scores, c0s, worth, strict=True
                )
            ]
        return self._assessed(self._beliefs([each.belief or b"" for each in scores]), policy, overrides, None)

    def after(
        self, belief: bytes, answers: Sequence[tuple[str, str]], policy: Policy, override: float | None
    ) -> Outlook | None:
        """Once these experts, by their fitted names, have answered. None if it has no channel or class for one."""
        if self.channels is None or any(
            name not in self._fitted or fold(label) not in self._indices for name, label in answers
        ):
            return None
        beliefs, given = self._updated(belief, answers), self._indices[fold(answers[-1][1])] if answers else None
        return self._assessed(beliefs, policy, [override], given)[0]

    def answer_chances(self, belief: bytes, answers: Sequence[tuple[str, str]], member: int) -> Floats:
        """Of each class, as what this member would say next."""
        chances: Floats = self._channels.answer_chances(self._updated(belief, answers))[0, self._positions[member]]
        return chances

    @property
    def _channels(self) -> Channels:
        assert self.channels is not None
        return self.channels

    def _beliefs(self, packed: Sequence[bytes]) -> Beliefs:
        return self._channels.unpacked(np.frombuffer(b"".join(packed), "<f4"))

    def _updated(self, belief: bytes, answers: Sequence[tuple[str, str]]) -> Beliefs:
        beliefs = self._beliefs([belief])
        for name, label in answers:
            expert, answer = self._fitted.index(name), self._indices[fold(label)]
            beliefs = self._channels.after(beliefs, np.array([expert]), np.array([answer]))
        return beliefs

    def _c0s(self, policy: Policy, overrides: Sequence[float | None]) -> list[list[float]]:
        usual = [policy.c0_of(name) for name in self._names]
        return [usual if override is None else [override] * len(usual) for override in overrides]

    def _assessed(
        self, beliefs: Beliefs, policy: Policy, overrides: Sequence[float | None], answer: int | None
    ) -> list[Outlook]:
        answers = None if answer is None else np.array([answer])
        found = assess(beliefs, self._channels, self.costs(policy), combine=policy.combine, answers=answers)
        # In float32, as the graph's gain is, so that a reply's own numbers give its decision.
        gains, c0s = found.gains[:, self._positions].astype(np.float32), self._c0s(policy, overrides)
        order, worth = ranked(gains, c0s[:1] if overrides.count(None) == len(overrides) else c0s)
        accuracies, risks = found.expert_accuracy[:, self._positions], found.risks_after[:, self._positions]
        labels = [self.classes[label] for label in found.labels.tolist()]
        numbers = (column.tolist() for column in (found.confidence, found.risk, accuracies, risks, gains))
        return list(map(Outlook._make, zip(labels, *numbers, c0s, order.tolist(), worth.tolist(), strict=True)))


def mistake_cost(policy: Policy, classes: tuple[str, ...], truth: str, label: str) -> float | None:
    """None where it is as under equal costs, which includes a class that isn't among `classes`."""
    try:
        costs = _cost_matrix(orjson.dumps(policy.costs), classes)
        row, column = map([fold(name) for name in classes].index, (fold(truth), fold(label)))
    except (CostsError, ValueError):
        return None
    return None if costs is None else float(costs[row, column])


def dearest_mistake(policy: Policy, classes: Sequence[str]) -> float:
    if policy.costs == "distance":
        return len(classes) - 1
    return max([1, *(cost for answers in (policy.costs or {}).values() for cost in answers.values())])


def is_sampled(decision_id: str, belief: bytes) -> bool:
    """Whether a decision keeps its belief for the preview. An id ends in random digits."""
    return int(decision_id[-4:], 16) * len(belief) < 0x10000 * _BELIEF_BYTES


@lru_cache(8)
def _cost_matrix(table: bytes, classes: tuple[str, ...]) -> CostMatrix:
    return cost_matrix(among(orjson.loads(table), classes), classes)
