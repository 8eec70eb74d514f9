"""Whether recent inputs still look like those that the served model is known to work on, going by their gains."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from model_store.bundle import Bundle
from service.ledger import Transaction, search
from service.policy.preview import Recent

Reference = Literal["held_out", "first_requests"]

_FEWEST_ROWS = 100
_FIRST_ROWS = 1000
# On enough rows any difference is significant, so it must also be large enough to matter.
_SMALLEST_DRIFT = 0.1
# At 99% and 99.9%. A service that learns has a new version, and so another chance of a false alarm, many times a day.
_KOLMOGOROV: dict[Reference, float] = {"held_out": 1.63, "first_requests": 1.95}


class Drift(BaseModel):
    distance: float = Field(description="Kolmogorov–Smirnov, between recent gains and those of the reference.")
    limit: float
    drifted: bool
    reference: Reference = Field(description="The bundle's test rows or, if none stand for traffic, its own traffic.")


def drift(transaction: Transaction, bundle: Bundle, recent: Sequence[Recent]) -> Drift | None:
    """Returns the drift of this version's `recent` decisions, or None while it has too few."""
    gains = {each.id: each.graphs_gain for each in recent if each.model_version == bundle.version}
    if bundle.manifest.is_blank or len(gains) < _FEWEST_ROWS:
        return None
    if (held_out := bundle.manifest.held_out) and held_out.gain_percentiles:
        return compared(list(gains.values()), held_out.gain_percentiles, held_out.rows, "held_out")
    both = search.first_gains(transaction, bundle.version, _FIRST_ROWS) | gains
    in_order, half = [both[each] for each in sorted(both)], len(both) // 2
    return compared(in_order[half:], in_order[:half], half, "first_requests") if half >= _FEWEST_ROWS else None


def compared(gains: Sequence[float], usual: Sequence[float], rows: int, reference: Reference) -> Drift:
    """Compares gains with the `usual` ones, which are those of this many `rows`, or their percentiles."""
    # Rounded, so that a gain that many rows share is still one value after another batch size has nudged it.
    samples = [np.sort(each).round(4) for each in (gains, usual)]
    points = np.union1d(*samples)
    below = [np.searchsorted(sample, points, "right") / len(sample) for sample in samples]
    distance = float(np.abs(below[0] - below[1]).max())
    limit = max(_SMALLEST_DRIFT, _KOLMOGOROV[reference] * math.sqrt(1 / len(gains) + 1 / rows))
    return Drift(distance=distance, limit=limit, drifted=distance > limit, reference=reference)
