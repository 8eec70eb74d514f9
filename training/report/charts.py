"""The report's charts, as SVG. No user's text reaches them: that is set in HTML, which needs no font of ours."""

from collections.abc import Mapping, Sequence
from io import BytesIO

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from training.report.bootstrap import Estimate
from training.report.comparison import STRATEGIES
from training.report.diagnostics import Reliability
from training.report.evaluation import Evaluation

_LINES = {
    "deferral": ("#1d5fd1", "-"),
    "current_rule": ("#a23b9c", "-"),
    "confidence_threshold": ("#d97706", "-"),
    "model_alone": ("#334155", "--"),
    "expert_alone": ("#0f8a6c", "--"),
    "random": ("#94a3b8", "-."),
    "oracle": ("#94a3b8", ":"),
}
_INK = "#475569"
Series = Mapping[str, Sequence[Estimate]]


def charts(evaluation: Evaluation) -> dict[str, bytes]:
    with matplotlib.rc_context({"font.size": 10, "svg.hashsalt": "deferral", "text.color": _INK}):
        figures = {name: _reliability(name, each) for name, each in evaluation.reliability.items()}
        if evaluation.comparison:
            figures |= {"cost": _cost(evaluation), "accuracy": _accuracy(evaluation)}
        return {name: _svg(figure) for name, figure in figures.items()}


def _cost(evaluation: Evaluation) -> Figure:
    curve, label = evaluation.cost_curve, "c0, the price of a review"
    prices, names = [point.c0 for point in curve], list(curve[0].results)
    costs = {name: [point.results[name].system_cost for point in curve] for name in names}
    rivals: list[str] = [name for name in ("current_rule", "confidence_threshold") if name in names] or ["model_alone"]
    savings = {name: [saving for point in curve if (saving := point.results[name].saving)] for name in rivals}
    figure, left, right = _pair(prices, costs, savings)
    _dress(left, "System cost per 100 inputs (lower is better)", label)
    _dress(right, "What Deferral saves (above zero, it wins)", label)
    # The expert's line climbs without end, and would flatten the ones that matter.
    highest = max(each.high for name in ("deferral", "model_alone") for each in costs[name])
    left.set_ylim(0, 1.3 * max(highest, costs["expert_alone"][0].high, 1))
    for axes in (left, right):
        axes.axvline(evaluation.goals.c0, color=_INK, linewidth=0.6)
    return figure


def _accuracy(evaluation: Evaluation) -> Figure:
    curve, label = evaluation.accuracy_curve, "Inputs sent for review (%)"
    accuracies = {name: [point.accuracy[name] for point in curve] for name in STRATEGIES if name in curve[0].accuracy}
    leads = {"confidence_threshold": [point.lead["confidence_threshold"] for point in curve]}
    figure, left, right = _pair([point.deferral_rate for point in curve], accuracies, leads)
    _dress(left, "Accuracy, % (higher is better)", label)
    _dress(right, "Deferral's lead over a threshold, in points", label)
    if evaluation.comparison and (rule := evaluation.comparison.results.get("current_rule")):
        colour, name = _LINES["current_rule"][0], STRATEGIES["current_rule"]
        left.plot(rule.deferral_rate, rule.accuracy.value, "o", color=colour, label=name, zorder=5)
    return figure


def _pair(across: Sequence[float], levels: Series, differences: Series) -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(9.6, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=[5, 4])
    for axes, series in [(left, levels), (right, differences)]:
        axes.margins(x=0)
        for name, points in series.items():
            (colour, style), ours = _LINES[name], name == "deferral"
            values, lows, highs = zip(*((each.value, each.low, each.high) for each in points), strict=True)
            axes.plot(across, values, style, color=colour, label=STRATEGIES[name], lw=1.4 + ours, zorder=2 + ours)
            axes.fill_between(across, lows, highs, color=colour, alpha=0.14 if style == "-" else 0.05, linewidth=0)
    right.axhline(0, color=_INK, linewidth=1)
    return figure, left, right


def _reliability(name: str, reliability: Reliability) -> Figure:
    figure = Figure(figsize=(4.6, 3.8), layout="constrained")
    axes, bins = figure.subplots(), reliability.bins
    predicted, observed = [each.predicted for each in bins], [each.observed for each in bins]
    ends = [min(*predicted, *(each.low for each in observed)), max(*predicted, *(each.high for each in observed))]
    axes.plot(ends, ends, ":", color=_INK, linewidth=1)
    errors = [[each.value - each.low for each in observed], [each.high - each.value for each in observed]]
    colour = _LINES["deferral" if name == "confidence" else "expert_alone"][0]
    axes.errorbar(predicted, [each.value for each in observed], errors, fmt="o", color=colour, markersize=5)
    _dress(axes, f"Is the {'model' if name == 'confidence' else 'expert'} right?", "Predicted chance (%)")
    axes.set_ylabel("Share that was right (%)", color=_INK)
    return figure


def _dress(axes: Axes, title: str, across: str) -> None:
    axes.set_title(title, loc="left", fontsize=11, color="#0f172a")
    axes.set_xlabel(across, color=_INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color("#cbd5e1")
    axes.tick_params(length=0, pad=5, labelcolor=_INK)
    axes.grid(axis="y", color="#e8edf3")
    axes.set_axisbelow(True)


def _svg(figure: Figure) -> bytes:
    handles, labels = figure.axes[0].get_legend_handles_labels()
    if handles:
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    file = BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()
