"""A bundle and what it is measured against: simple rules, either side alone, chance, and the oracle."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.rule import NOBODY
from training.evaluation.routing import Allocation
from training.evaluation.scoring import Outcomes
from training.evaluation.simple_rules import (
    Current,
    SimpleRule,
    allocate_current,
    best_expert,
    reviewed,
    strongest,
    tuned_threshold,
)


class Strategies(NamedTuple):
    allocations: dict[str, Allocation]
    tuned: dict[str, SimpleRule]  # Of those that were.
    best_expert: str  # Who "expert_alone" is.


def strategies(tuning: Outcomes | None, test: Outcomes, c0: float, current: Current | None = None) -> Strategies:
    """Returns each strategy's allocation of the test rows, after tuning on answered rows.

    With no channels to draw from, a cost is NaN where it needs an answer that wasn't given.
    """
    routed, tuning = test.routed, tuning and tuning.where_asked()
    allocations, tuned = {"deferral": routed.by_rule(c0)}, {}
    if current is not None:
        allocations["current_rule"] = allocate_current(tuning, test, c0, current)
    if tuning and not test.rule.one_expert_equal_costs:
        tuned["simple_rule"] = strongest(tuning, c0)
    if tuning:
        tuned["confidence_threshold"] = tuned_threshold(tuning, c0)[0]
    best = best_expert(tuning, test, c0)
    model, expert = (routed.unaided(np.full(len(test), who), c0) for who in (NOBODY, best))
    for name, rule in tuned.items():
        allocations[name] = rule.allocate(test, c0)
        # Anyone would drop a rule that loses to asking nobody, so beating it would be no saving.
        if allocations[name].costs.sum() > model.costs.sum():
            tuned[name], allocations[name] = rule.reviewing_nothing(), model
    allocations |= {"model_alone": model, "expert_alone": expert}
    allocations["random"] = model.mixed(expert, float(allocations["deferral"].deferred.mean()))
    available = routed.rule.available
    # An oracle needs every answer, and is no limit to a rule that may overrule the model and the expert at once.
    if (routed.complete or routed.draws is None) and not test.rule.pricing.combine:
        saved = np.where(available, model.costs[:, None] - routed.expert_mistakes - routed.rule.c0s_at(c0), -np.inf)
        allocations["oracle"] = routed.sending(np.where(saved.max(axis=1) > 0, saved.argmax(axis=1), NOBODY), c0)
    return Strategies(allocations, tuned, routed.rule.experts[best])


def deferred_by(
    tuned: Mapping[str, SimpleRule], rows: Outcomes, c0: float, current: Current | None
) -> dict[str, NDArray[np.bool_]]:
    """Returns the rows that each strategy defers, which needs neither their truth nor their answers."""
    nobody = np.full(len(rows), False)
    deferred = {"deferral": rows.routed.first_asked(c0) != NOBODY, "model_alone": nobody, "expert_alone": ~nobody}
    deferred |= {} if current is None else {"current_rule": reviewed(rows, current)}
    return deferred | {name: rule.reviews(rows) for name, rule in tuned.items()}


def oracle_gain(rows: Outcomes) -> NDArray[np.float64]:
    """Returns the gain of one who knows the truth: 1, 0 or −1. No rule can cost less than deferring by it."""
    return rows.costs(False, 0) - rows.costs(True, 0)


def top_share(priority: NDArray[np.floating], rate: float) -> NDArray[np.float64]:
    """Returns each row's chance of being deferred when exactly `rate` of them are, highest priority first.

    Rows that tie share the places left, so a constant priority is random deferral.
    """
    _, level_of, sizes = np.unique(-priority, return_inverse=True, return_counts=True)
    places_left = rate * len(priority) - (sizes.cumsum() - sizes)
    shares: NDArray[np.float64] = (places_left / sizes).clip(0, 1)[level_of]
    return shares
