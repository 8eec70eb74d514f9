"""What a version would have cost on rows that it wasn't fitted on, whether or not their truth is known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.channels import Floats, Indices
from model_store.costs import cost_matrix
from model_store.rule import NOBODY
from model_store.spelling import fold
from training.data import NOT_ASKED, Dataset
from training.data.classes import class_indices
from training.evaluation.routing import Panel, Work, assessed, turns_taken
from training.evaluation.terms import Terms
from training.learning.entrant import Entrant, Rules

# As if there were this many more disagreements, each of which the expert won.
_PRIOR_ROWS = 5
_STANDARD_ERRORS = 2


class Result(NamedTuple):
    """For each row. A cost is an estimate where it needs a missing answer, and only means count."""

    deferred: NDArray[np.bool_]
    costs: NDArray[np.float64]


def stake_of(dataset: Dataset, rows: NDArray[np.intp], labels: NDArray[np.integer]) -> float:
    """The mistakes that a disagreement with the expert costs, going by these `labels` for rows with the truth.

    It is taken at the high end of its estimate, so that a version can't win by chance just because it asks less.
    """
    answers, truth, labels = dataset.answers[rows], dataset.labels[rows, None], labels[:, None]
    leads = ((answers == truth).astype(int) - (labels == truth))[(answers != labels) & (answers != NOT_ASKED)]
    leads = np.append(leads, np.ones(_PRIOR_ROWS))
    return float(np.clip(leads.mean() + _STANDARD_ERRORS * leads.std() / np.sqrt(len(leads)), 0, 1))


def known_outcomes(judge: Entrant, dataset: Dataset, rows: NDArray[np.intp], rules: Rules) -> Panel:
    """Returns the rows as a report takes them. The `judge` was fitted on this data, and scored these rows.

    Its channels predict the missing answers for every version alike. Where a label is only an expert's answer, the
    others are taken to agree with it.
    """
    truth, answers = dataset.labels[rows], dataset.answers[rows]
    answers = np.where((answers == NOT_ASKED) & dataset.expert_labelled[rows, None], truth[:, None], answers)
    surcharges = dict(enumerate((rules.c0s(dataset.experts, rules.c0) - rules.c0).tolist()))
    terms = Terms(dataset.experts, judge.channels, cost_matrix(rules.costs, dataset.classes), surcharges=surcharges)
    if judge.channels is None or judge.scores.beliefs is None:
        return Panel(terms, len(dataset.classes), truth, answers, judge.scores.labels, judge.scores.gain[:, None])
    return assessed(terms, judge.scores.beliefs, truth, answers)


def result(
    entrant: Entrant, panel: Panel, dataset: Dataset, rows: NDArray[np.intp], rules: Rules, stake: float
) -> Result:
    """Where a label is only the expert's, differing from it costs the `stake`: what that is known to lose."""
    deferred, costs = np.full(len(rows), False), np.zeros(len(rows))
    matrix = 1 - np.eye(panel.classes) if panel.terms.costs is None else panel.terms.costs
    for part, weight in ((~dataset.expert_labelled[rows], 1), (dataset.expert_labelled[rows], stake)):
        if part.any():
            weighted = replace(panel[part], terms=replace(panel.terms, costs=weight * matrix))
            work = _work(entrant.of_rows(np.flatnonzero(part)), weighted, dataset, rules)
            deferred[part], costs[part] = work.deferred, work.costs
    return Result(deferred, costs)


def _work(entrant: Entrant, panel: Panel, dataset: Dataset, rules: Rules) -> Work:
    # An expert whom the data doesn't name is taken to be the one who answered most.
    busiest, known = int((dataset.answers != NOT_ASKED).sum(axis=0).argmax()), list(map(fold, dataset.experts))
    columns = [known.index(name) if name in known else busiest for name in map(fold, entrant.experts)]

    def follow(rows: Indices, answers: Indices, luck: Floats | None = None) -> tuple[Indices, Indices]:
        if not len(rows):
            return np.arange(0), np.full((0, 1), NOBODY)
        theirs = _as_classes(answers[:, columns], dataset.classes, entrant.classes)
        labels, asked, _ = entrant.of_rows(rows).played(
            rules, rules.c0, theirs, None if luck is None else luck[:, columns]
        )
        return _as_classes(labels, entrant.classes, dataset.classes), np.array([*columns, NOBODY])[turns_taken(asked)]

    labels, asked = follow(np.arange(len(panel)), panel.answers)
    return panel.work(asked[:, 0] != NOBODY, labels, rules.c0, follow)


def _as_classes(labels: NDArray[np.integer], old: Sequence[str], new: Sequence[str]) -> NDArray[np.int64]:
    return np.where(labels < 0, labels, class_indices(old, new, by_index=False)[labels.clip(0)])
