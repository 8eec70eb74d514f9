"""The bundle beside the other ways to share the work, on rows where the expert's answer is known."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from training.evaluation.bootstrap import BootstrapEstimate, difference, mean
from training.evaluation.routing import Allocation, RoutedRows
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import Current, SimpleRule
from training.evaluation.strategies import cheapest_first, deferred_by, strategies

STRATEGIES = {
    "deferral": "Deferral",
    "current_rule": "Your current rule",
    "simple_rule": "Best simple rule",
    "confidence_threshold": "Tuned confidence threshold",
    "model_alone": "Model alone",
    "expert_alone": "Expert alone",
    "random": "Random deferral",
    "oracle": "Oracle (knows the truth)",
}
_CURVE_POINTS = 21


@dataclass(frozen=True)
class StrategyResult:
    system_cost: BootstrapEstimate
    accuracy: BootstrapEstimate
    deferral_rate: float
    saving: BootstrapEstimate | None  # This strategy's cost less Deferral's.
    # With two classes, of the one that `watched_class` picks. None where there is nothing to divide by.
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class StrategyComparison:
    """Every strategy's result at one c0."""

    c0: float
    tuned_threshold: float | None  # 0 defers nothing, and 2 everything.
    results: dict[str, StrategyResult]
    savings_over_model: dict[str, BootstrapEstimate]  # Of each strategy that a user could run.
    tuned: dict[str, SimpleRule]
    best_expert: str
    # The percentages of rows on which the cost of Deferral is estimated, and on which the channels alone estimate it.
    estimated: float
    unchecked: float
    rival: str  # The cheapest on these rows. The luck of that pick can only count against Deferral.

    @property
    def ranked(self) -> dict[str, StrategyResult]:
        """The results as a table lists them: Deferral, its rivals from the cheapest, and then the yardsticks."""
        return {name: self.results[name] for name in ("deferral", *_rivals(self.results), *self.results)}


@dataclass(frozen=True)
class AtRate:
    """Each strategy's accuracy when all defer the same share of the rows."""

    deferral_rate: float
    accuracy: dict[str, BootstrapEstimate]
    lead: dict[str, BootstrapEstimate]  # Deferral's accuracy less each strategy's.


def compare(validation: Scored, test: Scored, c0: float, current: Current | None) -> StrategyComparison:
    allocations, tuned, best_expert = strategies(validation, test, c0, current)
    ours = allocations["deferral"]
    watched, mistake = watched_class(test), test.rule.dearest_mistake
    results = {
        name: StrategyResult(
            mean(each.costs),
            mean(each.right),
            100 * float(each.deferred.mean()),
            None if each is ours else difference(each.costs, ours.costs, mistake),
            *((None, None) if watched is None else recall_and_precision(test, each, watched)),
        )
        for name, each in allocations.items()
    }
    usable = [name for name in allocations if name not in ("model_alone", "random", "oracle")]
    over_model = {
        name: difference(allocations["model_alone"].costs, allocations[name].costs, mistake) for name in usable
    }
    threshold = float(np.clip(tuned["confidence_threshold"].high, 0, 2)) if tuned else None
    return StrategyComparison(
        c0,
        threshold,
        results,
        over_model,
        tuned,
        best_expert,
        100 * ours.estimated,
        100 * ours.unchecked,
        _rivals(results)[0],
    )


def _rivals(results: dict[str, StrategyResult]) -> list[str]:
    return cheapest_first({name: each.system_cost.value for name, each in results.items()})


def with_rates_of(traffic: Scored, comparison: StrategyComparison, current: Current | None) -> StrategyComparison:
    """Returns the comparison with each deferral rate as a share of all the `traffic`, not only of its answered rows."""
    deferred = deferred_by(comparison.tuned, traffic, comparison.c0, current)
    rates = {name: 100 * float(rows.mean()) for name, rows in deferred.items()}
    rates["random"] = rates["deferral"]
    # The oracle is known only where there is an answer, so its rate stays.
    results = {
        name: replace(each, deferral_rate=rates.get(name, each.deferral_rate))
        for name, each in comparison.results.items()
    }
    return replace(comparison, results=results)


def watched_class(routed: RoutedRows) -> int | None:
    """Returns the one of two classes that costs more to miss, or else the rarer. None with more classes."""
    if routed.classes != 2:
        return None
    costs = routed.rule.costs
    if costs is not None and costs[0, 1] != costs[1, 0]:
        return int(costs[1, 0] > costs[0, 1])
    return int(routed.truth.mean() <= 0.5)


def recall_and_precision(routed: RoutedRows, allocation: Allocation, label: int) -> tuple[float | None, float | None]:
    found = allocation.right[routed.truth == label]
    recall, precision = (
        float(np.clip(100 * found.sum() / rows, 0, 100)) if rows > 0 else None
        for rows in (len(found), allocation.labelled[label])
    )
    return recall, precision


def cost_curve(validation: Scored, test: Scored, c0: float, current: Current | None) -> list[StrategyComparison]:
    """Returns the comparison at a range of c0s, with the simple rules tuned afresh at each."""
    prices = np.union1d(np.linspace(0, max(0.5, 1.25 * c0), _CURVE_POINTS).round(6), [c0])
    return [compare(validation, test, price, current) for price in prices.tolist()]


def accuracy_curve(test: Scored) -> list[AtRate]:
    """Returns the accuracies as each strategy defers more, in its own order. Only the oracle's looks at the truth."""
    priorities: dict[str, NDArray[np.floating]] = {
        "deferral": test.gain,
        "confidence_threshold": -test.largest_softmax,
        "random": np.zeros(len(test)),
        "oracle": test.right_if_deferred - test.model_right,
    }
    points = []
    for rate in np.linspace(0, 1, _CURVE_POINTS).tolist():
        right = {name: test.right(top_share(priority, rate)) for name, priority in priorities.items()}
        right |= {"model_alone": test.model_right.astype(np.float64), "expert_alone": test.expert_right}
        accuracy = {name: mean(rows) for name, rows in right.items()}
        lead = {name: difference(right["deferral"], rows) for name, rows in right.items() if name != "deferral"}
        points.append(AtRate(round(100 * rate, 6), accuracy, lead))
    return points


def top_share(priority: NDArray[np.floating], rate: float) -> NDArray[np.float64]:
    """Returns each row's chance of being deferred when exactly `rate` of them are, highest priority first.

    Rows that tie share the places left, so a constant priority is random deferral.
    """
    _, level_of, sizes = np.unique(-priority, return_inverse=True, return_counts=True)
    places_left = rate * len(priority) - (sizes.cumsum() - sizes)
    shares: NDArray[np.float64] = (places_left / sizes).clip(0, 1)[level_of]
    return shares
