"""An evaluation as one HTML file that loads nothing else.

Its charts are SVG. Their titles, legends and users' text are set in HTML, which wraps and needs no font.
"""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import cast

import jinja2
import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from training.evaluation.bootstrap import BootstrapEstimate
from training.evaluation.comparison import STRATEGIES
from training.evaluation.strategies import RIVALS
from training.input_kinds import TRAINING_KINDS, Excerpt, Picture
from training.report.diagnostics import Reliability
from training.report.evaluation import Evaluation
from training.report.experts import EXPERTS_SHOWN
from training.report.money import CostUnit
from training.report.row_choice import Trial

_CLASSES_SHOWN = 20
_LINES = {
    "deferral": ("#4349d6", "solid"),
    "current_rule": ("#a23b9c", "solid"),
    "simple_rule": ("#b42318", "solid"),
    "confidence_threshold": ("#d97706", "solid"),
    "model_alone": ("#334155", "dashed"),
    "expert_alone": ("#0f8a6c", "dashed"),
    "random": ("#94a3b8", "dashed"),
    "oracle": ("#94a3b8", "dotted"),
}
_INK = "#475569"
# Text is sized against the chart's width, so a chart is narrow enough to be read when it fills a phone.
_INCHES, _FONT_POINTS = (4.2, 3.4), 11
Series = Mapping[str, Sequence[BootstrapEstimate]]


@dataclass(frozen=True)
class LegendEntry:
    """An entry of a legend. Its style is one of CSS's for a border, or `point`."""

    label: str
    colour: str
    style: str


@dataclass(frozen=True)
class Chart:
    title: str
    svg: bytes
    legend: list[LegendEntry]


