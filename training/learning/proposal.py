"""The part of a round that exports nothing: a refit, and whether it should replace the promoted version."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.manifest import REFIT_FLAGS
from model_store.rule import Pricing
from model_store.runtime import Device
from model_store.spelling import fold, missing_from, quoted
from model_store.store import Store
from model_store.table_format import LABEL, from_cell
from training.config import FitConfig
from training.data import Dataset
from training.data.classes import find_classes
from training.data.dataset import LEFT_OUT
from training.data.tables.csv_table import exported_column
from training.fitting.blending import HeadStart
from training.fitting.choosing.record import learning_rows
from training.fitting.cross_fitting import FOLDS
from training.fitting.fast.search import QuickestSearch
from training.fitting.fitted_model import FittedModel
from training.fitting.pipeline import prepared
from training.fitting.retraining import refit_config, refit_flags
from training.fitting.row_division import MOST_CROSS_FITTED_ROWS
from training.fitting.stages import Fitted, fit_planned, plan_for, settled
from training.gain.probabilities import Doubts
from training.learning.changes import revised, without_superseded
from training.learning.classifier import chosen_config, kept_settings, notes_on_choice
from training.learning.comparison import (
    FEWEST_JUDGED,
    held_back,
    keeping_back,
    unseen_cases,
)
from training.learning.incumbent import Incumbent
from training.learning.verdict import is_better


class Proposal(NamedTuple):
    """A refit, and the verdict on it."""

    fitted: FittedModel | None  # None with too few cases.
    better: bool
    why: str
    changes: Sequence[str] = ()  # Sentences on the rows that it relabelled or left out. They quote only classes.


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
    fewest = FEWEST_JUDGED if learns_all else 2 * FEWEST_JUDGED
    if _inputs(dataset, unseen_cases(without_superseded(dataset), new)) < fewest:
        return _too_few(fewest)
    config, embeddings = settled(config, dataset, where, base)
    copies = int((dataset.exported & (dataset.splits == LEFT_OUT)).sum())
    changes = [f"Left out: {copies:,} that repeat a row in another split of the original data."] * bool(copies)
    # Rounded embeddings would save no time, since the new cases must be scored as they are served too.
    dataset, names, doubts = revised(config, embeddings := embeddings.as_served, changes.append)
    for change in changes:
        notify(change)
    if _inputs(dataset, judged := unseen_cases(dataset, new)) < fewest:
        return Proposal(None, False, "Nothing to learn yet: the new answers seem unrelated to their inputs.", changes)
    if not learns_all:
        dataset = keeping_back(dataset, judged := held_back(dataset, judged, config.seed))
    plan = plan_for(config, expert, replace(embeddings, dataset=dataset))
    rows = replace(plan.rows, judged=judged) if learns_all else plan.rows
    plan = plan._replace(rows=rows, start=HeadStart(kept_settings(recipe, dataset), names))
    fitted = fit_planned(plan, notify)
    fitted = replace(fitted, notes={**notes_on_choice(fitted, recipe), REFIT_FLAGS: flags})
    if config.fast:
        fitted = QuickestSearch(Fitted("the refit", plan, fitted), notify).run()
    if doubts and fitted.gain_head.calibration:
        fitted.gain_head.calibration.doubts = Doubts(doubts, len(dataset.classes))
    better = is_better(fitted, incumbent, judged, pricing, device, notify)
    why = f"On {len(judged):,} new cases the refit is {'not clearly ' * (not better)}better."
    return Proposal(fitted, better, why, changes)


def _too_few(fewest: int) -> Proposal:
    why = f"Nothing to learn yet: a comparison takes {fewest} new cases that repeat no older input."
    return Proposal(None, False, why)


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
    labels = map(from_cell, exported_column(cases, LABEL))
    if added := find_classes([label for label in labels if fold(label) not in known])[0]:
        notify(f"The cases add to the classes: {quoted(added)}.")
    return flags | {"data": flags["data"] | {"classes": [*classes, *added]}}
