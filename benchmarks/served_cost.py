"""python -m benchmarks.served_cost NAME: the system cost of a bundle's test rows, as a real service decides them.

It gives the mean over the name's versions, which are meant to differ in their seed alone, beside the simple rules.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.results.serving import served
from model_store.rule import Pricing
from model_store.rule.costs import read_costs
from model_store.store import Store
from training.evaluation.comparison import compare
from training.evaluation.pricing import bundle_rule
from training.report.row_choice import prepare

_RIVALS = ("simple_rule", "confidence_threshold", "model_alone")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.served_cost", description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--store", type=Store, default=Store("models"))
    parser.add_argument("--c0", type=float, nargs="+", default=[0.02, 0.05, 0.1, 0.2])
    parser.add_argument("--costs", type=read_costs)
    parser.add_argument("--combine", action="store_true")
    given = parser.parse_args()
    policy, table = {"costs": given.costs, "combine": given.combine}, defaultdict(list)
    for version in given.store.versions(given.name):
        bundle = given.store.open(f"{given.name}@{version}")
        trial = prepare(bundle, given.store, {}, None, "cpu", bundle_rule(bundle, Pricing(given.c0[0], **policy)))
        table["served"].append(100 * served(given.store, bundle, trial.dataset, given.c0, **policy).costs.mean(axis=1))
        compared = [compare(trial.tuning, trial.test, c0, None).results for c0 in given.c0]
        for name in filter(compared[0].__contains__, ("deferral", *_RIVALS)):
            table[name].append([each[name].system_cost.value for each in compared])
    print(f"| c0 | {' | '.join(map(str, given.c0))} | Mean | Each version's mean |")
    for name, runs in table.items():
        means = " | ".join(f"{each:.2f}" for each in [*np.mean(runs, axis=0), np.mean(runs)])
        print(f"| {name} | {means} | {', '.join(f'{each:.2f}' for each in np.mean(runs, axis=1))} |")


if __name__ == "__main__":
    main()
