"""Shares and costs estimated from weighted counts, with 95% intervals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel, Field

Finding = str  # As `findings` names it.

_Z = 1.959964


class Weight(NamedTuple):
    """How many decisions one stands for, and what it adds to the sum of squares that gives a variance."""

    size: float = 1
    squared: float = 1


@dataclass(slots=True)
class WeightedCounts:
    """The sums from which a weighted share and its interval follow."""

    observed: int = 0
    weight: float = 0.0
    weight_squared: float = 0.0
    hits: float = 0.0
    hits_squared: float = 0.0

    def count(self, hit: float, weight: Weight, sign: int = 1) -> None:
        self.observed += sign
        self.weight += sign * weight.size
        self.weight_squared += sign * weight.squared
        self.hits += sign * weight.size * hit
        self.hits_squared += sign * weight.squared * hit


Evidence = Mapping[Finding, WeightedCounts]  # It gives empty counts for a finding that no decision has.


class Estimate(BaseModel):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float
    rows: int = Field(description="The observations that it rests on. A goal's audit is one of a deferral too.")


def share(counts: WeightedCounts, correction: float = 0) -> Estimate | None:
    """Returns the share with a score interval, which for rows that weigh the same is Wilson's.

    The interval is for traffic like these rows. For N given decisions, pass a `correction` of −1 ÷ N if the rows are
    among them, and 1 ÷ N if they aren't.
    """
    if counts.observed == 0:
        return None
    value = min(1, max(0, counts.hits / counts.weight))
    rarer, misses_squared = min(value, 1 - value), counts.weight_squared - counts.hits_squared
    in_doubt = counts.hits_squared * (1 - value) ** 2 + misses_squared * value**2
    # Each is one over a number of equally weighted rows: by the outcomes that were seen, and by Kish's formula.
    seen = _per_row(in_doubt / max(rarer * (1 - rarer), 1e-9), counts.weight, correction)
    kish = _per_row(counts.weight_squared, counts.weight, correction)
    variance = rarer * (1 - rarer) * seen
    # The rarer outcome may lurk among the heavy rows, of which few are drawn, however light those that showed it.
    more, fewer = _reach(rarer, variance, max(seen, kish), 1), _reach(rarer, variance, seen, -1)
    below, above = (fewer, more) if value < 0.5 else (more, fewer)
    return Estimate(value=value, low=max(0, value - below), high=min(1, value + above), rows=counts.observed)


def _per_row(squares: float, weight: float, correction: float) -> float:
    return max(0, round(squares / weight**2 + correction, 15))  # Rounded, so that a full count has no doubt at all.


def _reach(value: float, variance: float, per_row: float, direction: int) -> float:
    """Returns how far off a share can be, if its variance changes as that of 1 ÷ `per_row` equal rows would."""
    bend, slope = 1 + _Z**2 * per_row, direction * _Z**2 * per_row * (0.5 - value)
    return (slope + math.sqrt(slope**2 + bend * _Z**2 * variance)) / bend


def plain_share(hits: int, rows: int) -> Estimate | None:
    """Returns the share among rows that all weigh the same."""
    return share(WeightedCounts(rows, rows, rows, hits, hits))


def mean_cost(evidence: Evidence, finding: Finding, dearest: float, correction: float = 0) -> Estimate | None:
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
    found = share(WeightedCounts(right.observed, right.weight, right.weight_squared, hits, hits_squared), correction)
    return found and linear([(scale, found)])


def mean_lead(evidence: Evidence, finding: Finding, dearest: float, correction: float = 0) -> Estimate | None:
    """Estimates by how much one label costs less than another, from the decisions that have both."""
    better, worse = (
        mean_cost(evidence, f"{finding}_{part}", dearest, correction) for part in ("no_better", "no_worse")
    )
    if better is None or worse is None:
        return None
    # No decision is both, so chance moves the two apart, which adds to the doubt about their difference.
    counts = evidence[f"{finding}_no_better"]
    per_row = _per_row(counts.weight_squared, counts.weight, correction)
    return linear([(1, better), (-1, worse)], variance=2 * better.value * worse.value * per_row, rows=better.rows)


def mean_amount(evidence: Evidence, finding: Finding, correction: float = 0) -> Estimate | None:
    """Estimates the mean of an amount. It counts as exact unless the amount's square is a finding too."""
    amounts = evidence[finding]
    if amounts.observed == 0:
        return None
    mean = amounts.hits / amounts.weight
    spread = evidence[f"{finding}_squared"].hits / amounts.weight - mean**2
    per_row = _per_row(amounts.weight_squared, amounts.weight, correction)
    # Rounding gives even a fixed amount some spread.
    return linear([], mean, variance=spread * per_row if spread > 1e-9 * mean**2 else 0, rows=amounts.observed)


def linear(
    terms: Sequence[tuple[float, Estimate]], constant: float = 0, *, variance: float = 0, rows: int | None = None
) -> Estimate:
    """Returns a constant plus a weighted sum of independent estimates, with any further `variance`."""
    value = constant + sum(weight * part.value for weight, part in terms)
    # Each side is combined on its own (Zou and Donner), since near 1 an interval is far from symmetric.
    ends = [sorted(weight * (end - part.value) for end in (part.low, part.high)) for weight, part in terms]
    below, above = (math.sqrt(_Z**2 * variance + sum(each[side] ** 2 for each in ends)) for side in (0, 1))
    rows = sum(part.rows for _, part in terms) if rows is None else rows
    return Estimate(value=value, low=value - below, high=value + above, rows=rows)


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
    found = linear(parts, variance=sum(weight * (part.value - value) ** 2 for weight, part in parts) / total)
    return Estimate(value=value, low=max(0, found.low), high=min(most, found.high), rows=found.rows)