def as_html(evaluation: Evaluation, trial: Trial) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("training.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    classes, half = evaluation.classes, _CLASSES_SHOWN // 2
    return templates.get_template("report.html").render(
        vars(evaluation),
        data_name=Path(evaluation.data).name or evaluation.data,
        strategies=STRATEGIES,
        rival_names=RIVALS,
        unit=evaluation.goals.unit,
        plain=CostUnit(),
        agreeing=evaluation.measure == "agreement",
        partly_answered=evaluation.partly_answered,
        shown_experts=evaluation.experts[:EXPERTS_SHOWN],
        charts=charts(evaluation),
        data_url=_data_url,
        shown_classes=classes if len(classes) <= _CLASSES_SHOWN else classes[:half] + classes[-half:],
        inputs=_thumbnails(trial, sorted({each.index for group in evaluation.examples.values() for each in group})),
    )


def _thumbnails(trial: Trial, rows: Sequence[int]) -> dict[int, str | Excerpt | Mapping[str, object]]:
    """Returns these inputs as the page shows them. They are read together, since each reading goes through the file."""
    spec = trial.bundle.manifest.input
    shown = (TRAINING_KINDS[spec.kind].thumbnail(raw, spec) for raw in trial.dataset.inputs.raw(rows))
    return {
        row: _data_url("image/png", each.png) if isinstance(each, Picture) else each
        for row, each in zip(rows, shown, strict=True)
    }


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def charts(evaluation: Evaluation) -> dict[str, list[Chart]]:
    with matplotlib.rc_context({"font.size": _FONT_POINTS, "svg.hashsalt": "deferral", "text.color": _INK}):
        drawn = {
            name: [_reliability_chart(name, each, evaluation.measure)] for name, each in evaluation.reliability.items()
        }
        if evaluation.comparison:
            drawn["cost"] = _cost_charts(evaluation)
        if evaluation.accuracy_curve:
            drawn["accuracy"] = _accuracy_charts(evaluation)
        return drawn


def _cost_charts(evaluation: Evaluation) -> list[Chart]:
    curve, unit, label = evaluation.cost_curve, evaluation.goals.unit, "c0, the price of a review"
    prices, names = [point.c0 for point in curve], list(curve[0].results)
    costs = {name: [point.results[name].system_cost.times(unit.scale) for point in curve] for name in names}
    savings = [saving.times(unit.scale) for point in curve if (saving := point.results[point.rival].saving)]
    levels, differences = _lines(prices, costs, label), _difference(prices, savings, label)
    # The expert's line climbs without end, and would flatten the ones that matter.
    highest = max(each.high for name in ("deferral", "model_alone") for each in costs[name])
    levels.set_ylim(0, 1.3 * max(highest, costs["expert_alone"][0].high, unit.scale))
    for axes in (levels, differences):
        axes.axvline(evaluation.goals.c0, color=_INK, linewidth=0.6)
    return [
        Chart("Cost per 100 inputs", _svg(levels), _legend(costs)),
        Chart("Saving against the cheapest rival", _svg(differences), []),
    ]


def _accuracy_charts(evaluation: Evaluation) -> list[Chart]:
    curve, label = evaluation.accuracy_curve, "Inputs sent for review (%)"
    rates = [point.deferral_rate for point in curve]
    accuracies = {name: [point.accuracy[name] for point in curve] for name in STRATEGIES if name in curve[0].accuracy}
    leads = [point.lead["confidence_threshold"] for point in curve]
    levels, legend = _lines(rates, accuracies, label), _legend(accuracies)
    # The cost curve's rates are of the answered rows, like this curve's.
    at_c0 = next(each for each in evaluation.cost_curve if each.c0 == evaluation.goals.c0)
    if rule := at_c0.results.get("current_rule"):
        colour = _LINES["current_rule"][0]
        levels.plot(rule.deferral_rate, rule.accuracy.value, "o", color=colour, zorder=5)
        legend.append(LegendEntry(STRATEGIES["current_rule"], colour, "point"))
    return [
        Chart(f"{evaluation.measure.capitalize()}, % (higher is better)", _svg(levels), legend),
        Chart("Deferral's lead over a threshold, in points", _svg(_difference(rates, leads, label)), []),
    ]


def _lines(x: Sequence[float], series: Series, label: str) -> Axes:
    axes = _axes(label)
    axes.margins(x=0)
    for name, points in series.items():
        (colour, style), is_deferral = _LINES[name], name == "deferral"
        values = [each.value for each in points]
        axes.plot(x, values, linestyle=style, color=colour, lw=1.4 + is_deferral, zorder=2 + is_deferral)
    return axes


def _difference(x: Sequence[float], points: Sequence[BootstrapEstimate], label: str) -> Axes:
    axes = _lines(x, {"deferral": points}, label)
    lows, highs = [each.low for each in points], [each.high for each in points]
    axes.fill_between(x, lows, highs, color=_LINES["deferral"][0], alpha=0.16, linewidth=0)
    axes.axhline(0, color=_INK, linewidth=1)
    return axes


def _legend(series: Series) -> list[LegendEntry]:
    return [LegendEntry(STRATEGIES[name], *_LINES[name]) for name in series]


def _reliability_chart(name: str, reliability: Reliability, measure: str) -> Chart:
    axes, bins = _axes("Predicted chance (%)"), reliability.bins
    predicted, observed = [each.predicted for each in bins], [each.observed for each in bins]
    ends = [min(*predicted, *(each.low for each in observed)), max(*predicted, *(each.high for each in observed))]
    axes.plot(ends, ends, ":", color=_INK, linewidth=1)
    errors = [[each.value - each.low for each in observed], [each.high - each.value for each in observed]]
    colour = _LINES["deferral" if name == "confidence" else "expert_alone"][0]
    axes.errorbar(predicted, [each.value for each in observed], errors, fmt="o", color=colour, markersize=5)
    who = "model" if name == "confidence" else "expert"
    title, did = (
        (f"Is the {who} right?", "was right") if measure == "accuracy" else (f"Does the {who} agree?", "agreed")
    )
    axes.set_ylabel(f"Share that {did} (%)", color=_INK)
    return Chart(title, _svg(axes), [])


def _axes(x_label: str) -> Axes:
    axes = Figure(figsize=_INCHES, layout="constrained").subplots()
    axes.locator_params(axis="x", nbins=6)
    axes.set_xlabel(x_label, color=_INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#cbd5e1")
    axes.tick_params(length=0, pad=5, labelcolor=_INK)
    axes.grid(axis="y", color="#e8edf3")
    axes.set_axisbelow(True)
    return axes


def _svg(axes: Axes) -> bytes:
    file = BytesIO()
    cast(Figure, axes.figure).savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
    return file.getvalue()
