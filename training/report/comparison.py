"""The bundle beside the other ways to share the work, on rows where the expert's answer is known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.rule import defers, realized_costs
from training.baselines import oracle_gain, top_share, tuned_threshold
from training.report.bootstrap import Estimate, difference, mean
from training.report.scored import Scored

STRATEGIES = {
    "deferral": "Deferral",
    "current_rule": "Your current rule",
    "confidence_threshold": "Tuned confidence threshold",
    "model_alone": "Model alone",
    "expert_alone": "Expert alone",
    "random": "Random deferral",
    "oracle": "Oracle (knows the truth)",
}
_CURVE_POINTS = 21


@dataclass(frozen=True)
class Result:
    system_cost: Estimate
    accuracy: Estimate
    deferral_rate: float
    saving: Estimate | None  # This strategy's cost less Deferral's.


@dataclass(frozen=True)
class Comparison:
    c0: float
    tuned_threshold: float | None  # 0 defers nothing, and 2 everything.
    results: dict[str, Result]
    savings_over_model: dict[str, Estimate]  # Of each strategy that a user could run.


@dataclass(frozen=True)
class AtRate:
    deferral_rate: float
    accuracy: dict[str, Estimate]
    lead: dict[str, Estimate]  # Deferral's accuracy less each strategy's.


def compare(validation: Scored, test: Scored, c0: float, current_threshold: float | None) -> Comparison:
    ours = defers(test.gain, c0)
    deferred: dict[str, NDArray[np.bool_] | NDArray[np.float64]] = {"deferral": ours}
    if current_threshold is not None:
        deferred["current_rule"] = test.largest_softmax < current_threshold
    threshold = None
    if len(validation):
        threshold = tuned_threshold(validation.largest_softmax, validation.model_right, validation.expert_right, c0)
        deferred["confidence_threshold"] = test.largest_softmax < threshold
    deferred |= {
        "model_alone": np.zeros(len(test)),
        "expert_alone": np.ones(len(test)),
        "random": np.full(len(test), ours.mean()),
        "oracle": oracle_gain(test.model_right, test.expert_right) > c0,
    }
    asking, answering = (realized_costs(each, test.model_right, test.expert_right, c0) for each in (True, False))
    costs = {name: rows * asking + (1.0 - rows) * answering for name, rows in deferred.items()}
    results = {
        name: Result(
            mean(costs[name]),
            mean(test.right(rows)),
            100 * float(rows.mean()),
            None if name == "deferral" else difference(costs[name], costs["deferral"]),
        )
        for name, rows in deferred.items()
    }
    usable = [name for name in costs if name not in ("model_alone", "random", "oracle")]
    over_model = {name: difference(answering, costs[name]) for name in usable}
    return Comparison(c0, None if threshold is None else float(np.clip(threshold, 0, 2)), results, over_model)


def cost_curve(validation: Scored, test: Scored, c0: float, current_threshold: float | None) -> list[Comparison]:
    """The threshold is tuned afresh at each c0."""
    prices = np.union1d(np.linspace(0, max(0.5, 1.25 * c0), _CURVE_POINTS).round(6), [c0])
    return [compare(validation, test, price, current_threshold) for price in prices.tolist()]


def accuracy_curve(test: Scored) -> list[AtRate]:
    """Each strategy defers the same share, in its own order. Only the oracle's order looks at the truth."""
    priorities: dict[str, NDArray[np.floating]] = {
        "deferral": test.gain,
        "confidence_threshold": -test.largest_softmax,
        "random": np.zeros(len(test)),
        "oracle": oracle_gain(test.model_right, test.expert_right),
    }
    points = []
    for rate in np.linspace(0, 1, _CURVE_POINTS).tolist():
        right = {name: test.right(top_share(priority, rate)) for name, priority in priorities.items()}
        right |= {"model_alone": test.model_right.astype(np.float64), "expert_alone": test.expert_right}
        accuracy = {name: mean(rows) for name, rows in right.items()}
        lead = {name: difference(right["deferral"], rows) for name, rows in right.items() if name != "deferral"}
        points.append(AtRate(round(100 * rate, 6), accuracy, lead))
    return points
