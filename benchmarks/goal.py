"""python -m benchmarks.goal: in how many simulated periods the controller misses its goal, with and without drift.

The model, the expert and the traffic are simulated. The count and the plans are the service's own.
"""

import argparse
from typing import NamedTuple

import numpy as np

from service.accounting.accuracy import Estimate
from service.accounting.decision import Decision
from service.accounting.goal import GoalTotals, count_by_audits, count_by_truth
from service.policy import controller
from service.policy.controller import RECENT_INPUTS
from service.policy.policy import Goal

EXPERT_ACCURACY = 0.98  # Under an accuracy goal, where every truth is reported at once.


def unchanged(doubts, random):
    return doubts, doubts


def new_class_mix(doubts, random):
    """The hard classes become the common ones, and the model's chances are too low by a third on those."""
    harder = random.beta(0.45, 1.3, len(doubts))
    return harder, np.minimum(1.5 * harder, 1)


def unseen_inputs(doubts, random):
    """Three in ten are of a kind that the model always gets wrong, and none is flagged as unfamiliar."""
    unseen = random.random(len(doubts)) < 0.3
    return np.where(unseen, random.beta(1.5, 3, len(doubts)), doubts), np.where(unseen, 1, doubts)


def changed_labels(doubts, random):
    """One in ten now belongs elsewhere, and the model is as sure of those as ever."""
    return doubts, np.where(random.random(len(doubts)) < 0.1, 1, doubts)


def overconfident(doubts, random):
    """It is as good as before, and all but sure of everything."""
    return doubts / 1000, doubts


# Each gives the model's chances of a miss, and the true ones, for the requests after the change.
CHANGES = [unchanged, new_class_mix, unseen_inputs, changed_labels, overconfident]


class SimulatedLedger:
    """Decides as a service with one expert and no limit does, and keeps the goal's sums."""

    def __init__(self, expert_accuracy=1.0):
        numbers = ("created_at", "model_version", "confidence", "gain", "c0", "threshold", "policy_version")
        unread = dict.fromkeys((*numbers, "cost_consultation", "cost_expected_error"), 0)
        unread |= dict.fromkeys(("id", "decision", "expert_kind", "expert_name", "model_label"), "")
        # One is reused, since making millions would take most of the time.
        self._made = Decision(
            **unread, status="answered", reason="gain_below_threshold", expert_accuracy=expert_accuracy
        )
        self.sums = GoalTotals()

    def decide(self, plan, doubts, disagrees, luck):
        """Returns each input's chance of an audit, whether the expert was asked, and whether it was deferred."""
        made = self._made
        made.threshold = plan.threshold
        gains = doubts - (1 - made.expert_accuracy)
        chances = np.where(gains > plan.threshold, 0, list(map(plan.audit_chance, doubts.tolist())))
        asked = (gains > plan.threshold) | (luck < chances)
        deferred = (gains > plan.threshold) | (asked & (gains >= 0))
        columns = (each.tolist() for each in (doubts, chances, asked, deferred, disagrees))
        for doubt, chance, was_asked, was_deferred, differs in zip(*columns, strict=True):
            made.confidence, made.disagreement, made.audit_probability = 1 - doubt, doubt, chance
            made.decision = "defer" if was_deferred else "predict"
            made.audit = "answered" if was_asked and not was_deferred else None
            made.expert_label = ("another" if differs else made.model_label) if was_asked else None
            self.sums.count(made)
        return chances, asked, deferred


class Period(NamedTuple):
    calls: float
    share: float  # Of the final labels that were right.
    share_but_notice: float  # Without the requests that come in the time to notice the change.
    met: float  # The share of the requests at which the lower bound was at the goal.


def simulate(goal, change, requests, seed):
    """Runs one period, in which the change comes at a random request."""
    random = np.random.default_rng(seed)
    doubts = random.beta(0.45, 3, RECENT_INPUTS + requests)
    chances, changes_at = doubts.copy(), RECENT_INPUTS + random.integers(requests)
    doubts[changes_at:], chances[changes_at:] = change(doubts[changes_at:], random)
    unexpected = (chances - doubts)[changes_at:].mean()
    model_misses, luck = random.random(len(doubts)) < chances, random.random(len(doubts))
    expert_accuracy = EXPERT_ACCURACY if goal.accuracy else 1.0
    expert_misses = random.random(len(doubts)) > expert_accuracy
    ledger = SimulatedLedger(expert_accuracy)
    asked, misses, at, noticed_at, met = np.zeros(len(doubts), bool), np.zeros(len(doubts)), RECENT_INPUTS, 0, 0
    while at < len(doubts):
        count = _count(goal, ledger.sums, misses.sum())
        recent = 1 - doubts[at - RECENT_INPUTS : at]
        plan = controller.plan(
            goal, count, *controller.miss_chances(goal.measure, recent, 0 * recent + expert_accuracy)
        )
        step = slice(at, at := min(at + plan.lasts_for, len(doubts)))
        bound = count.misses + controller.standard_errors(goal) * count.deviation
        met += (at - step.start) * (bound <= (1 - goal.target) * count.requests)
        if step.start <= changes_at < at and unexpected > 0:
            noticed_at = changes_at + int(time_to_notice(unexpected, plan.audit_chance(0)))
        disagrees = model_misses[step] != expert_misses[step]
        _, asked[step], deferred = ledger.decide(plan, doubts[step], disagrees, luck[step])
        misses[step] = np.where(deferred, expert_misses[step], model_misses[step])
    counted = np.delete(misses, np.s_[changes_at:noticed_at])[RECENT_INPUTS:]
    return Period(
        asked.sum() / requests, 1 - misses.sum() / requests, 1 - counted.mean() if len(counted) else 1, met / requests
    )


def time_to_notice(unexpected, audit_chance):
    """Returns the requests within which an audit finds one of the new misses, 19 times in 20."""
    return 3 / (unexpected * audit_chance)


def _count(goal, sums, misses):
    if goal.agreement or not sums.requests:
        return count_by_audits(goal, sums)
    right = 1 - misses / sums.requests
    return count_by_truth(sums, Estimate(value=right, low=right, high=right, rows=sums.requests), None, GoalTotals())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--periods", type=int, default=1000)
    parser.add_argument("--requests", type=int, nargs="+", default=[500, 5000], help="in each period")
    parser.add_argument("--measure", choices=["agreement", "accuracy"], default="agreement")
    parser.add_argument("--seed", type=int, default=0, help="of the first period")
    flags = parser.parse_args()
    goal = Goal(**{flags.measure: 0.95})
    print("| Change | Requests | Calls | Reached | Periods missed | …but for the time to notice | Time as `met` |")
    print("|---" * 7 + "|")
    for requests in flags.requests:
        for change in CHANGES:
            seeds = range(flags.seed, flags.seed + flags.periods)
            found = np.array([simulate(goal, change, requests, seed) for seed in seeds])
            (calls, share, _, met), missed = found.mean(0), (found[:, 1:3] < goal.target - 1e-9).mean(0)
            figures = " | ".join(f"{each:.1%}" for each in (calls, share, *missed, met))
            print(f"| {change.__name__.replace('_', ' ').capitalize()} | {requests:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
