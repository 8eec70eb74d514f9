"""Shares estimated from the decisions whose outcome is known, with 95% intervals."""

import math
from collections.abc import Sequence

from pydantic import BaseModel, Field

from service.evidence import Evidence

_Z = 1.959964


class Estimate(BaseModel):
    """With its 95% interval."""

    value: float
    low: float
    high: float
    rows: int = Field(description="The decisions that it rests on.")


def share(evidence: Evidence) -> Estimate | None:
    """Wilson's interval, on the number of equally weighted rows that would tell as much."""
    if evidence.observed == 0:
        return None
    value = min(1, max(0, evidence.hits / evidence.weight))
    # Kish's number, or fewer when the heavy rows are the ones in doubt, as when audits thin out on hard traffic.
    misses_squared = evidence.weight_squared - evidence.hits_squared
    in_doubt = evidence.hits_squared * (1 - value) ** 2 + misses_squared * value**2
    rows = evidence.weight**2 / max(evidence.weight_squared, in_doubt / max(value * (1 - value), 1e-6))
    centre = (rows * value + _Z**2 / 2) / (rows + _Z**2)
    reach = _Z * math.sqrt(rows * value * (1 - value) + _Z**2 / 4) / (rows + _Z**2)
    return Estimate(value=value, low=max(0, centre - reach), high=min(1, centre + reach), rows=evidence.observed)


def stratified(strata: Sequence[tuple[int, Evidence]]) -> Estimate | None:
    """One share over groups of known size. None while any group is unobserved: the others say nothing of it."""
    total = sum(size for size, _ in strata)
    parts = [(size / total, part) for size, evidence in strata if size and (part := share(evidence))]
    if not total or len(parts) < sum(size > 0 for size, _ in strata):
        return None
    value = sum(weight * part.value for weight, part in parts)
    # The groups' sizes are a matter of chance too.
    between = _Z**2 * sum(weight * (part.value - value) ** 2 for weight, part in parts) / total
    # Each side is combined on its own (Zou and Donner), since near 1 the interval is far from symmetric.
    below = math.sqrt(between + sum((weight * (part.value - part.low)) ** 2 for weight, part in parts))
    above = math.sqrt(between + sum((weight * (part.high - part.value)) ** 2 for weight, part in parts))
    rows = sum(part.rows for _, part in parts)
    return Estimate(value=value, low=max(0, value - below), high=min(1, value + above), rows=rows)
