"""Every decision and what it was charged, checked against the running totals."""

from collections.abc import Callable
from operator import attrgetter
from pathlib import Path

from service.clock import to_text
from service.decision import Decision
from service.export.sheet import drafting, sheet
from service.ledger import Transaction, exports, totals
from service.ledger.buckets import Window


def _fields(names: str) -> dict[str, Callable[[Decision], object]]:
    return {name: attrgetter(name) for name in names.split()}


_COLUMNS: dict[str, Callable[[Decision], object]] = {
    **_fields("id"),
    "created_at": lambda decision: to_text(decision.created_at),
    "answered_at": lambda decision: to_text(decision.answered_at),
    **_fields("client decision status reason answered_by audit price charged"),
    "spent": lambda decision: decision.price if decision.charged else 0.0,
    **_fields("label truth expert_kind expert_name expert_label reviewer model_version model_label"),
    **_fields("confidence expert_accuracy gain c0 threshold policy_version"),
    **_fields("cost_consultation cost_expected_error cost_realized"),
}


def export_ledger(transaction: Transaction, window: Window, out: Path) -> list[str]:
    """Returns what to tell the user."""
    rows, charged, waiting, spent = 0, 0, 0, 0.0
    with drafting(out) as folder, sheet(folder / out.name) as add:
        add(_COLUMNS)
        for decision in exports.every(transaction, window):
            add(value(decision) for value in _COLUMNS.values())
            rows += 1
            charged += decision.charged
            waiting += decision.awaits_expert
            spent += decision.price * decision.charged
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
