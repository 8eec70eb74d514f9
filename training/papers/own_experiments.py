"""The experiments behind this project's own figures, which are in neither paper."""

from training.papers.cells import Cell, Cells
from training.papers.grid import ExperimentSetting, Grid
from training.papers.measures import Measures, heading, print_table

_CALIBRATIONS = {"none": "uncalibrated", "holdout": "calibrated"}


def swap(grid: Grid, cells: Cells) -> None:
    """Compares one bundle, trained at the lowest c0 and served at each, with a bundle trained for each."""
    for setting in grid.chosen_settings(("cifar100-94",)).values():
        costs = grid.chosen_costs(setting.costs)
        for loss in dict.fromkeys(grid.losses or ("asm_plus",)):
            runs = [[_both(grid, cells, setting, seed, loss, c0) for c0 in costs] for seed in range(grid.seeds)]
            for name in _CALIBRATIONS.values():
                swapped = Measures(costs, [[run[0][name]] * len(costs) for run in runs]).cost()
                retrained = Measures(costs, [[both[name] for both in run] for run in runs]).cost()
                rows = {f"trained at {costs[0]:g}": swapped, "retrained": retrained, "difference": swapped - retrained}
                print_table(f"{heading(setting)}: system cost of {loss}, {name}", costs, rows)


def _both(grid: Grid, cells: Cells, setting: ExperimentSetting, seed: int, loss: str, c0: float) -> dict[str, Cell]:
    return {
        name: cells.cell(grid.config(setting, seed, loss=loss, c0=c0, calibration=calibration))
        for calibration, name in _CALIBRATIONS.items()
    }


def defaults(grid: Grid, cells: Cells) -> None:
    """Compares one bundle of the default loss, rule and calibration with the simpler things that a user could do."""
    for setting in grid.chosen_settings(("cifar100-94", "cifar10h")).values():
        costs = grid.chosen_costs(setting.costs)
        for loss in dict.fromkeys(grid.losses or (None,)):
            configs = [grid.config(setting, seed, loss=loss) for seed in range(grid.seeds)]
            found = Measures(costs, [[cell] * len(costs) for cell in map(cells.cell, configs)])
            rows = {
                "deferral": found.cost(),
                "tuned threshold": found.cost("confidence_threshold"),
                "difference": found.cost() - found.cost("confidence_threshold"),
                "model alone": found.cost("model_alone"),
                "expert alone": found.cost("expert_alone"),
                "deferred (%)": found.deferred(),
            }
            print_table(f"{heading(setting)}: system cost of {configs[0].loss_name}", costs, rows)
