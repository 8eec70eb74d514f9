"""The test of whether live gains have moved away from the ones that the bundle was tested on."""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from model_store.manifest import HeldOut

_FEWEST_FOR_DRIFT = 100
# On enough rows any difference is significant, so it must also be large enough to matter.
_SMALLEST_DRIFT = 0.1
_KOLMOGOROV_99 = 1.63


class Drift(BaseModel):
    distance: float = Field(description="Kolmogorov–Smirnov, between recent gains and the bundle's held-out ones.")
    limit: float
    drifted: bool


def drift(gains: Sequence[float], held_out: HeldOut | None) -> Drift | None:
    if held_out is None or len(gains) < _FEWEST_FOR_DRIFT:
        return None
    # Rounded, so that a gain that many rows share is still one value after another batch size has nudged it.
    live, reference = np.sort(gains).round(4), np.round(held_out.gain_percentiles, 4)
    points = np.union1d(live, reference)
    below = [np.searchsorted(sample, points, "right") / len(sample) for sample in (live, reference)]
    distance = float(np.abs(below[0] - below[1]).max())
    limit = max(_SMALLEST_DRIFT, _KOLMOGOROV_99 * math.sqrt(1 / len(live) + 1 / held_out.rows))
    return Drift(distance=distance, limit=limit, drifted=distance > limit)
