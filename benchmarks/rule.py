"""python -m benchmarks.rule: the CPU time that the rule takes for each input, with five simulated experts."""

import time
import timeit
from functools import partial

import numpy as np

from benchmarks.serving.figures import print_table
from model_store.rule import Pricing, Rule, ranked
from model_store.rule.channels import Beliefs, Channels
from model_store.rule.costs import CostTable
from model_store.rule.rule import GRAPH_COLUMNS
from training.gain.answers import CheckedAnswers
from training.gain.channels.confusion import ConfusionCounts

_EXPERTS = 5
_ANSWERS = 20_000
_ACCURACY = 0.8
_BATCHES = (1, 32)


def simulated(classes: int, random: np.random.Generator) -> Channels:
    """Returns channels, counted as a fit counts them, of experts who mistake a class for one of the next ten."""
    experts, truths = (random.integers(count, size=_ANSWERS) for count in (_EXPERTS, classes))
    given = (truths + (random.random(_ANSWERS) > _ACCURACY) * random.integers(1, 11, _ANSWERS)) % classes
    confusion, every = (
        ConfusionCounts(CheckedAnswers(experts, np.arange(_ANSWERS), truths, given), _EXPERTS, classes),
        np.arange(classes),
    )
    logs = np.array([confusion.mistakes(np.full(classes, expert), every) for expert in range(_EXPERTS)])
    logs[:, every, every] = np.log((classes - 1) * _ACCURACY / (1 - _ACCURACY))
    return Channels(list("abcde"), logs)


def microseconds(channels: Channels, costs: CostTable | None, combine: bool, batch: int) -> float:
    random, classes = np.random.default_rng(0), channels.classes
    skill, lean = (random.normal(size=shape) for shape in [(batch, _EXPERTS), (batch, _EXPERTS, classes)])
    beliefs = Beliefs(random.dirichlet(np.full(classes, 0.05), batch), skill, lean)
    outputs = np.pad(beliefs.packed(), [(0, 0), (GRAPH_COLUMNS, 0)])
    rule = Rule(list(map(str, range(classes))), channels, Pricing(0.1, costs, combine))

    def decide() -> None:
        ranked(rule.assess(outputs).gains, rule.c0s)

    return 1e6 * float(np.median(timeit.repeat(decide, timer=time.process_time, number=1, repeat=21))) / batch


def main() -> None:
    rows = []
    for classes in (77, 1000):
        channels, names = simulated(classes, np.random.default_rng(0)), [str(each) for each in range(classes)]
        tables = {"equal": None, "a table": {name: {"0": 10.0} for name in names[1:]}, "distance": "distance"}
        for title, table in tables.items():
            timed = partial(microseconds, channels, table)
            times = [f"{timed(combine, batch):,.0f}" for combine in (False, True) for batch in _BATCHES]
            rows.append([f"{classes:,}", title, *times])
    header = ["Classes", "Costs", "Alone", "In a batch of 32", "Combining: alone", "Combining: in a batch of 32"]
    print_table("The rule, in microseconds for each input", header, rows)


if __name__ == "__main__":
    main()
