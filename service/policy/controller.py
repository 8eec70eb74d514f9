"""Sets the threshold and the audits that hold a goal with the fewest consultations. Pure: the ledger has the count.

A miss is a final label that isn't the expert's answer or, under an accuracy goal, the truth. Each request earns the
share of a miss that the goal allows. The model answers, surest first, as much as that and its credit can pay for,
less a margin for what the audits may have overlooked.
"""

import math
from statistics import NormalDist
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from model_store.manifest import Measure
from service.policy.policy import Goal
from service.policy.ranking import Rankings

Floats = NDArray[np.floating[Any]]
Chances = TypeVar("Chances", float, Floats)

# The recent inputs that stand for those to come.
RECENT_INPUTS = 500
# A model is taken to be at least this likely to miss, as a share of what the goal allows, however sure it is.
LEAST_DOUBT = 0.5
LEAST_AUDIT_CHANCE, _MOST_AUDIT_CHANCE = 0.01, 0.9
# The choices for the chance that the surest answers are audited.
_BASE_CHANCES = np.geomspace(0.002, _MOST_AUDIT_CHANCE, 16)
# No gain is under the first. An input that must go to the expert has a gain of 1, which is over the second.
_ASK_ALWAYS, _HIGHEST_THRESHOLD = -1.0, 0.999
# A plan is followed for this many requests, or for this share of the period's so far.
_SHORTEST_STEP, _STEP_SHARE = 20, 0.02
# In standard errors, beyond the goal's own: a reserve, and the debt at which every input is deferred.
_RESERVE, _MOST_DEBT = 0.6, 1.1
# The count corrects the model's chances as if so many misses, or answers, had already borne them out.
PRIOR = 10


class Count(NamedTuple):
    """A period's misses so far."""

    requests: int = 0
    misses: float = 0
    deviation: float = 0  # The standard error of `misses`.
    # For each label of the model's, and of the expert's: how many more misses there were than it expected.
    model_surprise: float = 0
    expert_surprise: float = 0


class Plan(NamedTuple):
    """How inputs are decided until the count is read again."""

    threshold: float
    base_chance: float
    least_doubt: float
    lasts_for: int = _SHORTEST_STEP  # Requests.
    best_possible: float = 1  # The share of right labels at the best threshold, whatever that costs.

    def audit_chance(self, doubt: float) -> float:
        return float(audit_chances(self.base_chance, self.least_doubt, doubt))


def audit_chances(base_chance: float | Floats, least_doubt: float, doubts: float | Floats) -> Floats:
    """Returns each chance of an audit, given that of a miss. The root gives the least variance for its cost."""
    chances: Floats = base_chance * np.sqrt(np.maximum(doubts / least_doubt, 1))
    return np.minimum(np.maximum(chances, LEAST_AUDIT_CHANCE), _MOST_AUDIT_CHANCE)


def disagreement(confidence: Chances, expert_accuracy: Chances) -> Chances:
    """Returns the chance that the model's label isn't the expert's, taking two wrong labels to differ."""
    return 1 - confidence * expert_accuracy


def miss_chances(measure: Measure, confidence: Chances, expert_accuracy: Chances) -> tuple[Chances, Chances]:
    """Returns the chance of a miss if the model answers, and if the expert does."""
    if measure == "agreement":
        return disagreement(confidence, expert_accuracy), 0 * confidence
    return 1 - confidence, 1 - expert_accuracy


def standard_errors(goal: Goal) -> float:
    return NormalDist().inv_cdf(goal.confidence)


def plan(goal: Goal, count: Count, by_model: Floats, by_expert: Floats) -> Plan:
    """Returns the plan for inputs like the recent ones, whose chances of a miss are as `miss_chances` gives them.

    Credit is spread over as many requests again as the period has had, while a debt is repaid quickly.
    """
    allowed, horizon = 1 - goal.target, max(_SHORTEST_STEP, count.requests)
    # Where the expert errs too, a run of bad luck can't be repaid at once, so it needs a margin of its own.
    deviation = math.sqrt(count.deviation**2 + 1 + (count.misses / 4 if goal.accuracy else 0))
    credit = allowed * count.requests - count.misses - (standard_errors(goal) + _RESERVE) * deviation
    change = credit / horizon if credit > 0 else allowed * credit / (_MOST_DEBT * deviation + 1)
    return _cheapest(goal, count, by_model, by_expert, allowed + change, deviation, horizon)


