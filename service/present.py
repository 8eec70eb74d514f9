"""How things stand at this moment: the threshold, the budget, the queue and drift."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from model_store.bundle import Bundle
from model_store.manifest import HeldOut
from service.budget import Allowance, period_of
from service.clock import SECOND, to_text
from service.ledger import Transaction, cases, decisions, policies, totals
from service.policy import Cap, Period

_RECENT_ROWS = 1000
_FEWEST_FOR_DRIFT = 100
# On enough rows any difference is significant, so it must also be large enough to matter.
_SMALLEST_DRIFT = 0.1
_KOLMOGOROV_99 = 1.63


class Budget(BaseModel):
    count: int
    per: Period
    used: int = Field(description="In this period, open consultations included.")
    allowed_so_far: int
    resets_at: str | None


class QueueState(BaseModel):
    open: int = Field(description="Cases, audits included.")
    taken: int
    oldest_seconds: float


class Drift(BaseModel):
    distance: float = Field(description="Kolmogorov–Smirnov, between recent gains and the bundle's held-out ones.")
    limit: float
    drifted: bool


class Present(BaseModel):
    threshold: float = Field(description="The median of the last few under this policy: c0, unless a limit binds.")
    recent_requests: int
    recent_deferral_rate: float | None
    budget: Budget | None
    queue: QueueState
    drift: Drift | None


def present(transaction: Transaction, bundle: Bundle) -> Present:
    current, recent = policies.current(transaction), decisions.recent(transaction, _RECENT_ROWS)
    c0, cap = current.policy.c0, current.policy.max_consultations
    thresholds = [each.threshold for each in recent if (each.policy_version, each.c0) == (current.version, c0)]
    oldest = cases.oldest_opened_at(transaction) or transaction.now
    return Present(
        threshold=statistics.median(thresholds[-21:]) if thresholds else c0,
        recent_requests=len(recent),
        recent_deferral_rate=statistics.fmean(each.decision == "defer" for each in recent) if recent else None,
        budget=cap and _budget(transaction, cap),
        queue=QueueState(
            open=totals.overall(transaction).open_cases,
            taken=cases.count_taken(transaction),
            oldest_seconds=(transaction.now - oldest) / SECOND,
        ),
        drift=drift([each.gain for each in recent if each.model_version == bundle.version], bundle.manifest.held_out),
    )


def allowance(transaction: Transaction, cap: Cap) -> Allowance:
    used = totals.reserved(transaction, totals.Window(*period_of(transaction.now, cap.per)))
    return Allowance.at(transaction.now, cap, used)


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


def _budget(transaction: Transaction, cap: Cap) -> Budget:
    now = allowance(transaction, cap)
    resets_at = to_text(period_of(transaction.now, cap.per)[1])
    return Budget(count=cap.count, per=cap.per, used=now.used, allowed_so_far=int(now.allowed), resets_at=resets_at)
