"""What decisions show of who was right, and the shares estimated from that, with 95% intervals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, Field

from model_store.spelling import same
from service.accounting.decision import Decision

# Truth from one stratum says nothing of another: "answered" is the model's easy inputs, and "held" the hard ones that
# a limit left to it. A finding's name is its stratum and what was found, as the ledger stores it.
Stratum = Literal["answered", "held"]
Finding = str

_Z = 1.959964


@dataclass(slots=True)
class WeightedCounts:
    """The sums from which a weighted share and its interval follow."""

    observed: int = 0
    weight: float = 0.0
    weight_squared: float = 0.0
    hits: float = 0.0
    hits_squared: float = 0.0

    def count(self, hit: float, weight: float, sign: int = 1) -> None:
        self.observed += sign
        self.weight += sign * weight
        self.weight_squared += sign * weight**2
        self.hits += sign * weight * hit
        self.hits_squared += sign * weight**2 * hit


def findings(decision: Decision) -> Iterator[tuple[Finding, float, float]]:
    """Yields what a decision shows, each with whether it holds and how many decisions this one stands for."""
    model, expert, truth = decision.model_label, decision.expert_label, decision.truth
    pairs = {"model_right": (model, truth), "expert_right": (expert, truth), "agreed": (model, expert)}
    if decision.decision == "defer":
        group = "deferred"
        yield from _excess("deferred_model_right", decision.cost_model_mistake, same(model, truth), 1)
        if decision.is_guess:  # It says nothing of a model that has learnt, and counts only where a caller got it.
            yield "guessed", True, 1
            pairs = {"guess_right": (model, truth), "expert_right": (expert, truth)}
        if decision.fell_back and decision.reason != "unanswerable":
            yield "unreached_guess" if decision.is_guess else "unreached", True, 1
        else:
            pairs["final_right"] = (decision.final_label, truth)
            yield from _excess("deferred_final_right", decision.cost_mistake, same(decision.final_label, truth), 1)
    else:
        stratum: Stratum = "held" if decision.held_back else "answered"
        group = f"{stratum}_audit"
        if decision.held_back:
            yield stratum, True, 1
        if truth is not None:
            yield f"{stratum}_model_right", same(model, truth), 1
            yield from _excess(f"{stratum}_model_right", decision.cost_mistake, same(model, truth), 1)
        if decision.audit is None:
            return
        yield group, True, 1
        weight = 1 / decision.sampling_probability
        yield from _excess(f"{group}_model_right", decision.cost_mistake, same(model, truth), weight)
    for found, (one, other) in pairs.items():
        if one is not None and other is not None:
            yield f"{group}_{found}", same(one, other), 1 / decision.sampling_probability


def _excess(finding: Finding, cost: float | None, right: bool, weight: float) -> Iterator[tuple[Finding, float, float]]:
    """Yields how far a mistake's cost, and its square, are from 1. Under equal costs there is nothing to store."""
    if cost is not None and not right:
        yield f"{finding}_excess", cost - 1, weight
        yield f"{finding}_excess_squared", cost**2 - 1, weight


class Estimate(BaseModel):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float
    rows: int = Field(description="The decisions that it rests on.")


def share(counts: WeightedCounts) -> Estimate | None:
    """Returns the share with Wilson's interval, on the number of equally weighted rows that would tell as much."""
    if counts.observed == 0:
        return None
    value = min(1, max(0, counts.hits / counts.weight))
    # Kish's number, or fewer when the heavy rows are the ones in doubt, as when audits thin out on hard traffic.
    misses_squared = counts.weight_squared - counts.hits_squared
    in_doubt = counts.hits_squared * (1 - value) ** 2 + misses_squared * value**2
    rows = counts.weight**2 / max(counts.weight_squared, in_doubt / max(value * (1 - value), 1e-6))
    centre = (rows * value + _Z**2 / 2) / (rows + _Z**2)
    reach = _Z * math.sqrt(rows * value * (1 - value) + _Z**2 / 4) / (rows + _Z**2)
    return Estimate(value=value, low=max(0, centre - reach), high=min(1, centre + reach), rows=counts.observed)


def plain_share(hits: int, rows: int) -> Estimate | None:
    """Returns the share among rows that all weigh the same."""
    return share(WeightedCounts(rows, rows, rows, hits, hits))


def mean_cost(evidence: Mapping[Finding, WeightedCounts], finding: Finding, dearest: float) -> Estimate | None:
    """Estimates the cost of mistakes for each decision. `finding` counts the labels that were right.

    Mistakes that all cost E[cost²] ÷ E[cost] would have the same mean and variance, so it is a share of that.
    Where none has been seen, the next might cost `dearest`.
    """
    right = evidence[finding]
    wrong = max(0, right.weight - right.hits)
    total, squares = (wrong + evidence[f"{finding}_{name}"].hits for name in ("excess", "excess_squared"))
    scale = squares / total if total > 1e-9 and squares > 0 else dearest
    hits = total / scale
    hits_squared = (right.weight_squared - right.hits_squared) * (hits / wrong if wrong > 1e-9 else 0)
    found = share(WeightedCounts(right.observed, right.weight, right.weight_squared, hits, hits_squared))
    return found and Estimate(
        value=scale * found.value, low=scale * found.low, high=scale * found.high, rows=found.rows
    )


def stratified(strata: Sequence[tuple[int, WeightedCounts]]) -> Estimate | None:
    """Estimates one share over groups of known size."""
    return combined([(size, share(counts)) for size, counts in strata], most=1)


def combined(strata: Sequence[tuple[int, Estimate | None]], most: float) -> Estimate | None:
    """Weights the groups' estimates by size. Returns None while any is unobserved: the others say nothing of it."""
    total = sum(size for size, _ in strata)
    parts = [(size / total, part) for size, part in strata if size and part]
    if not total or len(parts) < sum(size > 0 for size, _ in strata):
        return None
    if len(parts) == 1:
        return parts[0][1]
    value = sum(weight * part.value for weight, part in parts)
    # The groups' sizes are a matter of chance too.
    between = _Z**2 * sum(weight * (part.value - value) ** 2 for weight, part in parts) / total
    # Each side is combined on its own (Zou and Donner), since near 1 the interval is far from symmetric.
    below = math.sqrt(between + sum((weight * (part.value - part.low)) ** 2 for weight, part in parts))
    above = math.sqrt(between + sum((weight * (part.high - part.value)) ** 2 for weight, part in parts))
    rows = sum(part.rows for _, part in parts)
    return Estimate(value=value, low=max(0, value - below), high=min(most, value + above), rows=rows)
