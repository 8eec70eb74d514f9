"""The rule that turns a graph's outputs into decisions, and what those cost."""

from model_store.rule.costs import Cost, mistake_costs, per_hundred, realized_costs, system_cost
from model_store.rule.gains import NOBODY, OUTSIDE, Assessment, Decisions, assess, choose, defers, ranked, run_chains
from model_store.rule.rule import MAX_C0, Pricing, Rule

__all__ = [
    "MAX_C0",
    "NOBODY",
    "OUTSIDE",
    "Assessment",
    "Cost",
    "Decisions",
    "Pricing",
    "Rule",
    "assess",
    "choose",
    "defers",
    "mistake_costs",
    "per_hundred",
    "ranked",
    "realized_costs",
    "run_chains",
    "system_cost",
]
