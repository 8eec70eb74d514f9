"""An evaluation for the terminal."""

import json
import textwrap
from collections.abc import Sequence

from training.evaluation.bootstrap import BootstrapEstimate
from training.evaluation.comparison import STRATEGIES, StrategyComparison
from training.report.against import Against
from training.report.c0_advice import C0Setting
from training.report.evaluation import Evaluation
from training.report.experts import EXPERTS_SHOWN, ExpertResult
from training.report.guarantee import Guarantee
from training.report.money import CostUnit

_WIDTH = 110
# The room that the experts' table leaves for a name. A longer one has a line to itself.
_NAME_WIDTH = 31


def as_text(evaluation: Evaluation) -> str:
    goals, answered = evaluation.goals, evaluation.rows["test_answered"]
    c0 = f"c0 = {goals.c0:g}" if goals.c0_given else f"the bundle's c0 = {goals.c0:g}"
    who = "Experts" if evaluation.experts else "Expert"
    heading = f"{evaluation.bundle} on {evaluation.data} at {c0}. {who}: {evaluation.expert}."
    lines = [_wrap(heading) if evaluation.experts else heading]
    lines += map(_wrap, evaluation.terms)
    if evaluation.guarantee:
        lines += ["", *_guarantee(evaluation.guarantee)]
    if evaluation.against:
        lines += ["", *_against(evaluation.against, evaluation)]
    for verdict in filter(None, [evaluation.verdict, evaluation.rule_verdict]):
        lines += ["", f"{verdict.headline}.", *(_wrap(reason, "  ") for reason in verdict.reasons)]
        lines += [_wrap(f"What to do: {verdict.advice}", "  ")] * bool(verdict.advice)
    if evaluation.cautions:
        lines += ["", *(_wrap(f"Caution: {caution}") for caution in evaluation.cautions)]
    if evaluation.comparison:
        scope = f"On the {answered:,} test rows that the expert answered"
        scope += ", but for the share of all rows that is deferred:"
        lines += ["", scope] if evaluation.partly_answered else [""]
        lines += _table(evaluation.comparison, evaluation)
        lines += map(_wrap, [*evaluation.rivals, *evaluation.estimation])
        lines += ["", *_experts(evaluation.experts, evaluation.measure, goals.unit)] if evaluation.experts else []
    else:
        lines += ["", f"The model alone is right on {_span(evaluation.model_accuracy, '.1f', '%')}."]
    if evaluation.settings:
        advice = [
            line
            for each in evaluation.settings
            for line in _setting(each, evaluation.measure, partly_answered=evaluation.partly_answered)
        ]
        lines += ["", f"Which c0 to set{', by estimates that promise nothing' * bool(goals.guarantee)}:", *advice]
    return "\n".join([*lines, "", *map(_wrap, evaluation.notices)])


def _wrap(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, indent, indent, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text)


def _span(estimate: BootstrapEstimate, style: str, unit: str = "") -> str:
    return f"{estimate.value:{style}}{unit} ({estimate.low:{style}} to {estimate.high:{style}})"


def _cost(estimate: BootstrapEstimate, unit: CostUnit, sign: str = "") -> str:
    return _span(estimate.times(unit.scale), unit.style(sign))


def _guarantee(found: Guarantee) -> list[str]:
    lines = [_wrap(f"{found.headline}."), _wrap(found.statement, "  ")]
    if found.certified:
        lines += [_wrap(f"{title}: {text}", "  ") for title, text in found.basis.items()]
        lines += [f"  Policy: {json.dumps(found.policy)}", "  It assumes:"]
        lines += [f"  - {_wrap(each, '    ').lstrip()}" for each in found.assumptions]
    return lines


def _against(found: Against, evaluation: Evaluation) -> list[str]:
    differ = (
        f"On {found.rows:,} rows that neither was fitted on, the models' labels differ on {found.labels_differ:.1f}%,"
        f" and just one of the two asks an expert on {found.decisions_differ:.1f}%."
    )
    width = max(10, len(evaluation.bundle) + 2, len(found.bundle) + 2)
    lines = [f"{found.headline}.", _wrap(differ, "  ")]
    lines.append(f"  {'':<26}{evaluation.bundle:>{width}}{found.bundle:>{width}}{'difference':>28}")
    for title, pair, unit, _ in found.table(evaluation.measure):
        shown = CostUnit() if unit else evaluation.goals.unit
        both = "".join(f"{shown.written(each):>{width - 1}}{unit:1}" for each in (pair.this, pair.other))
        lines.append(f"  {title:<26}{both} {_cost(pair.difference, shown, '+'):>27}")
    return lines + [_wrap(each, "  ") for each in found.notes]


