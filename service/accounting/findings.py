"""What one decision shows of who was right, and of what asking costs. The ledger keeps a sum for each finding."""

from collections.abc import Iterator
from typing import Literal

from model_store.spelling import same
from service.accounting.accuracy import Finding, Weight
from service.accounting.decision import Decision

# Truth from one stratum says nothing of another: "answered" is the model's easy inputs, and "held" the hard ones that
# a limit left to it. A finding's name is its stratum and what was found, as the ledger stores it.
Stratum = Literal["answered", "held"]
# Each finding, with whether it holds or else its amount, and how many decisions this one stands for.
Findings = Iterator[tuple[Finding, float, Weight]]

_ONE = Weight()


def findings(decision: Decision) -> Findings:
    """Yields what a decision shows. A change here needs a migration, since a later update takes these back."""
    return _of_deferral(decision) if decision.decision == "defer" else _of_answer(decision)


def _of_deferral(decision: Decision) -> Findings:
    model, expert, truth = decision.model_label, decision.expert_label, decision.truth
    final = model if decision.fell_back else decision.final_label
    # A guess says nothing of a model that has learnt, so it is counted apart.
    own, agreed, unreached = "model", "agreed", "unreached"
    if decision.is_guess:
        own, agreed, unreached = "guess", "guess_agreed", "unreached_guess"
        yield "guessed", True, _ONE
        yield "guessed_c0", decision.cost_consultation, _ONE
        yield "guessed_price", sum(each.money for each in decision.consultations if each.reserved), _ONE
    yield from _right(f"deferred_{own}_right", model, truth, decision.cost_model_mistake)
    yield from _right("deferred_expert_right", expert, truth)
    yield from _right(f"deferred_{agreed}", model, expert)
    yield from _over_expert(f"deferred_{own}_over_expert", model, decision)
    yield from _fees("deferred", decision, _ONE)
    if decision.is_deferred_audit:
        # It is counted once here, so among the model's answers it has an audit's weight and square, each less one.
        size = 1 / decision.sampling_probability
        yield "deferred_audit_checked", truth is not None, _ONE
        yield from _of_audit("answered", decision, decision.cost_model_mistake, Weight(size - 1, size**2 - 1))
    if decision.fell_back and decision.reason != "unanswerable":
        yield unreached, True, _ONE
        if decision.proxy_gave_no_label:
            yield f"{unreached}_unlabelled", True, _ONE
            if decision.charged:
                yield "unlabelled_price", decision.spent, _ONE
        if decision.upstream_gave_no_class:
            yield "no_class_passed_on", True, _ONE
        yield from _right(f"{unreached}_right", model, truth, decision.cost_mistake)
        return
    yield from _right("deferred_final_right", final, truth, decision.cost_mistake)
    yield from _right("deferred_final_agreed", final, expert)
    yield from _over_expert("deferred_final_over_expert", final, decision)
    if final is not None and truth is not None and not decision.is_guess:
        lead = _cost(model, truth, decision.cost_model_mistake) - _cost(final, truth, decision.cost_mistake)
        yield from _lead("deferred_final_over_model", lead, _ONE)


def _of_answer(decision: Decision) -> Findings:
    stratum: Stratum = "held" if decision.held_back else "answered"
    if decision.held_back:
        yield stratum, True, _ONE
    yield from _right(f"{stratum}_model_right", decision.model_label, decision.truth, decision.cost_mistake)
    if decision.audit is None:
        return
    if decision.audit == "pending":
        yield "open_audit_c0", decision.consultations[-1].c0, _ONE
    size = 1 / decision.sampling_probability
    yield from _of_audit(stratum, decision, decision.cost_mistake, Weight(size, size**2))


def _of_audit(stratum: Stratum, decision: Decision, model_cost: float | None, weight: Weight) -> Findings:
    model, expert, truth = decision.model_label, decision.expert_label, decision.truth
    group = f"{stratum}_audit"
    yield group, True, _ONE
    yield from _right(f"{group}_model_right", model, truth, model_cost, weight)
    yield from _right(f"{group}_expert_right", expert, truth, weight=weight)
    yield from _right(f"{group}_agreed", model, expert, weight=weight)
    if decision.upstream_gave_no_class:
        yield f"{group}_agreed", False, weight
    yield from _over_expert(f"{group}_model_over_expert", model, decision, weight)
    yield from _fees("audit", decision, weight)


def _right(
    finding: Finding, label: str | None, reference: str | None, cost: float | None = None, weight: Weight = _ONE
) -> Findings:
    """Yields whether the two labels are one, if both are known. `cost` is that of a mistake, under unequal costs."""
    if label is not None and reference is not None:
        yield from _costed(finding, same(label, reference), cost, weight)


def _costed(finding: Finding, right: bool, cost: float | None, weight: Weight) -> Findings:
    """Yields a finding, and how far a mistake's cost and its square are from 1, as `mean_cost` reads them."""
    yield finding, right, weight
    if cost is not None and not right:
        yield f"{finding}_excess", cost - 1, weight
        yield f"{finding}_excess_squared", cost**2 - 1, weight


def _over_expert(finding: Finding, label: str | None, decision: Decision, weight: Weight = _ONE) -> Findings:
    expert, truth = decision.expert_label, decision.truth
    if label is not None and expert is not None and truth is not None:
        yield from _lead(finding, same(label, truth) - same(expert, truth), weight)


def _lead(finding: Finding, lead: float, weight: Weight) -> Findings:
    """Yields by how much one label cost less than another, as two parts that are never negative."""
    for part, amount in [("no_better", lead), ("no_worse", -lead)]:
        yield from _costed(f"{finding}_{part}", amount <= 0, None if amount == 1 else amount, weight)


def _cost(label: str, truth: str, unequal: float | None) -> float:
    return float(not same(label, truth)) if unequal is None else unequal


def _fees(group: str, decision: Decision, weight: Weight) -> Findings:
    """Yields what one answer about this input costs: that of the first consultation that gave one, or still may."""
    if first := next((each for each in decision.consultations if not each.ended_without_answer), None):
        yield f"{group}_c0", first.c0, weight
        yield f"{group}_price", first.money, weight
        yield f"{group}_price_squared", first.money**2, weight