def steady_plan(goal: Goal, count: Count, by_model: Floats, by_expert: Floats, requests: int) -> Plan:
    """Returns one plan for a whole period of so many requests. The count only corrects the model's chances."""
    return _cheapest(goal, count, by_model, by_expert, 1 - goal.target, 0, requests)


def _cheapest(
    goal: Goal, count: Count, by_model: Floats, by_expert: Floats, spending: float, deviation: float, horizon: int
) -> Plan:
    """Returns the plan with the fewest consultations whose misses and added margin come within `spending` a request.

    More audits narrow the margin, and so allow a higher threshold. The arrays are [base chances, thresholds].
    """
    found = Plan(0, 0, LEAST_DOUBT * (1 - goal.target), max(_SHORTEST_STEP, int(_STEP_SHARE * count.requests)))
    if not len(by_model):
        return found
    order = np.argsort(by_model - by_expert)
    gains, doubts = (by_model - by_expert)[order], by_model[order]
    by_model, by_expert = _corrected(doubts, count), (by_expert[order] + count.expert_surprise).clip(0, 1)
    # Halfway between two gains, and never between equal ones, which rounding could part.
    thresholds = np.concatenate([[_ASK_ALWAYS], (gains[:-1] + gains[1:]) / 2, [gains[-1] + 1e-4]])
    chances = audit_chances(_BASE_CHANCES[:, None], found.least_doubt, doubts)
    misses = by_expert.mean() + _running_means((by_model - by_expert) * (1 - chances * (gains >= 0)))
    misses[:, 1:-1][:, np.diff(gains) < 1e-5] = np.inf
    variances = _running_means(np.maximum(by_model, found.least_doubt) * (1 - by_model) * (1 - chances) / chances)
    margins = (standard_errors(goal) + _RESERVE) * (np.sqrt(deviation**2 + variances * horizon) - deviation) / horizon
    affordable = misses + margins <= spending
    # With a debt that nothing can pay, the safest plan is the one to follow.
    costs = np.where(affordable, _running_means(chances - 1), np.inf) if affordable.any() else misses + margins
    chance, threshold = np.unravel_index(costs.argmin(), costs.shape)
    return found._replace(
        threshold=min(float(thresholds[threshold]), _HIGHEST_THRESHOLD),
        base_chance=float(_BASE_CHANCES[chance]),
        best_possible=1 - float(misses.min()),
    )


def _running_means(values: Floats) -> Floats:
    """Returns the sum for each request if the model answers none of the inputs, the first, the first two, and so on."""
    sums: Floats = np.concatenate([np.zeros((len(values), 1)), values.cumsum(1)], 1)
    return sums / len(values.T)


def _corrected(doubts: Floats, count: Count) -> Floats:
    """Returns the model's chances of a miss as the count corrects them.

    Misses that it didn't expect may be anywhere, even among its surest answers, so they are spread evenly.
    """
    corrected: Floats = np.clip(doubts + count.model_surprise, doubts / 2, 1)
    return corrected


def for_goal(
    rankings: Rankings, measure: Measure, threshold: float, must_ask: ArrayLike, steered: ArrayLike = True
) -> Rankings:
    """Returns the rankings with the misses that each expert would save as its gain, and the threshold as every c0.

    `must_ask` and `steered` are for each input, or for all. One that isn't steered keeps its ranking.
    """
    order, confidence = rankings.order, rankings.confidence[:, None]
    rows = np.arange(len(order))[:, None]
    if measure == "agreement":
        gains = disagreement(confidence, rankings.accuracies[rows, order[:, :1]])
    else:
        gains, usual_c0 = rankings.accuracies - confidence, rankings.c0s.mean(axis=1, keepdims=True)
        # The lower the threshold, the less a price counts against accuracy.
        net_costs = max(threshold, 0) / np.where(usual_c0 == 0, 1, usual_c0) * rankings.c0s - gains
        order = order[rows, np.lexsort([net_costs[rows, order], gains[rows, order] <= threshold])]
    gains, steered = np.where(np.reshape(must_ask, (-1, 1)), 1.0, gains), np.reshape(steered, (-1, 1))
    return rankings._replace(
        gains=np.where(steered, gains, rankings.gains),
        c0s=np.where(steered, threshold, rankings.c0s),
        order=np.where(steered, order, rankings.order),
        worth=np.where(steered, gains > threshold, rankings.worth),
    )
