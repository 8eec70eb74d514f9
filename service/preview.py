"""What a policy would have done to recent traffic, by running the same governor over it."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from model_store.rule import defers, expected_cost
from service.budget import Allowance, audit_chance, period_of
from service.clock import MINUTE
from service.governor import Governor
from service.ledger import Transaction, totals
from service.ledger.decisions import Recent
from service.policy import Policy

PREVIEW_ROWS = 5000


class Effect(BaseModel):
    deferral_rate: float
    consultations: float = Field(description="Deferrals, and the audits to be expected.")
    spend: float = Field(description="In money, at that policy's price.")
    expected_error: float = Field(description="The share of final labels that would be wrong.")
    system_cost: float = Field(description="Expected, per 100 requests, at that policy's c0.")


class CurvePoint(BaseModel):
    c0: float
    deferral_rate: float
    expected_error: float


def effect(transaction: Transaction, policy: Policy, traffic: Sequence[Recent], *, can_audit: bool) -> Effect:
    """`traffic` is oldest first. A cap counts what was really spent earlier in the period in which it starts."""
    cap, governor = policy.max_consultations, Governor(each.gain for each in traffic[:200])
    deferrals, audits, errors = 0, 0.0, 0.0
    first, period_end, used = traffic[0].created_at, 0, 0.0
    if cap:
        period_start, period_end = period_of(first, cap.per)
        used = totals.reserved(transaction, totals.Window(period_start, first - first % MINUTE))
    for each in traffic:
        if cap and each.created_at >= period_end:
            period_end, used = period_of(each.created_at, cap.per)[1], 0
        allowance = Allowance.at(each.created_at, cap, int(used)) if cap else None
        deferred = governor.rule(each.gain, policy.c0, policy.max_deferral_rate, allowance).deferred
        audit = audit_chance(policy.audit_rate, allowance) if can_audit and not deferred else 0
        deferrals, audits, used = deferrals + deferred, audits + audit, used + deferred + audit
        estimates = {"confidence": each.confidence, "expert_accuracy": each.expert_accuracy}
        errors += expected_cost(consulted=deferred, c0=policy.c0, **estimates).expected_error
    return Effect(
        deferral_rate=deferrals / len(traffic),
        consultations=deferrals + audits,
        spend=(deferrals + audits) * policy.price,
        expected_error=errors / len(traffic),
        system_cost=100 * (errors + deferrals * policy.c0) / len(traffic),
    )


def curve(traffic: Sequence[Recent]) -> list[CurvePoint]:
    """With no limits, for each c0 from 0 to 1."""
    gain, confidence, accuracy = np.array([(each.gain, each.confidence, each.expert_accuracy) for each in traffic]).T
    points = []
    for c0 in np.arange(101) / 100:
        deferred = defers(gain, c0)
        error = 1 - float(np.mean(np.where(deferred, accuracy, confidence)))
        points.append(CurvePoint(c0=c0, deferral_rate=deferred.mean(), expected_error=error))
    return points
