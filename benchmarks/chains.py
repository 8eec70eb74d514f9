"""python -m benchmarks.chains NAME: what asking more experts costs, and whether the confidence after two is true.

It gives the mean over the name's versions, which are meant to differ in their seed alone. On each test row, only the
experts who really answered it may be asked.
"""

import argparse
from itertools import product

import numpy as np

from model_store.rule import NOBODY, assess, run_chains
from model_store.rule.channels import Floats
from model_store.store import Store
from training.data import NOT_ASKED
from training.evaluation.routing import RoutedRows
from training.report.row_choice import prepare

_MOST_EXPERTS = (1, 2, 3)


def measured(routed: RoutedRows, c0s: Floats, *, combine: bool) -> tuple[Floats, Floats, Floats]:
    """Returns each row's cost for each `max_experts`, and the confidence and rightness of rows with two answers."""
    beliefs, channels, answers = routed.assessment.beliefs, routed.rule.channels, routed.answers
    assert beliefs is not None
    assert channels is not None
    runs = [
        run_chains(beliefs, channels, answers, c0s, combine=combine, max_experts=most, available=answers != NOT_ASKED)
        for most in _MOST_EXPERTS
    ]
    costs = np.array([(each.labels != routed.truth) + each.consultation for each in runs])
    asked = runs[1].asked[:, :2]
    given = np.take_along_axis(answers, asked, axis=1)
    twice = ((asked != NOBODY) & (given >= 0)).all(axis=1)
    beliefs = beliefs[twice]
    for experts, said in zip(asked[twice].T, given[twice].T, strict=True):
        beliefs = channels.after(beliefs, experts, said)
    found = assess(beliefs, channels, None, combine=combine, answers=given[twice, 1])
    return 100 * costs, 100 * found.confidence, 100.0 * (found.labels == routed.truth[twice])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chains", description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--store", type=Store, default=Store("models"))
    parser.add_argument("--c0", type=float, nargs="+", default=[0.001, 0.005, 0.02, 0.05, 0.1])
    parser.add_argument("--prices", type=float, nargs="+", default=[1], help="each expert's multiple of c0")
    given = parser.parse_args()
    bundles = [given.store.open(f"{given.name}@{version}") for version in given.store.versions(given.name)]
    versions = [prepare(each, given.store, {}, None, "cpu").test for each in bundles]
    print("| combine | c0 | 1 expert | 2 | 3 | Worst seed's rise (s.e.) | Stated after two | Right | Rows |")
    for combine, c0 in product((True, False), given.c0):
        runs = [measured(routed, c0 * np.array(given.prices), combine=combine) for routed in versions]
        costs, stated, right = (np.concatenate(each, axis=-1) for each in zip(*runs, strict=True))
        rise = max((more - each[0] for each, _, _ in runs for more in each[1:]), key=np.mean)
        cells = [combine, c0, *(f"{each:.2f}" for each in costs.mean(axis=1))]
        cells.append(f"{rise.mean():+.2f} ({rise.std() / np.sqrt(len(rise)):.2f})")
        cells += [f"{each.mean():.1f}" if len(each) else "–" for each in (stated, right)]
        print(f"| {' | '.join(map(str, cells))} | {len(right) / len(runs):.0f} |")


if __name__ == "__main__":
    main()
