"""Reads a goal's count and the recent inputs from the ledger, and plans from them. So every replica steers alike."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from service.accounting.accuracy import share
from service.accounting.final import final_accuracy
from service.accounting.goal import GoalTotals, count_by_audits, count_by_truth
from service.ledger import Transaction, decisions, policies, totals
from service.ledger.totals import Window
from service.policy import controller
from service.policy.budget import period_of
from service.policy.controller import RECENT_INPUTS, Count, Floats, Plan
from service.policy.policy import Goal, PolicyVersion
from service.policy.preview import Recent
from service.scheduling.clock import MINUTE

_PLAN_SECONDS = 1


@dataclass(frozen=True)
class Standing:
    """A goal's count in the present period, or in the part of it since the goal was set."""

    window: Window
    sums: GoalTotals
    count: Count
    after_truth: int | None = None  # If the count goes by the truth: the requests since the newest that has it.


def standing(transaction: Transaction, goal: Goal) -> Standing:
    """Returns the count of the goal in force."""
    start, end = period_of(transaction.now, goal.per)
    first = policies.first_with_goal(transaction, start)
    window = Window(max(start, first.created_at), end)
    sums = totals.of_goal(transaction, Window(start, end), first.version)
    minutes = Window(window.since - window.since % MINUTE, end)
    if goal.accuracy and (newest := decisions.newest_with_truth(transaction) or 0) >= minutes.since:
        with_truth = minutes._replace(until=newest - newest % MINUTE + MINUTE)
        evidence = totals.evidence(transaction, with_truth)
        if final := final_accuracy(totals.overall(transaction, with_truth), evidence):
            later = totals.of_goal(transaction, Window(with_truth.until, end), first.version)
            count = count_by_truth(sums, final, share(evidence["deferred_expert_right"]), later)
            return Standing(window, sums, count, later.requests)
    return Standing(window, sums, count_by_audits(goal, sums))


def plan_for(goal: Goal, count: Count, recent: Sequence[Recent]) -> Plan:
    return controller.plan(goal, count, *_miss_chances(goal, recent))


def plan_to_preview(transaction: Transaction, goal: Goal | None, recent: Sequence[Recent]) -> Plan | None:
    """Returns the plan for a period with as many requests as the last, which allows for what the audits have found."""
    if goal is None:
        return None
    in_force = policies.current(transaction).policy.goal
    count = standing(transaction, in_force).count if in_force and in_force.measure == goal.measure else Count()
    start, end = period_of(transaction.now, goal.per)
    since = transaction.now - (end - start)
    requests = totals.overall(transaction, Window(since - since % MINUTE)).requests
    return controller.steady_plan(goal, count, *_miss_chances(goal, recent), max(requests, len(recent), 1))


def _miss_chances(goal: Goal, recent: Sequence[Recent]) -> tuple[Floats, Floats]:
    """Returns the chances of the inputs that a threshold decides. One with the whole gain is always deferred."""
    rows = np.array([(each.confidence, each.expert_accuracy) for each in recent if each.gain != 1]).reshape(-1, 2)
    return controller.miss_chances(goal.measure, rows[:, 0], rows[:, 1])


class Steering:
    """One worker's plan, which it makes again after a second, a number of decisions, or a change of the policy."""

    def __init__(self) -> None:
        self._plan: Plan | None = None
        self._version, self._left, self._until = 0, 0, -math.inf

    def plan(self, transaction: Transaction, current: PolicyVersion, inputs: int) -> Plan | None:
        """Returns the plan for so many more inputs, or None if the policy has no goal."""
        if (goal := current.policy.goal) is None:
            return None
        if current.version != self._version or self._left <= 0 or time.monotonic() > self._until:
            recent = decisions.recent(transaction, RECENT_INPUTS)
            self._plan = plan_for(goal, standing(transaction, goal).count, recent)
            self._version, self._left = current.version, self._plan.lasts_for
            self._until = time.monotonic() + _PLAN_SECONDS
        self._left -= inputs
        return self._plan
