"""What a fit prints of its result: the experts' channels, and the held-out figures."""

import textwrap
from collections.abc import Sequence
from typing import Literal

import numpy as np

from model_store.manifest import FittedExpert, HeldOut, Manifest
from training.evaluation.strategies import cheapest_first
from training.fitting.fitted_model import FittedModel
from training.gain.channels.dependence import USUAL_SHARE
from training.gain.channels.learning import LearntChannels

_WIDTH = 110
_SPLITS: tuple[Literal["validation", "test"], ...] = ("validation", "test")
# With fewer answers than this, the team's count for more than an expert's own.
_FEW = 30
_EXPERTS_SHOWN = 30
# A pair is named if its share of repeats is this far above the mean.
_CLEARLY_MORE = 0.1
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


def full_summary(fitted: FittedModel, manifest: Manifest) -> str:
    """Returns all that a fit says once it is published: its figures, what a lower precision lost, and any warnings."""
    asked_rows, agreement = len(fitted.test.where_asked()) if fitted.test else 0, fitted.labels_are_answers
    parts = [
        summary(
            manifest,
            asked_rows,
            fitted.unsettled_rivals(),
            fitted.explanations(),
            labels_are_answers=agreement,
            whole_log=fitted.whole_log is not None,
        )
    ]
    if fitted.slower or manifest.precision != "fp32":
        parts.append(_accuracy_lost(fitted))
    warnings = filter(None, [fitted.bias_warning(), *manifest.cautions])
    return "\n".join([*parts, *(f"Warning: {each}" for each in warnings)])


def summary(
    manifest: Manifest,
    asked_rows: int,
    unsettled: frozenset[str] = frozenset(),
    explanations: Sequence[str] = (),
    *,
    labels_are_answers: bool = False,
    whole_log: bool = False,
) -> str:
    """Returns the held-out figures in words.

    `asked_rows` counts the test rows that have an answer from the expert. They can't judge the `unsettled` rivals.
    """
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


def _accuracy_lost(fitted: FittedModel) -> str:
    config, measure = fitted.config, "agreement" if fitted.labels_are_answers else "accuracy"
    what, against = ("--fast", "the fit without it") if config.fast else (config.precision, "fp32")
    lines = [
        f"{what} {'gains' if each.lost < 0 else 'loses'} {abs(each.lost):.2f} points of {measure} against {against} on"
        f" {each.rows:,} {split} rows: {each.slower:.2f}% to {each.quicker:.2f}%."
        for split in _SPLITS[config.fast :]  # Its search has shown the tuning rows.
        if (each := fitted.against_slower(split))
    ]
    unmeasured = f"With no {'test rows' if config.fast else 'data'}, the accuracy that {what} loses wasn't measured."
    return "\n".join(["", *(lines or [unmeasured])])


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
    ahead = [name for name in cheapest_first(costs) if costs[name] <= costs["deferral"]]
    verdicts = [_RIVALS[name] for name in ahead if name not in unsettled][:1]  # Only the cheapest is worth advising.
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


def channel_report(learnt: LearntChannels) -> str | None:
    """Returns what was learnt of each expert, in words, or None if there are no answers."""
    answers = learnt.answers
    if not len(answers.rows):
        return None
    names = learnt.channels.names
    counts = np.bincount(answers.experts, minlength=len(names))
    right = np.bincount(answers.experts, answers.given == answers.truths, minlength=len(names))
    team = len(names) > 1
    lines = ["The experts:" if team else "The expert:"]
    for expert in np.sort(np.argsort(-counts, kind="stable")[:_EXPERTS_SHOWN]):
        count = int(counts[expert])
        seen = f"{count:,} answer{'s' * (count != 1)}" + (f", {right[expert] / count:.1%} right" if count else "")
        borrowed = f": {'mostly ' * bool(count)}the team's channel" if team and count < _FEW else ""
        lines.append(f"  {names[expert]!r} ({seen}){borrowed}")
    if len(names) > _EXPERTS_SHOWN:
        lines.append(f"  and {len(names) - _EXPERTS_SHOWN:,} more, with fewer answers")
    return "\n".join([*lines, _channel_terms(learnt), *([_repeats(learnt)] if team else [])])


def _channel_terms(learnt: LearntChannels) -> str:
    team = len(learnt.channels.names) > 1
    if not learnt.shared:
        return f"{'Each' if team else 'It'} has one accuracy for every input."
    described = f"{'Their' if team else 'Its'} answers depend on {_listed(learnt.shared)}"
    if not team or learnt.own == learnt.shared:
        return f"{described}."
    return f"{described}, in the same way for all" + (f" but for {_listed(learnt.own)}." if learnt.own else ".")


def _repeats(learnt: LearntChannels) -> str:
    if np.bincount(learnt.answers.rows).max() < 2:
        return (
            f"No row has two answers, so in a chain each is taken to repeat an earlier answer up to {USUAL_SHARE:.0%}"
            " of the time.\nTo learn the real share, have several experts answer the same rows."
        )
    names, odds = learnt.channels.names, learnt.channels.dependence.repeat_odds
    shares = odds / (1 + odds)
    earlier, later = np.unravel_index(shares.argmax(), shares.shape)
    usual = shares.sum() / (shares.size - len(names))
    line = f"In a chain, one repeats an earlier answer, right or wrong, {usual:.0%} of the time."
    if shares.max() < usual + _CLEARLY_MORE:
        return line
    return f"{line}\nThe most is {shares.max():.0%}, for {names[later]!r} after {names[earlier]!r}."


def _listed(words: tuple[str, ...]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
