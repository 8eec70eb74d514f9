"""What a fit says when it ends."""

from collections.abc import Mapping

from model_store.manifest import FittedExpert, HeldOut, Manifest, Precision
from training.precision.lowering import Accuracies

_STRATEGIES = {
    "deferral": "Deferral",
    "confidence_threshold": "tuned confidence threshold",
    "model_alone": "model alone",
    "expert_alone": "expert alone",
}
_RIVALS = {
    "model_alone": "The model alone does as well or better: at this c0, deferring doesn't pay.",
    "expert_alone": "The expert alone does as well or better: at this c0, you could send it everything.",
    "confidence_threshold": "A tuned confidence threshold does as well or better on these rows.",
}


def summary(manifest: Manifest, asked_rows: int) -> str:
    """`asked_rows` counts the test rows that have an answer from the expert."""
    lines = [_expert(manifest.expert)]
    figures = manifest.held_out
    if figures is None:
        return "\n".join([*lines, "There are no test rows, so nothing was measured."])
    lines.append(
        f"On {figures.rows:,} held-out rows the model is right on {figures.model_accuracy:.1%},"
        f" and defers {figures.deferral_rate:.1%} at c0 = {manifest.c0:g}."
    )
    if figures.expert_accuracy is None:
        lines.append("None of them has an answer from the expert, so the system cost is unknown.")
    else:
        where = "them" if asked_rows == figures.rows else f"the {asked_rows:,} where it was asked"
        lines += [f"The expert is right on {figures.expert_accuracy:.1%} of {where}.", "", *_costs(figures)]
    return "\n".join(lines)


def precision_summary(precision: Precision, against_fp32: Mapping[str, Accuracies]) -> str:
    lines = [
        f"{precision} {'gains' if each.lost < 0 else 'loses'} {abs(each.lost):.2f} points of accuracy against fp32 on"
        f" {each.rows:,} {split} rows: {each.fp32:.2f}% to {each.lowered:.2f}%."
        for split, each in against_fp32.items()
    ]
    return "\n".join(["", *(lines or [f"With no data, the accuracy that {precision} loses wasn't measured."])])


def _expert(expert: FittedExpert) -> str:
    if expert.simulated:
        return f"The expert is simulated ({expert.name}), so these figures say nothing of a real one."
    if expert.kind == "none":
        return "There were no answers from an expert, so the gain takes it to be always right."
    if expert.kind == "model":
        return f"The expert is the bundle {expert.name}@{expert.version}."
    return f"The expert's answers are from the column {expert.name!r}."


def _costs(figures: HeldOut) -> list[str]:
    # Compared as printed, so that the verdict never rests on a difference that the reader can't see.
    costs = {name: round(cost, 1) for name, cost in figures.system_cost.items()}
    table = [f"  {label:<28}{costs[name]:>6.1f}" for name, label in _STRATEGIES.items() if name in costs]
    verdicts = [verdict for name, verdict in _RIVALS.items() if name in costs and costs[name] <= costs["deferral"]]
    return ["System cost on those rows (wrong answers plus c0 for each consultation, per 100):", *table, *verdicts]
