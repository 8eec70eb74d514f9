"""What a fit says when it ends."""

import textwrap
from collections.abc import Mapping, Sequence

from model_store.manifest import FittedExpert, HeldOut, Manifest, Precision
from training.export.precision import Accuracies

_WIDTH = 110
_STRATEGIES = {
    "deferral": "Deferral",
    "simple_rule": "best simple rule",
    "confidence_threshold": "tuned confidence threshold",
    "model_alone": "model alone",
    "expert_alone": "expert alone",
}
_RIVALS = {
    "model_alone": "The model alone does as well or better: at this c0, deferring doesn't pay.",
    "expert_alone": "The expert alone does as well or better: at this c0, you could send it everything.",
    "simple_rule": "The best simple rule does as well or better on these rows.",
    "confidence_threshold": "A tuned confidence threshold does as well or better on these rows.",
}
_NO_TRUTH = (
    "Warning: the labels are the expert's own answers, so nothing shows how often the expert or the model is right."
    " The aim is to agree with it. If the data has the truth, name it with --label-column."
)


def summary(
    manifest: Manifest,
    asked_rows: int,
    unsettled: frozenset[str] = frozenset(),
    explanations: Sequence[str] = (),
    *,
    labels_are_answers: bool = False,
    whole_log: bool = False,
) -> str:
    """`asked_rows` counts the test rows that have an answer from the expert. They can't judge `unsettled` rivals."""
    team = len(manifest.experts) > 1
    lines = [] if team else [_expert(manifest.expert)]
    lines += [_NO_TRUTH] * labels_are_answers
    figures = manifest.held_out
    if figures is None:
        return "\n".join([*lines, "There are no test rows, so nothing was measured."])
    verb = "agrees with the expert" if labels_are_answers else "is right"
    rate = f"defers {figures.deferral_rate:.1%}"
    lines.append(
        f"On {figures.rows:,} held-out rows the model {verb} on {figures.model_accuracy:.1%}"
        + (f". Of all the log's rows, it {rate}" if whole_log else f", and {rate}")
        + f" at c0 = {manifest.c0:g}."
    )
    if labels_are_answers:
        lines.append("With no truth, the system cost is unknown, and the gain takes the expert to be always right.")
    elif figures.expert_accuracy is None:
        lines.append("None of them has an answer from the expert, so the system cost is unknown.")
    else:
        where = (
            "them" if asked_rows == figures.rows else f"the {asked_rows:,} where {'one' if team else 'it'} was asked"
        )
        who = "An expert is, on average," if team else "The expert is"
        mistakes = "the cost of mistakes" if manifest.costs else "wrong answers"
        lines += [f"{who} right on {figures.expert_accuracy:.1%} of {where}.", ""]
        lines.append(f"System cost on those rows ({mistakes} plus c0 for each consultation, per 100):")
        lines += _costs(figures, unsettled, equal_costs=not manifest.costs)
        lines += [textwrap.fill(each, _WIDTH, break_long_words=False, break_on_hyphens=False) for each in explanations]
    return "\n".join(lines)


def precision_summary(precision: Precision, against_fp32: Mapping[str, Accuracies], *, agreement: bool = False) -> str:
    measure = "agreement" if agreement else "accuracy"
    lines = [
        f"{precision} {'gains' if each.lost < 0 else 'loses'} {abs(each.lost):.2f} points of {measure} against fp32 on"
        f" {each.rows:,} {split} rows: {each.fp32:.2f}% to {each.lowered:.2f}%."
        for split, each in against_fp32.items()
    ]
    return "\n".join(["", *(lines or [f"With no data, the accuracy that {precision} loses wasn't measured."])])


def _expert(expert: FittedExpert) -> str:
    if expert.simulated:
        return f"The expert is simulated ({expert.name}), so these figures say nothing of a real one."
    if expert.kind == "none":
        return "There were no answers from an expert, so the gain takes it to be always right."
    if expert.kind == "remote":
        return f"The expert is {expert.name}, asked over HTTP."
    if expert.kind == "model":
        return f"The expert is the bundle {expert.name}@{expert.version}."
    return f"The expert's answers are from the column {expert.name!r}."


def _costs(figures: HeldOut, unsettled: frozenset[str], *, equal_costs: bool) -> list[str]:
    # Compared as printed, so that the verdict never rests on a difference that the reader can't see.
    costs = {name: round(cost, 1) for name, cost in figures.system_cost.items()}
    table = [f"  {label:<28}{costs[name]:>6.1f}" for name, label in _STRATEGIES.items() if name in costs]
    ahead = [name for name in _RIVALS if name in costs and costs[name] <= costs["deferral"]]
    verdicts = [_RIVALS[name] for name in ahead if name not in unsettled]
    if unsettled:
        verdicts += [
            f"The {_STRATEGIES[name]} does as well or better on those rows, which says nothing of the others."
            for name in ahead
            if name in unsettled
        ]
        alone = f"the model alone costs {100 * (1 - figures.model_accuracy):.1f}, and " * equal_costs
        verdicts.append(
            f"Those rows are unlike the rest. On all {figures.rows:,}, {alone}the expert alone can't be costed."
        )
    return [*table, *verdicts]