def _table(comparison: StrategyComparison, evaluation: Evaluation) -> list[str]:
    unit, results = evaluation.goals.unit, comparison.ranked
    costs = _column("system cost", [_cost(each.system_cost, unit) for each in results.values()])
    savings = _column(
        "Deferral saves", [_cost(each.saving, unit, "+") if each.saving else "" for each in results.values()]
    )
    lines = [f"{'':<28}{costs[0]}{evaluation.measure:>10}{'deferred':>10}{savings[0]}"]
    for (name, result), cost, saving in zip(results.items(), costs[1:], savings[1:], strict=True):
        rates = f"{result.accuracy.value:>9.1f}%{result.deferral_rate:>9.1f}%"
        lines.append(f"{STRATEGIES[name]:<28}{cost}{rates}{saving}".rstrip())
    wrong = "wrong answers" if evaluation.measure == "accuracy" else "disagreements"
    mistakes = "the cost of mistakes" if evaluation.goals.costs else wrong
    per_100 = f"{'in money ' * bool(unit.mistake_value)}per 100 inputs"
    lines.append(f"System cost is {mistakes} plus c0 for each review, {per_100}. Brackets hold 95% intervals.")
    if evaluation.watched_class is not None and (evaluation.rivals or evaluation.goals.current_band):
        lines += ["", f"{f'For {evaluation.watched_class[:20]!r}':<28}{'recall':>10}{'precision':>12}"]
        lines += [
            f"{STRATEGIES[name]:<28}{_percent(each.recall):>10}{_percent(each.precision):>12}"
            for name, each in results.items()
            if name not in ("random", "oracle")
        ]
        lines += [""] * bool(evaluation.rivals)
    return lines


def _column(title: str, cells: Sequence[str]) -> list[str]:
    """Returns the title and the cells at one width, which sums of money may need more of."""
    width = 3 + max(map(len, [title, *cells]))
    return [each.rjust(width) for each in (title, *cells)]


def _percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1f}%"


def _experts(experts: Sequence[ExpertResult], measure: str, unit: CostUnit) -> list[str]:
    shown = experts[:EXPERTS_SHOWN]
    width = min(max(20, *(len(each.name) + 1 for each in shown)), _NAME_WIDTH)
    titles = f"{'c0':>7}{'asked':>8}{measure:>10}{'when asked':>12}"
    costs = _column("cost without", [unit.written(each.cost_without.value) for each in shown])
    savings = _column("so it saves", [_cost(each.saving, unit, "+") for each in shown])
    lines = [f"{'Expert':<{width}}{titles}{costs[0]}{savings[0]}"]
    for each, cost, saving in zip(shown, costs[1:], savings[1:], strict=True):
        accuracies = (
            f"{_percent(each.accuracy.value if each.accuracy else None):>10}{_percent(each.accuracy_when_asked):>12}"
        )
        name = each.name.ljust(width) if len(each.name) < width else f"{each.name}\n{' ' * width}"
        lines.append(f"{name}{each.c0:>7g}{each.share:>7.1f}%{accuracies}{cost}{saving}")
    more = len(experts) - EXPERTS_SHOWN
    return lines + [f"The JSON has the other {more:,}."] * (more > 0)


def _setting(setting: C0Setting, measure: str, *, partly_answered: bool) -> list[str]:
    """Returns a setting's lines.

    Rates are of all rows and accuracies of the answered ones, so where those differ each has a line of its own.
    """
    start = f"  {setting.title}: {'' if setting.reachable else 'nearest is '}c0 = {setting.c0}"
    rate = f"defers {setting.deferral_rate.value:.1f}%"
    accuracy = f"{measure} {_span(setting.accuracy, '.1f', '%')}" if setting.accuracy else ""
    rate_change, accuracy_change = (
        _span(each, "+.1f") if each else "" for each in (setting.deferral_rate_change, setting.accuracy_change)
    )
    if partly_answered:
        parts = [("all rows", rate, rate_change), ("the answered rows", accuracy, accuracy_change)]
        lines = [start] + [
            f"    on {rows}: {figure}" + (f"; points against your rule: {change}" if change else "")
            for rows, figure, change in parts
            if figure
        ]
    else:
        lines = [f"{start} {rate}, {accuracy}"]
        if rate_change:
            lines.append(f"    points against your rule: reviews {rate_change}, {measure} {accuracy_change}")
    lines += [f"    with c0 = {c0:g} for {name!r}" for name, c0 in setting.expert_c0.items()]
    return [*lines, _wrap(setting.note, "    ")] if setting.note else lines
