"""The sums from which a goal's misses are counted.

The model's chance of a miss is only the starting point. An audit that had the chance p stands for 1/p answers, so
adding up its surprise, the miss less that chance, gives a count that is unbiased however wrong the model's chances are.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields

from model_store.spelling import same
from service.accounting.accuracy import Estimate
from service.accounting.decision import Decision
from service.policy.controller import LEAST_DOUBT, PRIOR, Count
from service.policy.policy import Goal

# So that a few audits aren't scaled up to any number of answers that had none.
_MOST_SCALING = 4
_Z = 1.959964  # Of an Estimate's interval.


@dataclass(slots=True)
class GoalTotals:
    """The sums over some decisions that were made under a goal. A miss here is a disagreement with the expert."""

    requests: int = 0
    model_labels: int = 0  # Fallbacks included.
    unaudited: int = 0  # Those of them that had no chance of an audit.
    # Their misses by the model's own chances: in all, where a limit held an input back, and where no expert answered.
    expected: float = 0.0
    expected_held: float = 0.0
    expected_unanswered: float = 0.0
    # Likewise, the mistakes in the model's labels and in the expert's.
    model_errors: float = 0.0
    expert_errors: float = 0.0
    # The labels that the audits stand for: all audits, those with an answer, and those that will get none.
    audit_weight: float = 0.0
    answered_weight: float = 0.0
    lost_weight: float = 0.0
    surprise: float = 0.0
    # The variance of `surprise`: as the model expects it, as the audits show it, and for each unit of a miss's chance.
    variance_expected: float = 0.0
    variance_seen: float = 0.0
    variance_per_chance: float = 0.0
    # The answered deferrals show what the fallbacks are worth.
    deferred_expected: float = 0.0
    deferred_surprise: float = 0.0
    # While everything is deferred there are no audits, and these show when the model may answer again.
    probes: int = 0
    probe_surprise: float = 0.0

    def count(self, decision: Decision, sign: int = 1) -> None:
        doubt, chance, answer = decision.disagreement, decision.audit_probability, decision.expert_label
        assert doubt is not None
        deferred = decision.decision == "defer"
        surprise = None if answer is None else (not same(decision.model_label, answer)) - doubt
        no_class = bool(decision.consultations) and decision.upstream_gave_no_class
        if no_class:
            surprise = 1 - doubt
        if deferred and (no_class or not decision.fell_back):
            self.requests += sign
            self.expert_errors += sign * (1 - decision.expert_accuracy)
        # A proxy's errors are left out. As misses, an outage would breach the goal, and everything would be deferred.
        elif not (deferred and decision.proxy_gave_no_label):
            self.requests += sign
            self._count_model_label(decision, doubt, sign)
        if chance:
            others = (1 - chance) / chance  # The answers that an audit stands for, beside its own.
            if deferred or decision.audit:
                weight = others + (not deferred)  # A deferred audit's own label is no longer the model's.
                self.audit_weight += sign * weight
                if surprise is not None:
                    self.answered_weight += sign * weight
                    self.surprise += sign * weight * surprise
                    self.variance_seen += sign * others / chance * surprise**2
                elif not decision.awaits_expert:
                    self.lost_weight += sign * weight
        elif surprise is not None and doubt < 1:
            self.deferred_expected += sign * doubt
            self.deferred_surprise += sign * surprise
            if decision.threshold < 0:
                self.probes += sign
                self.probe_surprise += sign * surprise

    def count_chances(self, doubts: Iterable[float], chances: Iterable[float], sign: int) -> None:
        """Adds what `count` leaves out: the variance that follows from some decisions' chances of an audit."""
        for doubt, chance in zip(doubts, chances, strict=True):
            if chance:
                others = sign * (1 - chance) / chance
                self.variance_expected += others * doubt * (1 - doubt)
                self.variance_per_chance += others

    def _count_model_label(self, decision: Decision, doubt: float, sign: int) -> None:
        self.model_labels += sign
        self.unaudited += sign * (not decision.audit_probability)
        self.expected += sign * doubt
        self.model_errors += sign * (1 - decision.confidence)
        if decision.fell_back and decision.consultations and decision.consultations[-1].status != "withheld":
            self.expected_unanswered += sign * doubt
        elif decision.reason != "gain_below_threshold":
            self.expected_held += sign * doubt

    @property
    def open_weight(self) -> float:
        return self.audit_weight - self.answered_weight - self.lost_weight

    @property
    def unchecked(self) -> float:
        """About how many of the model's labels no audit will ever stand for."""
        return min(self.unaudited + self.lost_weight, self.model_labels)

    @property
    def scaling(self) -> float:
        """The factor by which the answered audits stand for those that have no answer as well."""
        return min((self.audit_weight + PRIOR) / (self.answered_weight + PRIOR), _MOST_SCALING)


GOAL_FIELDS = {field.name: field.type for field in fields(GoalTotals)}


def count_by_audits(goal: Goal, sums: GoalTotals) -> Count:
    """Counts the misses from the audits.

    Of accuracy, they show only that the model has got worse: two answers that agree may both be wrong.
    """
    surprise, expected, by_expert = sums.surprise * sums.scaling, sums.expected, 0.0
    borne_out = min(1, max(0.5, 1 + surprise / (expected + PRIOR)))
    least = LEAST_DOUBT * (1 - goal.target) * sums.variance_per_chance
    deviation = math.sqrt(max(borne_out * sums.variance_expected, sums.variance_seen, least, 0))
    of_fallbacks = sums.expected_unanswered * sums.deferred_surprise / (sums.deferred_expected + PRIOR)
    tried = sums.model_labels - sums.unaudited + sums.probes
    if goal.accuracy:
        surprise, of_fallbacks = max(surprise, 0), max(of_fallbacks, 0)
        expected, by_expert = sums.model_errors, sums.expert_errors
    misses = min(max(expected + surprise + of_fallbacks + by_expert, 0), sums.requests)
    seen = surprise + (sums.probe_surprise if goal.agreement else 0)
    return Count(sums.requests, misses, deviation, seen / (tried + PRIOR))


def count_by_truth(sums: GoalTotals, final: Estimate, of_expert: Estimate | None, after_truth: GoalTotals) -> Count:
    """Counts the mistakes from the accuracy of the final labels, and that of the expert's among them.

    The truth so far stands for the requests that came after it too, plus any rise in the audits' surprise since.
    """
    later, earlier_labels = after_truth, sums.model_labels - after_truth.model_labels
    usual = (sums.surprise - later.surprise) / (earlier_labels + PRIOR)
    rise = max(0, later.surprise * later.scaling - usual * later.model_labels)
    misses, asked = (1 - final.value) * sums.requests + rise, sums.requests - sums.model_labels
    expert_surprise = 0.0
    if of_expert and asked:
        expert_surprise = (1 - of_expert.value - sums.expert_errors / asked) * of_expert.rows / (of_expert.rows + PRIOR)
    surprise = misses - sums.model_errors - sums.expert_errors - asked * expert_surprise
    # The low side of the interval is the one that a goal needs.
    variance = ((final.value - final.low) / _Z * sums.requests) ** 2 + max(later.variance_seen, 0)
    return Count(sums.requests, misses, math.sqrt(variance), surprise / (sums.model_labels + PRIOR), expert_surprise)
