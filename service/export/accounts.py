"""Every decision, or every consultation, and what it was charged, checked against the running totals."""

import math
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from service.export import writing_csv
from service.ledger import Transaction, decisions, totals
from service.ledger.totals import Window
from service.scheduling.clock import to_text

# After the id and the times. Each is an attribute of a decision, or of a consultation.
_DECISION_FIELDS = (
    *("client", "decision", "status", "reason", "answered_by", "audit", "price", "charged", "spent"),
    *("label", "truth", "expert_kind", "expert_name", "expert_label", "reviewer", "model_version", "model_label"),
    *("confidence", "expert_accuracy", "gain", "c0", "threshold", "policy_version"),
    *("cost_consultation", "cost_expected_error", "cost_realized", "reference"),
)
_STEP_FIELDS = (
    *("step", "expert", "kind", "purpose", "status", "label", "reviewer"),
    *("c0", "price", "charged", "spent", "input_tokens", "output_tokens"),
)


def export_consultations(transaction: Transaction, window: Window, out: Path) -> list[str]:
    """Writes a row for each consultation, and returns what to tell the user."""
    spent: defaultdict[str, float] = defaultdict(float)
    rows, values = 0, attrgetter(*_STEP_FIELDS)
    with writing_csv(out) as (add, _):
        add(["decision_id", "opened_at", "ended_at", *_STEP_FIELDS, "truth", "reference", "calls", "unconfirmed_calls"])
        for decision in decisions.asked_or_known(transaction, window):
            for step in decision.consultations:
                each = replace(step, purpose="audit") if decision.is_deferred_audit else step
                times = to_text(each.opened_at), to_text(each.ended_at)
                calls = each.calls, each.unconfirmed_calls
                add([decision.id, *times, *values(each), decision.truth, decision.reference, *calls])
                rows += 1
                spent[each.expert] += each.spent
    lines = [f"Wrote {out}. Consultations: {rows:,}."]
    for name, counted in totals.by_expert(transaction, window).items():
        lines.append(f"{name}: spent {spent[name]:,.12g}; still open, and not yet charged: {counted.pending:,}.")
        if not math.isclose(counted.money_spent, spent[name], abs_tol=1e-9):
            lines.append(f"  With those that --keep-decisions-days deleted, {counted.money_spent:,.12g} was spent.")
    return lines


def export_ledger(transaction: Transaction, window: Window, out: Path) -> list[str]:
    """Writes a row for each decision, and returns what to tell the user."""
    rows, charged, waiting, spent = 0, 0, 0, 0.0
    values = attrgetter(*_DECISION_FIELDS)
    with writing_csv(out) as (add, _):
        add(["id", "created_at", "answered_at", *_DECISION_FIELDS])
        for decision in decisions.every(transaction, window):
            add([decision.id, to_text(decision.created_at), to_text(decision.answered_at), *values(decision)])
            rows += 1
            waiting += decision.awaits_expert
            if decision.consultations:
                charged += sum(each.charged for each in decision.consultations)
                spent += decision.spent
    lines = [f"Wrote {out}. Decisions: {rows:,}; charged: {charged:,}; spent: {spent:,.12g}."]
    if waiting:
        lines.append(f"Still waiting for the expert, and charged only once answered: {waiting:,}.")
    counted = totals.overall(transaction, window)
    if pruned := counted.requests - rows:
        lines.append(
            f"Deleted by --keep-decisions-days, but still counted by /stats: {pruned:,}, of which"
            f" {counted.consultations - charged:,} were charged. With them, {counted.money_spent:,.12g} was spent."
        )
    return lines
