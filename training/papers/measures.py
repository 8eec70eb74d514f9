"""An experiment's figures over seeds and costs, and their Markdown tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from training.papers.cells import Cell
from training.papers.grid import ExperimentSetting


@dataclass(frozen=True)
class Measures:
    """One method's figures, in percent. `cells` and every measure are [seeds, costs]."""

    costs: Sequence[float]
    cells: Sequence[Sequence[Cell]]

    def cost(self, strategy: str = "deferral") -> NDArray[np.float64]:
        return self._each(lambda cell, c0: cell.at(c0).system_cost[strategy])

    def deferred(self) -> NDArray[np.float64]:
        return self._each(lambda cell, c0: 100 * cell.at(c0).deferral_rate)

    def classifier_error(self) -> NDArray[np.float64]:
        return self._each(lambda cell, c0: 100 * (1 - cell.at(c0).model_accuracy))

    def accuracy(self) -> NDArray[np.float64]:
        return 100 * self._each(Cell.accuracy)

    def _each(self, measure: Callable[[Cell, float], float]) -> NDArray[np.float64]:
        return np.array([[measure(*pair) for pair in zip(seed, self.costs, strict=True)] for seed in self.cells])


def mean_and_error(by_seed: ArrayLike) -> str:
    """Returns the mean and its standard error as text. One seed has no standard error."""
    values = np.asarray(by_seed, np.float64)
    mean = f"{values.mean():z.2f}"
    return f"{mean} ({values.std(ddof=1) / np.sqrt(len(values)):.2f})" if len(values) > 1 else mean


def heading(setting: ExperimentSetting) -> str:
    kind, *detail = setting.expert.split(":")
    if kind == "specialist":
        return f"{setting.title}, simulated expert {float(detail[1]):.0%} right on {detail[0]} classes"
    return f"{setting.title}, {'a larger model as expert' if kind == 'model' else 'answers from the table'}"


def print_table(title: str, costs: Sequence[float], rows: Mapping[str, NDArray[np.float64]]) -> None:
    """Prints a Markdown table. Each row is [seeds, costs], and gains its mean over the costs."""
    lines = [["c0", *(f"{c0:g}" for c0 in costs), "Mean"]]
    lines += [[name, *map(mean_and_error, [*values.T, values.mean(1)])] for name, values in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    seeds = len(next(iter(rows.values())))
    print(f"\n{title}; {f'mean (standard error) of {seeds} seeds' if seeds > 1 else 'one seed'}\n")
    for line in lines:
        print("| " + " | ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)) + " |", flush=True)
