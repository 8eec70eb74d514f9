"""The part of a round that exports nothing: a refit, and whether it should replace the promoted version."""

import csv
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import Pricing, Rule
from model_store.runtime import Device, Scores
from model_store.spelling import fold, quoted
from model_store.store import Store
from model_store.table_format import LABEL, from_cell
from training.data import NOT_ASKED, Dataset
from training.data.classes import find_classes
from training.evaluation.fitted_rows import record
from training.evaluation.scoring import run_graph
from training.fitting.fitted_model import FittedModel
from training.fitting.pipeline import fit
from training.fitting.retraining import REFIT_FLAGS, refit_config, refit_flags
from training.learning.comparison import (
    FEWEST_HELD_BACK,
    disagreement_cost,
    held_back,
    keeping_back,
    known_outcomes,
    row_costs,
)


class Incumbent(NamedTuple):
    """The version that a refit must beat.

    `fitted` is a model that is still in memory: the bundle's own, or a later refit that stands in for it. It scores
    from cached embeddings, where the bundle's graph would encode each input again. It needn't keep its rows.
    """

    bundle: Bundle
    fitted: FittedModel | None = None

    def rule(self, pricing: Pricing) -> Rule:
        if self.fitted is None:
            return Rule.for_bundle(self.bundle, pricing)
        return Rule(self.fitted.classes, self.fitted.channels, pricing)

    def scores(self, dataset: Dataset, rows: NDArray[np.intp], device: Device) -> Iterable[Scores]:
        if self.fitted is None:
            return run_graph(self.bundle, dataset.inputs, rows, device)
        return [self.fitted.score(rows, dataset)]


class Proposal(NamedTuple):
    """A refit, and the verdict on it."""

    fitted: FittedModel | None  # None with too few cases.
    better: bool
    why: str


class _TooFewError(Exception):
    pass


def propose(
    store: Store,
    incumbent: Incumbent,
    cases: Path,
    new: Sequence[bool],
    pricing: Pricing,
    device: Device,
    notify: Callable[[str], None] = print,
) -> Proposal:
    """Refits and judges, and writes nothing. `new` tells which of the exported `cases` came after the incumbent."""
    promoted = incumbent.bundle
    flags = _with_added_classes(refit_flags(promoted.manifest), promoted.manifest.classes, cases, notify)
    config, rows = refit_config(flags, cases, device), np.arange(0)

    def divided(dataset: Dataset) -> Dataset:
        nonlocal rows
        if len(rows := held_back(dataset, new, config.seed)) < FEWEST_HELD_BACK:
            raise _TooFewError
        return keeping_back(dataset, rows)

    try:
        if not new:
            raise _TooFewError
        fitted = fit(config, store, notify, promoted.name, divided)
    except _TooFewError:
        why = f"Nothing to learn yet: a comparison takes {2 * FEWEST_HELD_BACK} new cases that repeat no older input."
        return Proposal(None, False, why)
    fitted = replace(fitted, notes={**fitted.notes, REFIT_FLAGS: flags})
    better = _is_better(fitted, incumbent, rows, pricing, device, notify)
    return Proposal(fitted, better, "The refit is better." if better else "The refit is no better.")


def _with_added_classes(
    flags: dict[str, Any], classes: Sequence[str], cases: Path, notify: Callable[[str], None]
) -> dict[str, Any]:
    """Returns the flags with the cases' new classes added to any that are stated, which would refuse those cases.

    Classes that come from the labels grow by themselves.
    """
    if not flags["data"].get("classes"):
        return flags
    known = set(map(fold, classes))
    with cases.open(encoding="utf-8-sig", newline="") as file:
        labels = [from_cell(row[LABEL]) for row in csv.DictReader(file)]
    if added := find_classes([label for label in labels if fold(label) not in known])[0]:
        notify(f"The cases add to the classes: {quoted(added)}.")
    return flags | {"data": flags["data"] | {"classes": [*classes, *added]}}


def _is_better(
    fitted: FittedModel,
    incumbent: Incumbent,
    cases: NDArray[np.intp],
    pricing: Pricing,
    device: Device,
    notify: Callable[[str], None],
) -> bool:
    assert fitted.rows is not None
    promoted = incumbent.bundle
    dataset, manifest, rows = fitted.rows.dataset, promoted.manifest, cases
    if lost := [name for name in manifest.classes if fold(name) not in map(fold, fitted.classes)]:
        raise DeferralError(f"the data no longer has {quoted(lost)}, which {promoted.reference} has; fit it afresh")
    if manifest.fitted_rows and manifest.fitted_rows.tested == record(dataset, manifest.input).tested:
        rows = np.union1d(rows, dataset.rows("test"))
    if fitted.channels is None:  # Then nothing can estimate a missing answer.
        rows = rows[(dataset.answers[rows] != NOT_ASKED).any(axis=1)]
    scores, tuning = fitted.score(rows), fitted.rows.tuning
    versions = {
        promoted.reference: (incumbent.rule(pricing), incumbent.scores(dataset, rows, device)),
        "the refit": (Rule(fitted.classes, fitted.channels, pricing), iter([scores])),
    }
    known = known_outcomes(dataset, rows, pricing, fitted.channels, scores)
    disagreement = disagreement_cost(dataset, tuning, fitted.tuning_scores.labels) if len(tuning) else 1
    weights = dataset.weights[rows] if dataset.weights is not None and dataset.weights[rows].any() else None
    mistakes = "disagreements with the expert" if dataset.labels_are_answers else "mistakes"
    notify(f"\nOn {len(rows):,} rows that neither was fitted on ({mistakes} plus c0 for each consultation, per 100):")
    totals = []
    for name, (rule, batches) in versions.items():
        deferred, costs = row_costs(rule, rule.assess_scores(batches), known, dataset, rows, disagreement)
        totals.append(100 * np.average(costs, weights=weights))
        notify(f"  {name} costs {totals[-1]:.1f}, and defers {np.average(deferred, weights=weights):.1%}")
    if by_expert := int(dataset.expert_labelled[rows].sum()):
        notify(f"On the {by_expert:,} with no truth, a disagreement counts as {disagreement:.2f} of a mistake.")
    if weights is not None:
        notify("An audit is weighted by the number of requests that it stands for.")
    elif manifest.held_out:
        notify("Caution: with no audits, the cases say nothing of the inputs that the model answers. Set audit_rate.")
    return bool(totals[1] < totals[0])
