"""From the ledger's sums to the figures that an operator reads."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from service.estimates import Estimate, share, stratified
from service.evidence import Evidence, Finding
from service.tally import Tally

# Sums of floats gather noise in their last digits, which has no place on a bill.
_DECIMALS = 9


class CostTotals(BaseModel):
    """Sums over settled decisions, in units of one wrong answer."""

    consultation: float
    expected_error: float
    expected: float
    audit: float = Field(description="c0 for each audit. It is the cost of measuring, and no part of `expected`.")


class SystemCost(BaseModel):
    """Per 100 requests. Pending ones count at their provisional cost, or a long queue would make it look cheap."""

    expected: float | None = Field(description="By the model's own estimates.")
    realized: Estimate | None = Field(description="By the truth.")


class Money(BaseModel):
    consultations: int = Field(description="Charged so far, audits included.")
    spent: float = Field(description="Each at the price that held when it was asked for.")
    committed: float = Field(description="For consultations that are still open.")


class Accuracy(BaseModel):
    """Against the truth alone. A figure is null until there is truth for every kind of decision that it covers."""

    basis: Literal["audits", "truth"] | None = Field(description="Which of the model's answers stand for them all.")
    model: Estimate | None = Field(description="Of the model's label, over all requests.")
    model_on_answered: Estimate | None
    expert: Estimate | None = Field(description="Over all requests, which takes audits.")
    expert_on_deferred: Estimate | None


class Agreement(BaseModel):
    """How often the model's label equals the expert's. This is not accuracy: either may be wrong."""

    overall: Estimate | None
    on_answered: Estimate | None


class Figures(BaseModel):
    requests: int
    deferred: int
    pending: int
    fallbacks: int
    audits: int
    deferral_rate: float | None = Field(description="Null before the first request.")
    cost: CostTotals
    system_cost: SystemCost
    money: Money
    accuracy: Accuracy
    agreement: Agreement


def expected_system_cost(tally: Tally) -> float | None:
    return 100 * (tally.consultation_so_far + tally.expected_error_so_far) / tally.requests if tally.requests else None


def figures(tally: Tally, evidence: Mapping[Finding, Evidence]) -> Figures:
    answered = tally.requests - tally.deferred
    basis, model_on_answered = _model_on_answered(tally, evidence)

    def overall(on_answered: Evidence, on_deferred: Finding) -> Estimate | None:
        return stratified([(answered, on_answered), (tally.deferred, evidence[on_deferred])])

    final = overall(model_on_answered, "deferred_final_right")
    return Figures(
        requests=tally.requests,
        deferred=tally.deferred,
        pending=tally.pending,
        fallbacks=tally.fallbacks,
        audits=tally.audits,
        deferral_rate=tally.deferred / tally.requests if tally.requests else None,
        cost=CostTotals(
            consultation=round(tally.cost_consultation, _DECIMALS),
            expected_error=round(tally.cost_expected_error, _DECIMALS),
            expected=round(tally.cost_consultation + tally.cost_expected_error, _DECIMALS),
            audit=round(tally.cost_audit, _DECIMALS),
        ),
        system_cost=SystemCost(expected=expected_system_cost(tally), realized=final and _realized(tally, final)),
        money=Money(
            consultations=tally.consultations,
            spent=round(tally.money_spent, _DECIMALS),
            committed=round(tally.money_committed, _DECIMALS) if tally.reserved > tally.consultations else 0,
        ),
        accuracy=Accuracy(
            basis=basis,
            model=overall(model_on_answered, "deferred_model_right"),
            model_on_answered=share(model_on_answered),
            expert=overall(evidence["audited_expert_right"], "deferred_expert_right"),
            expert_on_deferred=share(evidence["deferred_expert_right"]),
        ),
        agreement=Agreement(
            overall=overall(evidence["audited_agreed"], "deferred_agreed"),
            on_answered=share(evidence["audited_agreed"]),
        ),
    )


def _model_on_answered(
    tally: Tally, evidence: Mapping[Finding, Evidence]
) -> tuple[Literal["audits", "truth"] | None, Evidence]:
    """Audits are a random sample, while other truth may be mostly complaints.

    So audits are used when truth is gathered for them in particular: at over twice the rate of the other answers.
    """
    audited, known = evidence["audited_model_right"], evidence["answered_model_right"]
    audits = max(tally.audits, audited.observed)
    others, others_known = tally.requests - tally.deferred - audits, known.observed - audited.observed
    if audited.observed * others > 2 * others_known * audits:
        return "audits", audited
    return "truth" if known.observed else None, known


def _realized(tally: Tally, final_right: Estimate) -> Estimate:
    base = 1 + tally.consultation_so_far / tally.requests
    value, low, high = (100 * (base - each) for each in (final_right.value, final_right.high, final_right.low))
    return Estimate(value=value, low=low, high=high, rows=final_right.rows)
