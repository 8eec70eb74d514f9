"""Every decision, or every consultation, and what it was charged, checked against the running totals."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from service.accounting.decision import Decision
from service.export import writing_csv
from service.ledger import Transaction, decisions, totals
from service.ledger.totals import Window
from service.scheduling.clock import to_text


def _fields(names: str) -> dict[str, Callable[[Decision], object]]:
    return {name: attrgetter(name) for name in names.split()}


_COLUMNS: dict[str, Callable[[Decision], object]] = {
    **_fields("id"),
    "created_at": lambda decision: to_text(decision.created_at),
    "answered_at": lambda decision: to_text(decision.answered_at),
    **_fields("client decision status reason answered_by audit price charged spent"),
    **_fields("label truth expert_kind expert_name expert_label reviewer model_version model_label"),
    **_fields("confidence expert_accuracy gain c0 threshold policy_version"),
    **_fields("cost_consultation cost_expected_error cost_realized reference"),
}


_STEP_FIELDS = _fields(
    "step expert kind purpose status label reviewer c0 price charged spent input_tokens output_tokens"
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
    with writing_csv(out) as (add, _):
        add(_COLUMNS)
        for decision in decisions.every(transaction, window):
            add(value(decision) for value in _COLUMNS.values())
            rows += 1
            charged += sum(each.charged for each in decision.consultations)
            waiting += decision.awaits_expert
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
