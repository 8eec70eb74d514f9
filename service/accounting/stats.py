"""The figures that an operator reads, made from the ledger's sums."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, Field

from model_store.rule import per_hundred
from service.accounting.accuracy import (
    Estimate,
    Finding,
    Stratum,
    WeightedCounts,
    combined,
    mean_cost,
    plain_share,
    share,
    stratified,
)
from service.accounting.totals import ExpertTotals, Totals

# Sums of floats gather noise in their last digits, which has no place on a bill.
_DECIMALS = 9


class CostTotals(BaseModel):
    """Sums over settled decisions, in the units of mistakes."""

    consultation: float
    expected_error: float
    expected: float
    audit: float = Field(description="c0 for each audit. It is the cost of measuring, and no part of `expected`.")


class SystemCost(BaseModel):
    """The cost per 100 requests. Pending ones count provisionally, or a long queue would make it look cheap."""

    expected: float | None = Field(description="By the model's own estimates.")
    realized: Estimate | None = Field(description="By the truth.")


class Money(BaseModel):
    consultations: int = Field(description="Charged so far, audits included.")
    spent: float = Field(description="Each at the price that held when it was asked for.")
    committed: float = Field(description="For consultations that are still open.")


class Accuracy(BaseModel):
    """Accuracy against the truth alone. A figure is null until every kind of decision that it covers has some."""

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
    held_back: int = Field(description="Worth asking about, but left to the model by a limit.")
    audits: int
    deferral_rate: float | None = Field(description="Null before the first request.")
    cost: CostTotals
    system_cost: SystemCost
    money: Money
    accuracy: Accuracy
    agreement: Agreement


class ExpertFigures(BaseModel):
    consultations: int = Field(description="Charged so far, audits included.")
    audits: int
    pending: int
    failed: int = Field(description="Ended with no usable answer. Some of those are paid for, and count above too.")
    spent: float
    unconfirmed_calls: int = Field(description="Billed at an estimate, since the expert never said what they cost.")
    unconfirmed_spent: float = Field(description="The part of `spent` that is those estimates.")
    committed: float
    cost_consultation: float = Field(description="Its c0 for each deferral that it answered.")
    cost_audit: float
    input_tokens: int
    output_tokens: int
    accuracy: Estimate | None = Field(description="On what it was asked, so it doesn't compare one with another.")


def expected_system_cost(totals: Totals) -> float | None:
    return per_hundred(totals.cost_so_far.expected, totals.requests) if totals.requests else None


def figures(totals: Totals, evidence: Mapping[Finding, WeightedCounts], dearest: float = 1) -> Figures:
    """Turns the sums into figures. `dearest` is the most that a mistake can cost."""
    held, learnt = evidence["held"].observed, totals.deferred - evidence["guessed"].observed
    sizes: dict[Stratum, int] = {"answered": totals.requests - totals.deferred - held, "held": held}
    samples = {stratum: _fair_sample(stratum, size, evidence) for stratum, size in sizes.items()}
    basis = next((basis for basis, _ in samples.values() if basis), None)
    on_model = [(sizes[stratum], finding) for stratum, (_, finding) in samples.items()]
    model_right = [(size, evidence[finding]) for size, finding in on_model]

    def audited(found: str) -> list[tuple[int, WeightedCounts]]:
        return [(size, evidence[f"{stratum}_audit_{found}"]) for stratum, size in sizes.items()]

    def overall(on_answered: list[tuple[int, WeightedCounts]], found: str, deferred: int) -> Estimate | None:
        return stratified([*on_answered, (deferred, evidence[f"deferred_{found}"])])

    # A deferral that never reached the expert kept the model's label.
    unreached, guesses = evidence["unreached"].observed, evidence["unreached_guess"].observed
    on_final = [
        *on_model,
        (totals.deferred - unreached - guesses, "deferred_final_right"),
        (unreached, "deferred_model_right"),
        (guesses, "deferred_guess_right"),
    ]
    mistakes = [(size, mean_cost(evidence, finding, dearest)) for size, finding in on_final]
    final = combined(mistakes, most=max([dearest, *(each.high for _, each in mistakes if each)]))
    return Figures(
        requests=totals.requests,
        deferred=totals.deferred,
        pending=totals.pending,
        fallbacks=totals.fallbacks,
        held_back=held,
        audits=totals.audits,
        deferral_rate=totals.deferred / totals.requests if totals.requests else None,
        cost=CostTotals(
            consultation=round(totals.cost_consultation, _DECIMALS),
            expected_error=round(totals.cost_expected_error, _DECIMALS),
            expected=round(totals.cost_consultation + totals.cost_expected_error, _DECIMALS),
            audit=round(totals.cost_audit, _DECIMALS),
        ),
        system_cost=SystemCost(expected=expected_system_cost(totals), realized=final and _realized(totals, final)),
        money=Money(
            consultations=totals.consultations,
            spent=round(totals.money_spent, _DECIMALS),
            committed=round(totals.money_committed, _DECIMALS)
            if totals.pending or totals.reserved > totals.consultations
            else 0,
        ),
        accuracy=Accuracy(
            basis=basis,
            model=overall(model_right, "model_right", learnt),
            model_on_answered=stratified(model_right),
            expert=overall(audited("expert_right"), "expert_right", totals.deferred),
            expert_on_deferred=share(evidence["deferred_expert_right"]),
        ),
        agreement=Agreement(
            overall=overall(audited("agreed"), "agreed", learnt),
            on_answered=stratified(audited("agreed")),
        ),
    )


def _fair_sample(
    stratum: Stratum, size: int, evidence: Mapping[Finding, WeightedCounts]
) -> tuple[Literal["audits", "truth"] | None, Finding]:
    """Chooses which of a stratum's decisions with truth stand for them all, and returns their finding.

    Audits are a random sample, while other truth may be mostly complaints. So audits are used when truth is gathered
    for them in particular: clearly at over twice the rate of the others.
    """
    audited, known = evidence[f"{stratum}_audit_model_right"], evidence[f"{stratum}_model_right"]
    # Every one that was drawn, answered or not. The draws of decisions that 0.1.0 deleted are unknown.
    drawn = max(evidence[f"{stratum}_audit"].observed, audited.observed)
    checked = plain_share(audited.observed, drawn)
    if checked and audited.observed and checked.low * (size - drawn) > 2 * (known.observed - audited.observed):
        return "audits", f"{stratum}_audit_model_right"
    return "truth" if known.observed else None, f"{stratum}_model_right"


def _realized(totals: Totals, mistakes: Estimate) -> Estimate:
    value, low, high = (
        per_hundred(totals.cost_so_far.realized(each * totals.requests), totals.requests)
        for each in (mistakes.value, mistakes.low, mistakes.high)
    )
    return Estimate(value=value, low=low, high=high, rows=mistakes.rows)


def expert_figures(totals: ExpertTotals) -> ExpertFigures:
    return ExpertFigures(
        consultations=totals.consultations,
        audits=totals.audits,
        pending=totals.pending,
        failed=totals.failed,
        spent=round(totals.money_spent, _DECIMALS),
        unconfirmed_calls=totals.unconfirmed_calls,
        unconfirmed_spent=round(totals.money_unconfirmed, _DECIMALS),
        committed=round(totals.money_committed, _DECIMALS) if totals.pending else 0,
        cost_consultation=round(totals.cost_consultation, _DECIMALS),
        cost_audit=round(totals.cost_audit, _DECIMALS),
        input_tokens=totals.input_tokens,
        output_tokens=totals.output_tokens,
        accuracy=plain_share(totals.correct, totals.checked),
    )
