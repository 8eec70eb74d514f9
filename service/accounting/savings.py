"""What deferring saved, against asking the expert every time and against never asking."""

from dataclasses import astuple
from functools import partial
from typing import Literal

from pydantic import BaseModel, Field

from service.accounting.accuracy import (
    Estimate,
    Evidence,
    Finding,
    WeightedCounts,
    linear,
    mean_amount,
    mean_lead,
    share,
)
from service.accounting.final import Group, by_audits, fallbacks, final_agreement, total_over
from service.accounting.totals import Totals

# What a cost counts as a mistake: a label that differs from the truth, or one that differs from the expert's.
Basis = Literal["truth", "agreement"]

# With fewer, the deferrals' prices say more of the other requests' than the audits' do.
_FEWEST_AUDITS = 10


class CostSaving(Estimate):
    """Mistakes and c0 saved per 100 requests, with audits counted."""

    basis: Basis = Field(description="With `agreement` there is too little truth, so the expert is taken to be right.")


class Savings(BaseModel):
    """What was saved; a loss is negative. Audits and open consultations are paid for, and a fallback saves no fee."""

    consultations: int = Field(description="Against one for every request.")
    money: Estimate | None = Field(description="Likewise. Null until an expert has been asked, which shows the price.")
    cost_against_model: CostSaving | None = Field(description="Against giving the model's label every time.")
    cost_against_expert: CostSaving | None = Field(description="Against asking every time. Null under unequal costs.")


def savings(totals: Totals, evidence: Evidence, dearest: float) -> Savings:
    """Returns the savings. `dearest` is the most that a mistake can cost."""
    open_audits = evidence["open_audit_c0"]
    fees = totals.cost_so_far.consultation + totals.cost_audit + open_audits.hits
    price_of_all, c0_of_all = (_asking_every_time(totals, evidence, fee) for fee in ("price", "c0"))
    equal_costs = dearest == 1 and not any(name.endswith("_excess") and its.observed for name, its in evidence.items())
    against_model = against_expert = None
    if totals.requests:
        against_model = _saving(totals, -fees, _over_model(totals, evidence, dearest), "truth")
        if equal_costs:
            against_model = against_model or _saving(totals, -fees, _agreement_won(totals, evidence), "agreement")
    if c0_of_all and equal_costs:
        against_expert = _saving(totals, c0_of_all.value - fees, _over_expert(totals, evidence), "truth") or _saving(
            totals, c0_of_all.value - fees, _agreement_lost(totals, evidence), "agreement"
        )
    calls = totals.consultations + totals.pending + open_audits.observed
    return Savings(
        consultations=totals.requests - totals.fallbacks - calls,
        money=price_of_all and _rounded(linear([(1, price_of_all)], -totals.money_spent - totals.money_committed)),
        cost_against_model=against_model,
        cost_against_expert=against_expert,
    )


def _asking_every_time(totals: Totals, evidence: Evidence, fee: Literal["price", "c0"]) -> Estimate | None:
    """Estimates the fees of one answer for each request but the fallbacks.

    A language model may charge less for the easy inputs, so audits price those, once there are enough.
    """
    deferred, audited = f"deferred_{fee}", f"audit_{fee}"
    if evidence[deferred].observed < totals.deferred - totals.fallbacks:  # Deleted before schema 3 noted their fees.
        return None
    by_audit = evidence[audited].observed >= (_FEWEST_AUDITS if evidence[deferred].observed else 1)
    groups = [
        Group(totals.deferred - totals.fallbacks, deferred),
        Group(totals.requests - totals.deferred, audited if by_audit else deferred, borrowed=not by_audit),
    ]
    found = total_over(groups, partial(mean_amount, evidence), worst=0, best=0)
    rows = evidence[deferred].observed + by_audit * evidence[audited].observed
    return found.model_copy(update={"rows": rows}) if found and totals.requests else None


def _over_model(totals: Totals, evidence: Evidence, dearest: float) -> Estimate | None:
    """Estimates the cost of the mistakes that the experts saved. Only a deferral that reached one can differ."""
    reached = totals.deferred - evidence["unreached"].observed - evidence["unreached_guess"].observed
    groups = [Group(reached, "deferred_final_over_model")]
    return total_over(groups, lambda name, fix: mean_lead(evidence, name, dearest, fix), worst=-dearest, best=dearest)


def _over_expert(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates how many more of the final labels were right than of the expert's would have been."""
    agreed = evidence["deferred_final_agreed"]

    def lead(finding: Finding, correction: float) -> Estimate | None:
        if finding == "deferred_final_over_expert" and agreed.observed and agreed.hits == agreed.weight:
            return linear([])  # Callers got the expert's own labels, so this needs no truth.
        return mean_lead(evidence, finding, 1, correction)

    groups = [
        *by_audits(totals, evidence, "model_over_expert"),
        Group(totals.deferred - totals.fallbacks, "deferred_final_over_expert"),
        *fallbacks(totals, evidence, "deferred_model_over_expert", "deferred_guess_over_expert"),
    ]
    return total_over(groups, lead, worst=-1, best=1)


def _agreement_won(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates how many more of the final labels agree with the expert than of the model's."""
    if not (answered := totals.deferred - totals.fallbacks):
        return linear([])
    both = zip(astuple(evidence["deferred_agreed"]), astuple(evidence["deferred_guess_agreed"]), strict=True)
    own = WeightedCounts(*(model + guess for model, guess in both))
    final, model = (share(each, -1 / answered) for each in (evidence["deferred_final_agreed"], own))
    return final and model and linear([(answered, final), (-answered, model)], rows=final.rows)


def _agreement_lost(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates how many of the final labels differ from the expert's, as a negative number."""
    agreement = final_agreement(totals, evidence)
    return agreement and linear([(totals.requests, agreement)], -totals.requests)


def _saving(totals: Totals, fees_saved: float, mistakes_saved: Estimate | None, basis: Basis) -> CostSaving | None:
    if mistakes_saved is None:
        return None
    scale = 100 / totals.requests
    return CostSaving(**dict(_rounded(linear([(scale, mistakes_saved)], scale * fees_saved))), basis=basis)


def _rounded(estimate: Estimate) -> Estimate:
    """Returns the estimate without the noise that sums of floats gather in their last digits."""
    value, low, high = (round(each, 9) + 0.0 for each in (estimate.value, estimate.low, estimate.high))
    return Estimate(value=value, low=low, high=high, rows=estimate.rows)
