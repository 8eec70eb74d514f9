"""An evaluation for the terminal."""

import textwrap

from training.report.bootstrap import Estimate
from training.report.comparison import STRATEGIES, Comparison
from training.report.evaluation import Evaluation
from training.report.settings import Setting

_WIDTH = 110


def as_text(evaluation: Evaluation) -> str:
    lines = [f"{evaluation.bundle} on {evaluation.data} at c0 = {evaluation.goals.c0:g}. Expert: {evaluation.expert}."]
    for verdict in filter(None, [evaluation.rule_verdict, evaluation.verdict]):
        lines += ["", f"{verdict.headline}.", *(_wrap(reason, "  ") for reason in verdict.reasons)]
    if evaluation.cautions:
        lines += ["", *(_wrap(f"Caution: {caution}") for caution in evaluation.cautions)]
    if evaluation.comparison:
        lines += ["", *_table(evaluation.comparison)]
    else:
        lines += ["", f"The model alone is right on {_span(evaluation.model_accuracy, '.1f', '%')}."]
    if evaluation.settings:
        lines += ["", "Which c0 to set:", *(line for each in evaluation.settings for line in _setting(each))]
    return "\n".join([*lines, "", *map(_wrap, evaluation.notices)])


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _span(estimate: Estimate, style: str, unit: str = "") -> str:
    return f"{estimate.value:{style}}{unit} ({estimate.low:{style}} to {estimate.high:{style}})"


def _table(comparison: Comparison) -> list[str]:
    lines = [f"{'':<28}{'system cost':>25}{'accuracy':>10}{'deferred':>10}{'Deferral saves':>29}"]
    for name, result in comparison.results.items():
        saving = _span(result.saving, "+.2f") if result.saving else ""
        figures = f"{_span(result.system_cost, '.2f'):>25}{result.accuracy.value:>9.1f}%{result.deferral_rate:>9.1f}%"
        lines.append(f"{STRATEGIES[name]:<28}{figures}{saving:>29}".rstrip())
    return [
        *lines,
        "System cost is wrong answers plus c0 for each review, per 100 inputs. Brackets hold 95% intervals.",
    ]


def _setting(setting: Setting) -> list[str]:
    outcome = f"defers {setting.deferral_rate.value:.1f}%"
    if setting.accuracy:
        outcome += f", accuracy {_span(setting.accuracy, '.1f', '%')}"
    lines = [f"  {setting.title}: {'' if setting.reachable else 'nearest is '}c0 = {setting.c0} {outcome}"]
    if setting.deferral_rate_change and setting.accuracy_change:
        rate, accuracy = _span(setting.deferral_rate_change, "+.1f"), _span(setting.accuracy_change, "+.1f")
        lines.append(f"    points against your rule: reviews {rate}, accuracy {accuracy}")
    return [*lines, _wrap(setting.note, "    ")] if setting.note else lines
