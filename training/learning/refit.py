"""One round of learning: a refit, which is promoted only if it beats the promoted version on rows that neither saw."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MANIFEST_FILE, MODEL_FILE, Bundle
from model_store.errors import DeferralError
from model_store.rule import Pricing, Rule
from model_store.runtime import Device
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
from training.learning.certification import Certification
from training.learning.comparison import (
    FEWEST_HELD_BACK,
    disagreement_cost,
    held_back,
    keeping_back,
    known_outcomes,
    row_costs,
)


class _TooFewError(Exception):
    pass


def learn(
    store: Store,
    promoted: Bundle,
    cases: Path,
    new: Sequence[bool],
    pricing: Pricing,
    device: Device,
    certification: Certification | None = None,
) -> None:
    """Runs one round. `new` tells which of the exported `cases` came after the promoted version's fit."""
    unchanged = f"so nothing is published, and {promoted.reference} stays promoted."
    if certification and (obstacle := certification.obstacle(promoted)):
        print(f"Nothing can be certified yet, {unchanged} {obstacle}")
        return
    store.check_writable(promoted.name)
    flags = _with_added_classes(refit_flags(promoted.manifest), promoted.manifest.classes, cases)
    config, rows = refit_config(flags, cases, device), np.arange(0)

    def divided(dataset: Dataset) -> Dataset:
        nonlocal rows
        if len(rows := held_back(dataset, new, config.seed)) < FEWEST_HELD_BACK:
            raise _TooFewError
        return keeping_back(dataset, rows)

    try:
        if not new:
            raise _TooFewError
        fitted = fit(config, store, print, promoted.name, divided)
    except _TooFewError:
        print(f"Nothing to learn yet: a comparison takes {2 * FEWEST_HELD_BACK} new cases that repeat no older input.")
        return
    if not _is_better(fitted, promoted, rows, pricing, device):
        print(f"The refit is no better, {unchanged}")
        return
    if certification is None:
        _promote(store, fitted.publish(store, promoted.name, {REFIT_FLAGS: flags}), promoted)
        return
    with tempfile.TemporaryDirectory(prefix="deferral-refit-") as folder:
        refit = fitted.publish(Store(folder), promoted.name, {REFIT_FLAGS: flags})
        found = certification.attempt(fitted, refit, promoted, pricing, device)
        if found.c0 is None:
            print(f"The refit isn't certified, {unchanged} {found.why_not}")
            if found.more_rows:
                print(certification.traffic_for(found.more_rows))
            return
        goals = list(map(str, certification.goals))
        guarantee = {"goals": goals, "confidence": certification.confidence, "c0": found.c0}
        _promote(store, _publish_copy(store, refit, {"guarantee": guarantee}), promoted)
    print(certification.notice(found, pricing))


def _publish_copy(store: Store, bundle: Bundle, notes: dict[str, Any]) -> Bundle:
    """Publishes a bundle's own files with `notes` in its recipe. A second export wouldn't be the certified graph."""
    manifest = bundle.manifest.model_copy(update={"recipe": bundle.manifest.recipe | notes})
    names = [name for name in manifest.checksums if name not in (MODEL_FILE, MANIFEST_FILE)]
    files = {name: (bundle.path / name).read_bytes() for name in names}
    return store.publish(bundle.name, bundle.model_path, manifest, files)


def _promote(store: Store, bundle: Bundle, replaced: Bundle) -> None:
    if (now := store.promoted(bundle.name)) != replaced.version:
        raise DeferralError(f"{bundle.name}@{now} was promoted meanwhile, so {bundle.reference} is only published")
    store.promote(bundle.name, bundle.version)
    print(f"Promoted {bundle.reference}.")


def _with_added_classes(flags: dict[str, Any], classes: Sequence[str], cases: Path) -> dict[str, Any]:
    """Returns the flags with the cases' new classes added to any that are stated, which would refuse those cases.

    Classes that come from the labels grow by themselves.
    """
    if not flags["data"].get("classes"):
        return flags
    known = set(map(fold, classes))
    with cases.open(encoding="utf-8-sig", newline="") as file:
        labels = [from_cell(row[LABEL]) for row in csv.DictReader(file)]
    if added := find_classes([label for label in labels if fold(label) not in known])[0]:
        print(f"The cases add to the classes: {quoted(added)}.")
    return flags | {"data": flags["data"] | {"classes": [*classes, *added]}}


def _is_better(
    fitted: FittedModel, promoted: Bundle, cases: NDArray[np.intp], pricing: Pricing, device: Device
) -> bool:
    assert fitted.rows is not None
    dataset, manifest, rows = fitted.rows.dataset, promoted.manifest, cases
    if lost := [name for name in manifest.classes if fold(name) not in map(fold, fitted.classes)]:
        raise DeferralError(f"the data no longer has {quoted(lost)}, which {promoted.reference} has; fit it afresh")
    if manifest.fitted_rows and manifest.fitted_rows.tested == record(dataset, manifest.input).tested:
        rows = np.union1d(rows, dataset.rows("test"))
    if fitted.channels is None:  # Then nothing can estimate a missing answer.
        rows = rows[(dataset.answers[rows] != NOT_ASKED).any(axis=1)]
    scores, tuning = fitted.score(rows), fitted.rows.tuning
    versions = {
        promoted.reference: (Rule.for_bundle(promoted, pricing), run_graph(promoted, dataset.inputs, rows, device)),
        "the refit": (Rule(fitted.classes, fitted.channels, pricing), iter([scores])),
    }
    known = known_outcomes(dataset, rows, pricing, fitted.channels, scores)
    disagreement = disagreement_cost(dataset, tuning, fitted.tuning_scores.labels) if len(tuning) else 1
    weights = dataset.weights[rows] if dataset.weights is not None and dataset.weights[rows].any() else None
    mistakes = "disagreements with the expert" if dataset.labels_are_answers else "mistakes"
    print(f"\nOn {len(rows):,} rows that neither was fitted on ({mistakes} plus c0 for each consultation, per 100):")
    totals = []
    for name, (rule, batches) in versions.items():
        deferred, costs = row_costs(rule, rule.assess_scores(batches), known, dataset, rows, disagreement)
        totals.append(100 * np.average(costs, weights=weights))
        print(f"  {name} costs {totals[-1]:.1f}, and defers {np.average(deferred, weights=weights):.1%}")
    if by_expert := int(dataset.expert_labelled[rows].sum()):
        print(f"On the {by_expert:,} with no truth, a disagreement counts as {disagreement:.2f} of a mistake.")
    if weights is not None:
        print("An audit is weighted by the number of requests that it stands for.")
    elif manifest.held_out:
        print("Caution: with no audits, the cases say nothing of the inputs that the model answers. Set audit_rate.")
    return bool(totals[1] < totals[0])
