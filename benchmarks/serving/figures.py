"""Rounds of measurements, and the Markdown that shows them."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from benchmarks.serving.load import Load

T = TypeVar("T")


def interleaved(measures: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each round takes them all in turn, so that a slow spell of the machine falls on all alike."""
    results: dict[str, list[T]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(measure())
    return results


def median_rate(loads: Iterable[Load]) -> float:
    return statistics.median(load.rate for load in loads)


def spread(values: Iterable[float]) -> str:
    """The median, with the range."""
    values = [value for value in values if not math.isnan(value)]
    if not values:
        return ""
    decimals = 0 if statistics.median(values) >= 100 else 1
    middle, low, high = (f"{each(values):,.{decimals}f}" for each in (statistics.median, min, max))
    return f"{middle} ({low}–{high})" if len(values) > 1 else middle


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(map(str, line))} |" for line in lines), sep="\n", flush=True)
