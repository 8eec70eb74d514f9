"""What a decision shows of who was right, once an expert has answered it or its truth is known."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from service.decision import Decision

# "answered" is a prediction by the model, "audited" one that was drawn for an audit, and "deferred" a deferral.
Finding = Literal[
    "answered_model_right",
    "audited_model_right",
    "audited_expert_right",
    "audited_agreed",
    "deferred_model_right",
    "deferred_expert_right",
    "deferred_final_right",
    "deferred_agreed",
]


@dataclass(slots=True)
class Evidence:
    """The sums from which a weighted share and its interval follow."""

    observed: int = 0
    weight: float = 0.0
    weight_squared: float = 0.0
    hits: float = 0.0
    hits_squared: float = 0.0

    def count(self, hit: bool, weight: float, sign: int = 1) -> None:
        self.observed += sign
        self.weight += sign * weight
        self.weight_squared += sign * weight**2
        self.hits += sign * weight * hit
        self.hits_squared += sign * weight**2 * hit


def findings(decision: Decision) -> Iterator[tuple[Finding, bool, float]]:
    """Each with whether it holds, and how many decisions this one stands for."""
    model, expert, truth = decision.model_label, decision.expert_label, decision.truth
    pairs: list[tuple[Finding, str | None, str | None]] = []
    if decision.decision == "defer":
        pairs = [
            ("deferred_model_right", model, truth),
            ("deferred_expert_right", expert, truth),
            ("deferred_final_right", decision.final_label, truth),
            ("deferred_agreed", model, expert),
        ]
    elif truth is not None:
        yield "answered_model_right", model == truth, 1
    if decision.audit is not None:
        pairs = [
            ("audited_model_right", model, truth),
            ("audited_expert_right", expert, truth),
            ("audited_agreed", model, expert),
        ]
    for finding, one, other in pairs:
        if one is not None and other is not None:
            yield finding, one == other, 1 / decision.sampling_probability
