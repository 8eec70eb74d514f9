"""The figures that a manifest keeps: a model on the test rows, beside the simpler things that a user could do."""

import numpy as np

from model_store.manifest import HeldOut
from training.evaluation.routing import Allocation, RoutedRows
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import SimpleRule
from training.evaluation.strategies import RIVALS, cheapest_first, strategies

_EXPERTS_SHOWN = 10
_KEPT = ("deferral", "model_alone", "expert_alone", "confidence_threshold", "simple_rule")


def held_out(test: Scored, tuning: Scored | None, c0: float, traffic: Scored | None = None) -> HeldOut:
    """Returns the manifest's figures, with every strategy costed on the rows where the expert's answer is known.

    The deferral rate and the gains are those of the `traffic`, where the test rows aren't a sample of it.
    """
    asked, traffic = test.where_asked(), traffic or test
    allocations = strategies(tuning, asked, c0).allocations if asked else {"model_alone": test.model_alone}
    return HeldOut(
        rows=len(test),
        model_accuracy=float(test.model_right.mean()),
        expert_accuracy=float(asked.expert_right.mean()) if asked else None,
        deferral_rate=float(traffic.deferred(c0).mean()),
        system_cost={name: float(100 * allocations[name].costs.mean()) for name in _KEPT if name in allocations},
        gain_percentiles=tuple(np.percentile(traffic.graph_gain, np.arange(101)).tolist()),
    )


def explanations(test: Scored, tuning: Scored | None, c0: float, classes: tuple[str, ...]) -> list[str]:
    """Returns what a reader of the held-out figures must be told, ending with the cheapest rival."""
    if not (asked := test.where_asked()):
        return []
    allocations, tuned, best_expert = strategies(tuning, asked, c0)
    ours, experts = allocations["deferral"], test.rule.experts
    lines = rival_notes(tuned.get("simple_rule"), best_expert, classes, team=len(experts) > 1)
    if len(experts) > 1:
        used = int((ours.asked > 0).sum())
        busiest = np.argsort(-ours.asked, kind="stable")[: min(used, _EXPERTS_SHOWN)].tolist()
        shares = ", ".join(f"{experts[each]!r} {ours.asked[each] / len(asked):.1%}" for each in busiest)
        lines.append(
            f"Deferral's share of inputs for each expert: {shares or 'none'}{', …' * (used > _EXPERTS_SHOWN)}."
        )
    lines += estimate_notes(asked, 100 * ours.estimated, 100 * ours.unchecked)
    return [*lines, _against_cheapest(allocations), "`deferral evaluate` gives the margin of error, and what to do."]


def _against_cheapest(allocations: dict[str, Allocation]) -> str:
    costs = {name: float(100 * each.costs.mean()) for name, each in allocations.items()}
    rival = cheapest_first(costs)[0]
    saving = round(costs[rival], 1) - round(costs["deferral"], 1)  # As the fit's table prints them.
    margin = f"{abs(saving):.1f} {'less' if saving > 0 else 'more'} than" if saving else "the same as"
    return f"Deferral costs {margin} its cheapest rival there, {RIVALS[rival]}."


def rival_notes(rule: SimpleRule | None, best_expert: str, classes: tuple[str, ...], *, team: bool) -> list[str]:
    lines = [f"The best simple rule {rule.described(classes, team=team)}."] if rule else []
    return lines + [f"The expert alone is the best single one, {best_expert!r}."] * team


def estimate_notes(routed: RoutedRows, estimated: float, unchecked: float) -> list[str]:
    """Returns a note on how costs were estimated, if they were. The figures are percentages of Deferral's rows."""
    if routed.complete:
        return []
    note = (
        f"These costs are estimates: not every expert answered every row, and {estimated:.0f}% of the rows lack an"
        " answer that Deferral would ask for. Each expert's channel predicts the cost of a missing answer, and its real"
        " answers on rows that are routed alike correct that prediction (a doubly robust estimate)."
    )
    if unchecked:
        note += (
            f" On {unchecked:.2g}% of the rows there are too few real answers for that, and the channels stand alone."
        )
    return [note]
