"""The figures that an operator reads, made from the ledger's sums."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from model_store.rule import per_hundred
from service.accounting.accuracy import Estimate, Evidence, WeightedCounts, plain_share, share, stratified
from service.accounting.final import fair_sample, final_accuracy, final_agreement, final_mistakes, strata
from service.accounting.savings import Basis, CostTerms, Savings, savings
from service.accounting.totals import ExpertTotals, Totals
from service.policy.policy import Policy, dearest_mistake
from service.policy.team import Team, unpriced

# Sums of floats gather noise in their last digits, which has no place on a bill.
_DECIMALS = 9
_PLAIN_TERMS = CostTerms()


class CostTotals(BaseModel):
    """Sums over settled decisions, in the units of mistakes."""

    consultation: float
    expected_error: float
    expected: float
    audit: float = Field(description="c0 for each audit. It is the cost of measuring, and no part of `expected`.")


class SystemCost(BaseModel):
    """The cost per 100 requests. Pending ones count provisionally, or a long queue would make it look cheap."""

    expected: float | None = Field(description="By the model's own estimates.")
    expected_basis: Basis | None = Field(
        description="With `agreement`, a bundle took the expert to be right, so the expert's own mistakes are in no"
        " expected cost. Null if a bundle is gone."
    )
    realized: Estimate | None = Field(description="By the truth.")


class Money(BaseModel):
    consultations: int = Field(description="Charged so far, audits included.")
    spent: float = Field(description="Each at the price that held when it was asked for.")
    committed: float = Field(description="For consultations that are still open.")


class Accuracy(BaseModel):
    """Accuracy against the truth alone. A figure is null until every kind of decision that it covers has some."""

    basis: Literal["audits", "truth"] | None = Field(description="Which of the model's answers stand for them all.")
    final: Estimate | None = Field(description="Of the labels that callers got.")
    model: Estimate | None = Field(description="Of the model's label, over all requests.")
    model_on_answered: Estimate | None
    expert: Estimate | None = Field(description="Over all requests, which takes audits.")
    expert_on_deferred: Estimate | None


class Agreement(BaseModel):
    """How often a label equals the expert's. This is not accuracy: either may be wrong."""

    final: Estimate | None = Field(description="Of the labels that callers got.")
    overall: Estimate | None = Field(description="Of the model's label, deferred or not. A blank bundle's is left out.")
    on_answered: Estimate | None


class Figures(BaseModel):
    requests: int
    deferred: int
    pending: int
    fallbacks: int = Field(description="Deferrals that got no expert's answer.")
    held_back: int = Field(description="Worth asking about, but left to the model by a limit.")
    audits: int = Field(description="Under a goal, those whose answer the caller gets are in `deferred` too.")
    deferral_rate: float | None = Field(description="Null before the first request.")
    cost: CostTotals
    system_cost: SystemCost
    money: Money
    accuracy: Accuracy
    agreement: Agreement
    savings: Savings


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
    input_tokens: int = Field(description="As the expert reported them, so with none for an unconfirmed call.")
    output_tokens: int
    accuracy: Estimate | None = Field(description="On what it was asked, so it doesn't compare one with another.")


def cost_terms(policy: Policy, team: Team, classes: Sequence[str]) -> CostTerms:
    return CostTerms(dearest_mistake(policy, classes), not unpriced(policy, team), policy.mistake_value)


def expected_system_cost(totals: Totals) -> float | None:
    return per_hundred(totals.cost_so_far.expected, totals.requests) if totals.requests else None


def figures(
    totals: Totals, evidence: Evidence, terms: CostTerms = _PLAIN_TERMS, expected_basis: Basis | None = None
) -> Figures:
    sizes, learnt = strata(totals, evidence), totals.deferred - evidence["guessed"].observed
    samples = {stratum: fair_sample(stratum, size, evidence) for stratum, size in sizes.items()}
    basis = next((basis for basis, _ in samples.values() if basis), None)
    model_right = [(sizes[stratum], evidence[finding]) for stratum, (_, finding) in samples.items()]

    def audited(found: str) -> list[tuple[int, WeightedCounts]]:
        return [(size, evidence[f"{stratum}_audit_{found}"]) for stratum, size in sizes.items()]

    def overall(on_answered: list[tuple[int, WeightedCounts]], found: str, deferred: int) -> Estimate | None:
        return stratified([*on_answered, (deferred, evidence[f"deferred_{found}"])])

    mistakes = final_mistakes(totals, evidence, terms.dearest)
    return Figures(
        requests=totals.requests,
        deferred=totals.deferred,
        pending=totals.pending,
        fallbacks=totals.fallbacks,
        held_back=sizes["held"],
        audits=totals.audits,
        deferral_rate=totals.deferred / totals.requests if totals.requests else None,
        cost=CostTotals(
            consultation=round(totals.cost_consultation, _DECIMALS),
            expected_error=round(totals.cost_expected_error, _DECIMALS),
            expected=round(totals.cost_consultation + totals.cost_expected_error, _DECIMALS),
            audit=round(totals.cost_audit, _DECIMALS),
        ),
        system_cost=SystemCost(
            expected=expected_system_cost(totals),
            expected_basis=expected_basis,
            realized=mistakes and _realized(totals, mistakes),
        ),
        money=Money(
            consultations=totals.consultations,
            spent=round(totals.money_spent, _DECIMALS),
            committed=round(totals.money_committed, _DECIMALS)
            if totals.pending or totals.reserved > totals.consultations
            else 0,
        ),
        accuracy=Accuracy(
            basis=basis,
            final=final_accuracy(totals, evidence),
            model=overall(model_right, "model_right", learnt),
            model_on_answered=stratified(model_right),
            expert=overall(audited("expert_right"), "expert_right", totals.deferred),
            expert_on_deferred=share(evidence["deferred_expert_right"]),
        ),
        agreement=Agreement(
            final=final_agreement(totals, evidence),
            overall=overall(audited("agreed"), "agreed", learnt),
            on_answered=stratified(audited("agreed")),
        ),
        savings=savings(totals, evidence, terms),
    )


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
