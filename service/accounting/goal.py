"""The sums from which a goal's misses are counted.

The model's chance of a miss is only the starting point. An audit that had the chance p stands for 1/p answers, so
adding up its surprise gives a count that is unbiased however wrong the model's chances are.
"""

import math
from dataclasses import dataclass, fields

from model_store.spelling import same
from service.accounting.accuracy import Estimate
from service.accounting.decision import Decision
from service.policy.controller import LEAST_DOUBT, PRIOR, Count
from service.policy.policy import Goal

# So that a few audits aren't stretched over any number of answers that had none.
_LEAST_CHECKED = 0.25
_Z = 1.959964  # Of an Estimate's interval.


@dataclass(slots=True)
class GoalTotals:
    """The sums over some decisions that were made under a goal. A miss here is a disagreement with the expert."""

    requests: int = 0
    model_labels: int = 0  # Fallbacks included.
    unaudited: int = 0  # Those of them that had no chance of an audit.
    # Misses by the model's own chances: in all, where a limit left an input to it, and where no expert answered.
    expected: float = 0.0
    expected_held: float = 0.0
    expected_unanswered: float = 0.0
    # Likewise, the mistakes in its labels and in the expert's.
    model_errors: float = 0.0
    expert_errors: float = 0.0
    # The answers that the audits stand for: all that were drawn, those with an answer, and those that will get none.
    drawn: float = 0.0
    answered: float = 0.0
    lost: float = 0.0
    surprise: float = 0.0
    # The variance of `surprise`: as the model expects it, as the audits show it, and for each unit of chance.
    variance_expected: float = 0.0
    variance_seen: float = 0.0
    variance_per_chance: float = 0.0

    def count(self, decision: Decision, sign: int = 1) -> None:
        doubt, chance = decision.disagreement, decision.audit_probability
        assert doubt is not None
        deferred = decision.decision == "defer"
        self.requests += sign
        if deferred and not decision.fell_back:
            self.expert_errors += sign * (1 - decision.expert_accuracy)
            self.expected += sign * (decision.answered_by == "combined")
        else:
            self.model_labels += sign
            self.unaudited += sign * (not chance)
            self.expected += sign * doubt
            self.model_errors += sign * (1 - decision.confidence)
            if decision.reason != "gain_below_threshold":
                if decision.consultations and decision.consultations[-1].status != "withheld" and deferred:
                    self.expected_unanswered += sign * doubt
                else:
                    self.expected_held += sign * doubt
        if not chance:
            return
        spread = (1 - chance) / chance
        self.variance_expected += sign * spread * doubt * (1 - doubt)
        self.variance_per_chance += sign * spread
        if deferred or decision.audit:
            weight = spread if deferred else 1 / chance  # A deferred audit's own label is no longer the model's.
            self.drawn += sign * weight
            if decision.expert_label is not None:
                surprise = (not same(decision.model_label, decision.expert_label)) - doubt
                self.answered += sign * weight
                self.surprise += sign * weight * surprise
                self.variance_seen += sign * spread / chance * surprise**2
            elif not decision.awaits_expert:
                self.lost += sign * weight

    @property
    def checked(self) -> float:
        """The share of the model's labels that answered audits stand for."""
        had_chance = 1 - self.unaudited / self.model_labels if self.model_labels else 1
        return had_chance * (self.answered + PRIOR) / (self.drawn + PRIOR)

    @property
    def stretch(self) -> float:
        """The factor by which the answered audits stand for the rest as well."""
        return 1 / max(self.checked, _LEAST_CHECKED)


GOAL_FIELDS = {field.name: field.type for field in fields(GoalTotals)}


def count_by_audits(goal: Goal, sums: GoalTotals) -> Count:
    """Counts the misses from the audits.

    Of accuracy, they show only that the model has got worse: two answers that agree may both be wrong.
    """
    surprise, expected, by_expert = sums.surprise * sums.stretch, sums.expected, 0.0
    borne_out = min(1, max(0.5, 1 + surprise / (expected + PRIOR)))
    least = LEAST_DOUBT * (1 - goal.target) * sums.variance_per_chance
    deviation = math.sqrt(max(borne_out * sums.variance_expected, sums.variance_seen, least, 0))
    if goal.accuracy:
        surprise, expected, by_expert = max(surprise, 0), sums.model_errors, sums.expert_errors
    misses = min(max(expected + surprise + by_expert, 0), sums.requests)
    return Count(sums.requests, misses, deviation, sums.model_labels, expected, surprise)


def count_by_truth(sums: GoalTotals, final: Estimate, of_expert: Estimate | None) -> Count:
    """Counts the mistakes from the accuracy of the final labels, and that of the expert's among them."""
    misses, asked = (1 - final.value) * sums.requests, sums.requests - sums.model_labels
    expert_surprise = 0.0
    if of_expert and asked:
        expert_surprise = (1 - of_expert.value - sums.expert_errors / asked) * of_expert.rows / (of_expert.rows + PRIOR)
    surprise = misses - sums.model_errors - sums.expert_errors - asked * expert_surprise
    deviation = (final.value - final.low) / _Z * sums.requests
    return Count(sums.requests, misses, deviation, sums.model_labels, sums.model_errors, surprise, expert_surprise)
