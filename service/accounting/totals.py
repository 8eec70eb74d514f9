"""What decisions add up to. A change to a decision moves every total by its new share less its old one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, fields

from model_store.rule import Cost
from model_store.spelling import same
from service.accounting.accuracy import Finding, WeightedCounts
from service.accounting.batch import DecisionBatch
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision
from service.accounting.findings import findings
from service.accounting.goal import GoalTotals
from service.scheduling.clock import HOUR, MINUTE


@dataclass(slots=True)
class Totals:
    """The sums over some decisions."""

    requests: int = 0
    deferred: int = 0
    pending: int = 0
    fallbacks: int = 0
    open_cases: int = 0
    # What a cap limits. It alone counts when its consultation was opened, rather than when the decision was made.
    reserved: int = 0
    money_committed: float = 0.0
    pending_consultation: float = 0.0
    pending_expected_error: float = 0.0
    # The rest count once they are settled, so they are never reversed.
    consultations: int = 0
    audits: int = 0
    money_spent: float = 0.0
    cost_consultation: float = 0.0
    cost_expected_error: float = 0.0
    cost_audit: float = 0.0
    relabels: int = 0

    @property
    def cost_so_far(self) -> Cost:
        """The settled cost, plus the provisional cost of pending decisions."""
        return Cost(
            self.cost_consultation + self.pending_consultation, self.cost_expected_error + self.pending_expected_error
        )

    def count(self, decision: Decision, sign: int = 1) -> None:
        self.requests += sign
        self.relabels += sign * (decision.relabels or 0)
        if decision.status == "pending":
            self.pending += sign
            self.pending_consultation += sign * decision.cost_consultation
            self.pending_expected_error += sign * decision.cost_expected_error
        else:
            self.cost_consultation += sign * decision.cost_consultation
            self.cost_expected_error += sign * decision.cost_expected_error
        if decision.decision == "defer":
            self.deferred += sign
            self.fallbacks += sign * decision.fell_back
        for each in decision.consultations:
            self.open_cases += sign * (each.status == "pending" and each.is_case)
            _bill(self, each, sign, deferred_audit=decision.is_deferred_audit)


@dataclass(slots=True)
class ExpertTotals:
    """The sums over some consultations of one expert."""

    pending: int = 0
    open_cases: int = 0
    failed: int = 0  # Those that ended with no usable answer.
    reserved: int = 0
    money_reserved: float = 0.0
    money_committed: float = 0.0
    consultations: int = 0
    audits: int = 0
    money_spent: float = 0.0
    cost_consultation: float = 0.0
    cost_audit: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    # Its answers whose truth is known, and those that were right.
    checked: int = 0
    correct: int = 0
    money_at_most: float = 0.0  # The worst case of `money_reserved`.
    wasted: int = 0  # Both failed and charged.
    # Of the consultations that have ended: the calls that are billed at an estimate, and the sum of those.
    unconfirmed_calls: int = 0
    money_unconfirmed: float = 0.0

    def count(
        self, consultation: Consultation, truth: str | None, sign: int = 1, *, deferred_audit: bool = False
    ) -> None:
        pending = consultation.status == "pending"
        self.pending += sign * pending
        self.open_cases += sign * (pending and consultation.is_case)
        self.failed += sign * consultation.ended_without_answer
        self.wasted += sign * (consultation.ended_without_answer and consultation.charged)
        if not pending:
            self.unconfirmed_calls += sign * consultation.unconfirmed_calls
            self.money_unconfirmed += sign * consultation.unconfirmed_calls * consultation.call_estimate
        self.input_tokens += sign * (consultation.input_tokens or 0)
        self.output_tokens += sign * (consultation.output_tokens or 0)
        if consultation.charged and consultation.purpose == "deferral":
            self.cost_consultation += sign * consultation.c0
        if truth is not None and consultation.label is not None:
            self.checked += sign
            self.correct += sign * same(consultation.label, truth)
        _bill(self, consultation, sign, deferred_audit=deferred_audit)


class TotalsDelta:
    """What one transaction adds to the totals. Each key starts with the start of a minute, unless it says otherwise."""

    def __init__(self) -> None:
        self.by_version: defaultdict[tuple[int, int], Totals] = defaultdict(Totals)
        self.by_expert: defaultdict[tuple[int, str], ExpertTotals] = defaultdict(ExpertTotals)
        self.findings: defaultdict[tuple[int, int, Finding], WeightedCounts] = defaultdict(WeightedCounts)
        self.by_goal: defaultdict[tuple[int, int], GoalTotals] = defaultdict(GoalTotals)  # By policy version.
        self.reserved_by_client: defaultdict[tuple[int, str], int] = defaultdict(int)  # By the start of the hour.
        self.stored_by_client: defaultdict[str, int] = defaultdict(int)  # Bytes, for all time.
        self.written: list[Iterable[Decision]] = []  # As they now are, for the log.

    def count(self, decision: Decision, sign: int = 1) -> None:
        """Adds a decision's share of every total, or takes it back with a `sign` of -1."""
        if sign > 0:
            self.written.append([decision])
        self._count(decision, sign)
        if decision.disagreement is not None:
            self._of_goal(decision).count_chances([decision.disagreement], [decision.audit_probability], sign)

    def count_batch(self, batch: DecisionBatch) -> None:
        """Adds the shares of decisions that were made at one moment, under one policy."""
        self.written.append(batch)
        for cohort, size in batch.sizes():
            self._count(cohort, size)
        if doubts := batch.own.get("disagreement"):
            self._of_goal(batch.cohorts[0]).count_chances(doubts, batch.column("audit_probability"), 1)

    def _of_goal(self, decision: Decision) -> GoalTotals:
        return self.by_goal[decision.created_at - decision.created_at % MINUTE, decision.policy_version]

    def _count(self, decision: Decision, sign: int) -> None:
        """Adds `sign` times the shares that are linear in a decision's numbers, so a cohort's means can stand in."""
        minute = decision.created_at - decision.created_at % MINUTE
        self.by_version[minute, decision.model_version].count(decision, sign)
        if decision.disagreement is not None:
            self._of_goal(decision).count(decision, sign)
        for each in decision.consultations:
            self.by_expert[minute, each.expert].count(
                each, decision.truth, sign, deferred_audit=decision.is_deferred_audit
            )
            opened = each.opened_at - each.opened_at % MINUTE
            self.by_version[opened, decision.model_version].reserved += sign * each.reserved
            self.by_expert[opened, each.expert].reserved += sign * each.reserved
            self.by_expert[opened, each.expert].money_reserved += sign * each.reserved * each.money
            self.by_expert[opened, each.expert].money_at_most += sign * each.worst_case
            self.reserved_by_client[opened - opened % HOUR, decision.client] += sign * each.reserved
        if decision.truth or decision.audit or decision.decision == "defer" or decision.held_back:
            for finding, hit, weight in findings(decision):
                self.findings[minute, decision.model_version, finding].count(hit, weight, sign)


def _bill(totals: Totals | ExpertTotals, consultation: Consultation, sign: int, *, deferred_audit: bool) -> None:
    """Adds a consultation to the bill. For a deferred audit, its c0 is still a deferral's."""
    if consultation.status == "pending":
        totals.money_committed += sign * consultation.money
    elif consultation.charged:
        totals.consultations += sign
        totals.money_spent += sign * consultation.spent
        if consultation.purpose == "audit":
            totals.audits += sign
            totals.cost_audit += sign * consultation.c0
        elif deferred_audit and consultation.step == 0:
            totals.audits += sign


TOTALS_FIELDS = {field.name: field.type for field in fields(Totals)}
EXPERT_FIELDS = {field.name: field.type for field in fields(ExpertTotals)}
