"""What deferring saved, against asking the expert every time and against never asking."""

from functools import partial
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from service.accounting.accuracy import (
    Estimate,
    Evidence,
    Finding,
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


class CostTerms(NamedTuple):
    """What the policy in force says of the cost of things."""

    dearest: float = 1  # The most that a mistake can cost.
    priced: bool = True  # Whether every expert's price is known.
    mistake_value: float | None = None


class CostSaving(Estimate):
    """Mistakes and c0 saved per 100 requests, with audits counted."""

    basis: Basis = Field(description="With `agreement` there is too little truth, so the expert is taken to be right.")
    audits: float = Field(description="What the audits took from `value`.")
    money: Estimate | None = Field(description="In all: the fees as billed, and mistakes at the mistake_value, if any.")


class Savings(BaseModel):
    """What was saved; a loss is negative. Audits and open consultations are paid for, and a fallback saves no fee."""

    consultations: int = Field(description="Against one for every request.")
    money: Estimate | None = Field(description="Likewise. Null until an expert is asked, and while one is unpriced.")
    cost_against_model: CostSaving | None = Field(
        description="Against giving the model's label every time. A blank bundle's requests are left out."
    )
    cost_against_expert: CostSaving | None = Field(description="Against asking every time. Null under unequal costs.")


def savings(totals: Totals, evidence: Evidence, terms: CostTerms) -> Savings:
    open_audits, paid_anyway = evidence["open_audit_c0"], evidence["unlabelled_price"]
    audits = totals.cost_audit + open_audits.hits
    fees = totals.cost_so_far.consultation + audits
    bill, value = totals.money_spent + totals.money_committed, terms.mistake_value
    price_of_all = _asking_every_time(totals, evidence, "price") if terms.priced else None
    # With no proxy, the app would have paid for some failures too.
    money_saved = price_of_all and linear([(1, price_of_all)], paid_anyway.hits - bill)
    c0_of_all = _asking_every_time(totals, evidence, "c0")
    has_excess = any(name.endswith("_excess") and its.observed for name, its in evidence.items())
    equal_costs = terms.dearest == 1 and not has_excess
    against_model = against_expert = None
    # Any expert beats a blank bundle, so its requests would only flatter.
    learnt = totals.requests - evidence["guessed"].observed
    if learnt and evidence["guessed_c0"].observed == evidence["guessed"].observed:
        money = linear([], evidence["guessed_price"].hits - bill) if terms.priced else None
        saved = _FeesSaved(learnt, c0=evidence["guessed_c0"].hits - fees, money=money, audits=audits)
        against_model = saved.with_mistakes(_over_model(totals, evidence, terms.dearest), "truth", value)
        if equal_costs and not against_model:
            against_model = saved.with_mistakes(_agreement_won(totals, evidence), "agreement", value)
    if c0_of_all and equal_costs:
        saved = _FeesSaved(totals.requests, c0=c0_of_all.value - fees, money=money_saved, audits=audits)
        against_expert = saved.with_mistakes(_over_expert(totals, evidence), "truth", value)
        against_expert = against_expert or saved.with_mistakes(_agreement_lost(totals, evidence), "agreement", value)
    calls = totals.consultations + totals.pending + open_audits.observed
    return Savings(
        consultations=totals.requests - totals.fallbacks - calls + paid_anyway.observed,
        money=money_saved and _rounded(money_saved),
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
    reached = totals.deferred - evidence["guessed"].observed - evidence["unreached"].observed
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
    unanswered, _ = fallbacks(totals, evidence, "deferred_agreed", "deferred_guess_agreed")
    if not (answered := totals.deferred - evidence["guessed"].observed - unanswered.size):
        return linear([])
    own, finals = evidence["deferred_agreed"], evidence["deferred_final_agreed"]
    if (model := share(own, -1 / answered)) is None or not finals.observed:
        return None
    # A final label differs from the expert's only under `combine`, which a blank bundle can't follow.
    overruled = finals.weight - finals.hits
    return linear([(-answered, model)], answered * (1 - overruled / own.observed))


def _agreement_lost(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates how many of the final labels differ from the expert's, as a negative number."""
    agreement = final_agreement(totals, evidence)
    return agreement and linear([(totals.requests, agreement)], -totals.requests)


class _FeesSaved(NamedTuple):
    """What was saved on consultations against one rival, over some requests."""

    requests: int
    c0: float
    money: Estimate | None
    audits: float  # The c0 that they took from it.

    def with_mistakes(self, saved: Estimate | None, basis: Basis, mistake_value: float | None) -> CostSaving | None:
        """Returns the whole saving, given the mistakes that were `saved`."""
        if saved is None:
            return None
        scale, money = 100 / self.requests, None
        # Not the c0s times the value: they may date from another value, or from none.
        if mistake_value and self.money:
            money = _rounded(linear([(mistake_value, saved), (1, self.money)], rows=saved.rows))
        whole = _rounded(linear([(scale, saved)], scale * self.c0))
        return CostSaving(**dict(whole), basis=basis, audits=round(scale * self.audits, 9), money=money)


def _rounded(estimate: Estimate) -> Estimate:
    """Returns the estimate without the noise that sums of floats gather in their last digits."""
    value, low, high = (round(each, 9) + 0.0 for each in (estimate.value, estimate.low, estimate.high))
    return Estimate(value=value, low=low, high=high, rows=estimate.rows)
