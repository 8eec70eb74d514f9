"""Tables 2 and 3 and Figure 1 of Liu et al.: each loss, with and without label smoothing, trained at each cost."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from training.losses import LOSSES
from training.papers.cells import Cells
from training.papers.grid import ExperimentSetting, Grid
from training.papers.measures import Measures, heading, print_table

_SETTINGS = ("cifar100-94", "cifar100-75", "cifar10-augmented", "cifar10-unaugmented")
_LOSSES = ("asm_plus", "asm", "ce_plus", "ce", "ova_plus", "ova")


def run(grid: Grid, cells: Cells) -> Figure:
    settings, losses = grid.chosen_settings(_SETTINGS), grid.chosen_losses(_LOSSES)
    figure = Figure((5.5 * len(settings), 3.8), layout="constrained")
    for axes, setting in zip(figure.subplots(1, len(settings), squeeze=False)[0], settings.values(), strict=True):
        costs, title = grid.chosen_costs(setting.costs), heading(setting)
        found = {loss: _measure(grid, cells, setting, loss, costs) for loss in losses}
        print_table(f"{title}: system error", costs, {loss: found[loss].cost() for loss in losses})
        print_table(f"{title}: coverage", costs, {loss: 100 - found[loss].deferred() for loss in losses})
        print_table(f"{title}: classifier error", costs, {loss: found[loss].classifier_error() for loss in losses})
        _draw(axes, title, found)
    return figure


def _measure(grid: Grid, cells: Cells, setting: ExperimentSetting, loss: str, costs: list[float]) -> Measures:
    by_seed = [
        [cells.cell(grid.config(setting, seed, loss=loss, c0=c0, calibration="none")) for c0 in costs]
        for seed in range(grid.seeds)
    ]
    return Measures(costs, by_seed)


def _draw(axes: Axes, title: str, found: dict[str, Measures]) -> None:
    for loss, measures in found.items():
        style = "s--" if LOSSES[loss].smooths_labels else "o-"
        colour = f"C{_LOSSES.index(loss) // 2}"
        axes.plot(measures.costs, measures.classifier_error().mean(0), style, color=colour, label=loss, markersize=4)
        axes.set_xticks(measures.costs)
    axes.set(xlabel="c0", ylabel="Classifier error (%)")
    axes.set_title(title, fontsize="medium")
    axes.legend(fontsize="small")
