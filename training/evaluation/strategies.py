"""A bundle and what it is measured against: simple rules, either side alone, chance, and the oracle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.rule import NOBODY
from training.evaluation.routing import Allocation
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import (
    Current,
    SimpleRule,
    allocate_current,
    best_expert,
    reviewed,
    strongest,
    tuned_threshold,
)

# What a user could run in place of a bundle, as a sentence names it. The simplest come first.
RIVALS = {
    "model_alone": "the model alone",
    "expert_alone": "the expert alone",
    "current_rule": "your rule",
    "confidence_threshold": "a tuned confidence threshold",
    "simple_rule": "the best simple rule",
}


class Strategies(NamedTuple):
    allocations: dict[str, Allocation]
    tuned: dict[str, SimpleRule]  # Of those that were.
    best_expert: str  # Who "expert_alone" is.


def strategies(tuning: Scored | None, test: Scored, c0: float, current: Current | None = None) -> Strategies:
    """Returns each strategy's allocation of the test rows, after tuning on answered rows.

    With no channels to draw from, a cost is NaN where it needs an answer that wasn't given.
    """
    tuning = tuning and tuning.where_asked()
    allocations, tuned = {"deferral": test.by_rule(c0)}, {}
    if current is not None:
        allocations["current_rule"] = allocate_current(tuning, test, c0, current)
    if tuning and not test.rule.one_expert_equal_costs:
        tuned["simple_rule"] = strongest(tuning, c0)
    if tuning:
        tuned["confidence_threshold"] = tuned_threshold(tuning, c0)[0]
    best = best_expert(tuning, test, c0)
    model, expert = test.model_alone, test.unaided(np.full(len(test), best), c0)
    for name, rule in tuned.items():
        allocations[name] = rule.allocate(test, c0)
        # Anyone would drop a rule that loses to asking nobody, so beating it would be no saving.
        if allocations[name].costs.sum() > model.costs.sum():
            tuned[name], allocations[name] = rule.reviewing_nothing(), model
    allocations |= {"model_alone": model, "expert_alone": expert}
    allocations["random"] = model.mixed(expert, float(allocations["deferral"].deferred.mean()))
    available = test.rule.available
    # An oracle needs every answer, and is no limit to a rule that may overrule the model and the expert at once.
    if (test.complete or test.draws is None) and not test.rule.pricing.combine:
        saved = np.where(available, model.costs[:, None] - test.expert_mistakes - test.rule.c0s_at(c0), -np.inf)
        allocations["oracle"] = test.sending(np.where(saved.max(axis=1) > 0, saved.argmax(axis=1), NOBODY), c0)
    return Strategies(allocations, tuned, test.rule.experts[best])


def cheapest_first(costs: Mapping[str, float]) -> list[str]:
    """Returns the rivals among these strategies, by their costs per 100 rows. Of equals, the simpler comes first."""
    return sorted((name for name in RIVALS if name in costs), key=lambda name: round(costs[name], 4))


def deferred_by(
    tuned: Mapping[str, SimpleRule], rows: Scored, c0: float, current: Current | None
) -> dict[str, NDArray[np.bool_]]:
    """Returns the rows that each strategy defers, which needs neither their truth nor their answers."""
    nobody = np.full(len(rows), False)
    deferred = {"deferral": rows.deferred(c0), "model_alone": nobody, "expert_alone": ~nobody}
    deferred |= {} if current is None else {"current_rule": reviewed(rows, current)}
    return deferred | {name: rule.reviews(rows) for name, rule in tuned.items()}
