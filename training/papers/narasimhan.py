"""The curves of Narasimhan et al., rebuilt from their supplement. Experts, networks and costs are our own choices."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from matplotlib.figure import Figure, SubFigure

from training.options.choices import RULES
from training.papers.cells import Cell, Cells
from training.papers.grid import ExperimentSetting, Grid
from training.papers.measures import Measures, heading, print_table

_RECIPE = "narasimhan-cifar"
_COSTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.6)
_LARGER = {"cpu": "timm:resnet50.a1_in1k", "gpu": "wrn28"}


class Method(NamedTuple):
    loss: str
    rule: str
    cost_in_loss: bool = False


# Methods that share a classifier stand together, so that it is trained once.
_METHODS = {
    "cost-sensitive CSS": Method("css", "loss", cost_in_loss=True),
    "cost-sensitive OvA": Method("cs_ova", "loss", cost_in_loss=True),
    "CSS + threshold": Method("css", "loss"),
    "CSS + rejector": Method("css", "rejector"),
    "OvA + threshold": Method("cs_ova", "loss"),
    "OvA + rejector": Method("cs_ova", "rejector"),
    "SOvA + threshold": Method("sova", "loss"),
    "SOvA + rejector": Method("sova", "rejector"),
    "CE + rejector": Method("plain", "rejector"),
    "CE + Chow": Method("plain", "chow"),
    "CE + expert confidence": Method("plain", "expert_confidence"),
}
_LOSSES = ("css", "cs_ova", "sova", "plain")
_STYLES = {"loss": "o-", "rejector": "^-.", "chow": "x:", "expert_confidence": "d:"}


def specialist(grid: Grid, cells: Cells) -> Figure:
    return _run(grid, cells, ("cifar10", "cifar100-94"), "resnet18", lambda setting, seed: setting)


def adaptive(grid: Grid, cells: Cells) -> Figure:
    """Runs adaptive inference: a small network defers to a larger one, which learnt from the same train rows."""

    def with_larger_model(setting: ExperimentSetting, seed: int) -> ExperimentSetting:
        method = {"loss": "plain", "rule": "chow", "calibration": "none", "expert": "column"}
        config = grid.config(setting, seed, _RECIPE, arch=grid.expert_arch or _LARGER[grid.preset], **method)
        return setting._replace(expert=cells.expert(config))

    return _run(grid, cells, ("cifar100-94",), "resnet8", with_larger_model)


def _run(
    grid: Grid,
    cells: Cells,
    usual: tuple[str, ...],
    gpu_arch: str,
    seeded: Callable[[ExperimentSetting, int], ExperimentSetting],
) -> Figure:
    if grid.preset == "gpu":
        grid = grid.model_copy(update={"arch": grid.arch or gpu_arch})
    settings, losses, costs = grid.chosen_settings(usual), grid.chosen_losses(_LOSSES), grid.chosen_costs(_COSTS)
    methods = {name: method for name, method in _METHODS.items() if method.loss in losses}
    figure = Figure((11, 4 * len(settings)), layout="constrained")
    for panel, setting in zip(figure.subfigures(len(settings), squeeze=False)[:, 0], settings.values(), strict=True):
        by_seed = [seeded(setting, seed) for seed in range(grid.seeds)]
        runs = [
            {name: list(_curve(grid, cells, own, seed, method, costs)) for name, method in methods.items()}
            for seed, own in enumerate(by_seed)
        ]
        found = {name: Measures(costs, [run[name] for run in runs]) for name in methods}
        title = f"{heading(by_seed[0])} (a reconstruction)"
        for label, measure in [("system cost", Measures.cost), ("deferred", Measures.deferred)]:
            print_table(f"{title}: {label}", costs, {name: measure(found[name]) for name in methods})
        _draw(panel, title, found)
    return figure


def _curve(
    grid: Grid, cells: Cells, setting: ExperimentSetting, seed: int, method: Method, costs: list[float]
) -> Iterator[Cell]:
    for c0 in costs:
        # A threshold needs no fit of its own at each cost.
        fitted_c0 = c0 if method.cost_in_loss or RULES[method.rule].depends_on_c0 else 0.0
        how = {"loss": method.loss, "rule": method.rule, "train_c0": c0 if method.cost_in_loss else 0.0}
        yield cells.cell(grid.config(setting, seed, _RECIPE, c0=fitted_c0, calibration="none", **how))


def _draw(panel: SubFigure, title: str, found: dict[str, Measures]) -> None:
    trade_off, risk = panel.subplots(1, 2)
    for name, measures in found.items():
        method = _METHODS[name]
        style = "s--" if method.cost_in_loss else _STYLES[method.rule]
        look = {"color": f"C{_LOSSES.index(method.loss)}", "markersize": 4, "linewidth": 1}
        trade_off.plot(measures.deferred().mean(0), measures.accuracy().mean(0), style, **look)
        risk.plot(measures.costs, measures.cost().mean(0), style, label=name, **look)
    trade_off.set(xlabel="Deferred (%)", ylabel="Accuracy (%)")
    risk.set(xlabel="c0", ylabel="System cost")
    risk.legend(fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    panel.suptitle(title)
