"""Compares versions on cases that neither has learnt, whether or not their truth is known."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from model_store.rule import NOBODY, Assessment, Pricing, Rule
from model_store.rule.channels import Channels, Floats, Indices
from model_store.runtime import Scores
from model_store.spelling import fold
from training.data import NOT_ASKED, Dataset
from training.data.classes import class_indices
from training.data.dataset import LEFT_OUT, SPLITS
from training.evaluation.routing import Allocation, RoutedRows

FEWEST_JUDGED, _MOST_JUDGED = 20, 2_000
_SHARE_OF_ALL = 0.2
_SHARE_OF_NEW = 0.5
# As if there were this many more disagreements, each of which the expert won.
_PRIOR_ROWS = 5
_STANDARD_ERRORS = 2


def unseen_cases(dataset: Dataset, new: Sequence[bool]) -> NDArray[np.intp]:
    """Returns the latest of the cases that can judge between the promoted version and a refit.

    The data set ends with the cases, of which the `new` came after the promoted version was fitted. A new case that
    repeats an older row is no test.
    """
    is_new, used = np.concatenate([np.full(len(dataset.labels) - len(new), False), new]), dataset.splits != LEFT_OUT
    return np.flatnonzero(used & ~np.isin(dataset.groups, dataset.groups[used & ~is_new]))[-_MOST_JUDGED:]


def held_back(dataset: Dataset, unseen: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """Returns those of the unseen cases that a refit is kept from, if it isn't cross-fitted. The next learns them."""
    groups = np.unique(dataset.groups[unseen])
    count = min(int(_SHARE_OF_NEW * len(groups)), max(FEWEST_JUDGED, int(_SHARE_OF_ALL * dataset.exported.sum())))
    return unseen[np.isin(dataset.groups[unseen], np.random.default_rng(seed).permutation(groups)[:count])]


def keeping_back(dataset: Dataset, rows: NDArray[np.intp]) -> Dataset:
    """Returns the data set without these rows to fit on, and with every other case.

    Original data keeps its own test rows. Without it, these are the test rows, as far as they can judge.
    """
    splits = dataset.splits.copy()
    splits[np.isin(dataset.groups, dataset.groups[rows])] = LEFT_OUT
    if dataset.exported.all():
        splits[splits == SPLITS.index("test")] = SPLITS.index("train")
        splits[rows[~dataset.expert_labelled[rows]]] = SPLITS.index("test")
    return replace(dataset, splits=splits)


def disagreement_cost(dataset: Dataset, rows: NDArray[np.intp], labels: NDArray[np.integer]) -> float:
    """Returns the mistakes that a disagreement with the expert costs, from these `labels` for rows with the truth.

    It is taken at the high end of its estimate, so that a version can't win by chance just because it asks less.
    """
    answers, truth, labels = dataset.answers[rows], dataset.labels[rows, None], labels[:, None]
    leads = ((answers == truth).astype(int) - (labels == truth))[(answers != labels) & (answers != NOT_ASKED)]
    leads = np.append(leads, np.ones(_PRIOR_ROWS))
    return float(np.clip(leads.mean() + _STANDARD_ERRORS * leads.std() / np.sqrt(len(leads)), 0, 1))


def known_outcomes(
    dataset: Dataset, rows: NDArray[np.intp], pricing: Pricing, channels: Channels | None, scores: Scores
) -> RoutedRows:
    """Returns the rows as a report takes them, given the `channels` and `scores` of a model fitted on this data.

    Those predict the missing answers for every version alike. Where a label is only an expert's answer, the others are
    taken to agree with it.
    """
    truth, answers = dataset.labels[rows], dataset.answers[rows]
    answers = np.where((answers == NOT_ASKED) & dataset.expert_labelled[rows, None], truth[:, None], answers)
    rule = Rule(dataset.classes, channels, pricing, {name: place for place, name in enumerate(dataset.experts)})
    return RoutedRows(rule, rule.assess_scores([scores]), truth, answers).with_draws(scores.beliefs)


def row_costs(
    rule: Rule, found: Assessment, known: RoutedRows, dataset: Dataset, rows: NDArray[np.intp], disagreement: float
) -> tuple[NDArray[np.bool_], NDArray[np.float64]]:
    """Returns whether a version's rule defers each row, and its cost. That may be an estimate, so only means count.

    Where a label is only the expert's, differing from it costs `disagreement` mistakes.
    """
    deferred, costs = np.full(len(rows), False), np.zeros(len(rows))
    for part, weight in ((~dataset.expert_labelled[rows], 1), (dataset.expert_labelled[rows], disagreement)):
        if part.any():
            allocation = _allocation(rule, found.of_rows(part), known.where(part), dataset, weight)
            deferred[part], costs[part] = allocation.deferred, allocation.costs
    return deferred, costs


def _allocation(
    rule: Rule, found: Assessment, known: RoutedRows, dataset: Dataset, mistake_weight: float
) -> Allocation:
    # An expert whom the data doesn't name is taken to be the one who answered most.
    busiest, names = int((dataset.answers != NOT_ASKED).sum(axis=0).argmax()), list(map(fold, dataset.experts))
    columns = [names.index(name) if name in names else busiest for name in map(fold, rule.experts)]

    def follow(rows: Indices, answers: Indices, luck: Floats | None = None) -> tuple[Indices, Indices]:
        theirs = _as_classes(answers[:, columns], dataset.classes, rule.classes)
        labels, asked, _ = rule.decide(found, theirs, rule.pricing.c0, rows, None if luck is None else luck[:, columns])
        return _as_classes(labels, rule.classes, dataset.classes), np.array([*columns, NOBODY])[asked]

    labels, asked = follow(np.arange(len(known)), known.answers)
    return known.allocate(asked[:, 0] != NOBODY, labels, rule.pricing.c0, follow, mistake_weight)


def _as_classes(labels: NDArray[np.integer], old: Sequence[str], new: Sequence[str]) -> NDArray[np.int64]:
    return np.where(labels < 0, labels, class_indices(old, new, by_index=False)[labels.clip(0)])
