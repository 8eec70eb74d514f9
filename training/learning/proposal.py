"""The part of a round that exports nothing: a refit, and whether it should replace the promoted version."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import Pricing, Rule
from model_store.runtime import Device, Scores
from model_store.spelling import fold, missing_from, quoted
from model_store.store import Store
from model_store.table_format import LABEL, from_cell
from training.config import FitConfig
from training.data import NOT_ASKED, Dataset
from training.data.classes import find_classes
from training.evaluation.fitted_rows import record
from training.evaluation.scoring import run_graph
from training.fitting.blending import HeadStart
from training.fitting.choosing.record import learning_rows
from training.fitting.cross_fitting import FOLDS
from training.fitting.fitted_model import FittedModel
from training.fitting.pipeline import prepared
from training.fitting.retraining import REFIT_FLAGS, refit_config, refit_flags
from training.fitting.row_division import MOST_CROSS_FITTED_ROWS
from training.fitting.stages import fit_planned, plan_for, settled
from training.gain.probabilities import Doubts
from training.learning.changes import revised, without_superseded
from training.learning.classifier import chosen_config, kept_settings, notes_on_choice
from training.learning.comparison import (
    FEWEST_JUDGED,
    disagreement_cost,
    held_back,
    keeping_back,
    known_outcomes,
    row_costs,
    unseen_cases,
)
from training.learning.verdict import Lead, blind_scores, bounded_weights, brier_scores, is_better


class Incumbent(NamedTuple):
    """The version that a refit must beat.

    `fitted` is a model that is still in memory: the bundle's own, or a later refit that stands in for it. It scores
    from cached embeddings, where the bundle's graph would encode each input again. It needn't keep its rows.
    """

    bundle: Bundle
    fitted: FittedModel | None = None

    @property
    def recipe(self) -> Mapping[str, Any]:
        return self.fitted.config.recipe() | dict(self.fitted.notes) if self.fitted else self.bundle.manifest.recipe

    @property
    def is_blank(self) -> bool:
        return self.fitted is None and self.bundle.manifest.is_blank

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
    if sum(new) < FEWEST_JUDGED:
        return _too_few(FEWEST_JUDGED)
    config, dataset, expert, where, base = prepared(refit_config(flags, cases, device), store, notify, lambda: promoted)
    if lost := missing_from(promoted.manifest.classes, dataset.classes):
        raise DeferralError(f"the data no longer has {quoted(lost)}, which {promoted.reference} has; fit it afresh")
    recipe, dataset = incumbent.recipe, keeping_back(dataset, np.arange(0))
    config = chosen_config(config, recipe, dataset)
    if learns_all := _can_cross_fit(config, dataset):
        config = config.model_copy(update={"folds": FOLDS})
    if _inputs(dataset, unseen_cases(without_superseded(dataset), new)) < (fewest := FEWEST_JUDGED * (2 - learns_all)):
        return _too_few(fewest)
    config, embeddings = settled(config, dataset, where, base)
    # Rounded embeddings would save no time, since the new cases must be scored as they are served too.
    dataset, names, doubts = revised(config, embeddings := embeddings.as_served, notify)
    if _inputs(dataset, judged := unseen_cases(dataset, new)) < fewest:
        return Proposal(None, False, "Nothing to learn yet: the new answers seem unrelated to their inputs.")
    if not learns_all:
        dataset = keeping_back(dataset, judged := held_back(dataset, judged, config.seed))
    plan = plan_for(config, expert, replace(embeddings, dataset=dataset))
    rows = replace(plan.rows, judged=judged) if learns_all else plan.rows
    fitted = fit_planned(plan._replace(rows=rows, start=HeadStart(kept_settings(recipe, dataset), names)), notify)
    if doubts and fitted.gain_head.calibration:
        fitted.gain_head.calibration.doubts = Doubts(doubts, len(dataset.classes))
    fitted = replace(fitted, notes={**notes_on_choice(fitted, recipe), REFIT_FLAGS: flags})
    better = _is_better(fitted, incumbent, judged, pricing, device, notify)
    return Proposal(fitted, better, f"On {len(judged):,} new cases the refit is {'not clearly ' * (not better)}better.")


def _too_few(fewest: int) -> Proposal:
    return Proposal(
        None, False, f"Nothing to learn yet: a comparison takes {fewest} new cases that repeat no older input."
    )


def _inputs(dataset: Dataset, rows: NDArray[np.intp]) -> int:
    return len(np.unique(dataset.groups[rows]))


def _can_cross_fit(config: FitConfig, dataset: Dataset) -> bool:
    wanted = config.cross_fitted or (config.folds is None and config.cross_fits_by_default)
    return bool(config.head) and wanted and learning_rows(dataset) <= MOST_CROSS_FITTED_ROWS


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
    dataset, manifest, tuning = fitted.rows.dataset, incumbent.bundle.manifest, fitted.rows.tuning
    tests = np.setdiff1d(dataset.rows("test"), cases)
    if not (
        len(tests) and manifest.fitted_rows and manifest.fitted_rows.tested == record(dataset, manifest.input).tested
    ):
        tests = tests[:0]
    rows, is_case = np.concatenate([tests, cases]), np.arange(len(tests) + len(cases)) >= len(tests)
    of_cases = fitted.unseen_scores(cases) if len(fitted.rows.judged) else fitted.score(cases)
    scores = _joined([fitted.score(tests), of_cases]) if len(tests) else of_cases
    versions = {
        incumbent.bundle.reference: (incumbent.rule(pricing), _joined(incumbent.scores(dataset, rows, device))),
        "the refit": (Rule(fitted.classes, fitted.channels, pricing), scores),
    }
    known, weights = known_outcomes(dataset, rows, pricing, fitted.channels, scores), bounded_weights(dataset, rows)
    by_expert = int(dataset.expert_labelled[rows].sum())
    disagreement = disagreement_cost(dataset, tuning, fitted.tuning_scores.labels) if by_expert and len(tuning) else 1
    mistakes = "disagreements with the expert" if dataset.labels_are_answers else "mistakes"
    notify(f"\nOn {len(rows):,} rows that neither has learnt ({mistakes} plus c0 for each consultation, per 100):")
    # With no channel, nothing can estimate a missing answer.
    costed = (dataset.answers[rows] != NOT_ASKED).any(axis=1) | (fitted.channels is not None)
    costs, briers = [], []
    for name, (rule, its) in versions.items():
        deferred, cost = row_costs(rule, rule.assess_scores([its]), known, dataset, rows, disagreement)
        costs.append(np.where(costed, cost, 0))
        briers.append(brier_scores(rule, its, dataset, rows)[is_case])
        mean, share = (np.average(each, weights=weights) for each in (costs[-1], deferred))
        notify(f"  {name} costs {100 * mean:.1f}, and defers {share:.1%}")
    if by_expert:
        notify(f"On the {by_expert:,} with no truth, a disagreement counts as {disagreement:.2f} of a mistake.")
    if dataset.weights is None and manifest.held_out:
        notify("Caution: with no audits, the cases say nothing of the inputs that the model answers. Set audit_rate.")
    if incumbent.is_blank:  # Its guesses claim nothing, so any answers would beat them.
        briers[0] = blind_scores(dataset.labels[cases], weights[is_case])
    by_brier, by_cost = Lead.of(briers[0], briers[1], weights[is_case]), Lead.of(costs[0], costs[1], weights)
    notify(
        f"The refit's lead in standard errors: {by_cost.overall:.1f} on cost, {by_brier.overall:.1f} on Brier score."
    )
    return is_better(by_brier) if incumbent.is_blank else is_better(by_brier, by_cost)


def _joined(batches: Iterable[Scores]) -> Scores:
    parts = list(map(vars, batches))
    return Scores(
        **{name: np.concatenate([each[name] for each in parts]) for name, its in parts[-1].items() if its is not None}
    )
