"""Refit, compare with the promoted version on rows that neither was fitted on, and promote only if better."""

import csv
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.cases_table import LABEL
from model_store.errors import DeferralError
from model_store.formulas import from_cell
from model_store.runtime import Device
from model_store.spelling import fold
from model_store.store import Store
from training.data import NOT_ASKED, Dataset
from training.data.classes import find_classes, quoted
from training.evaluation.fitted_rows import record
from training.evaluation.guarantees import Certificate
from training.fitting.fitted_model import Fitted
from training.fitting.pipeline import fit
from training.fitting.refit_flags import REFIT_FLAGS, refit_config, refit_flags
from training.learning.attempts import begin_attempt, confidence_of, next_attempt
from training.learning.contest import known_outcomes, result, stake_of
from training.learning.entrant import Entrant, Rules, bundle_entrant
from training.learning.held_back import FEWEST_HELD_BACK, held_back, keeping_back
from training.learning.promise import Promise, policy_change


class _TooFewError(Exception):
    pass


def learn(
    store: Store,
    promoted: Bundle,
    cases: Path,
    new: Sequence[bool],
    rules: Rules,
    device: Device,
    promise: Promise | None = None,
) -> None:
    """`new` tells which of the exported `cases` came after the promoted one's fit."""
    unchanged = f"so nothing is published, and {promoted.reference} stays promoted."
    if promise and (obstacle := promise.obstacle(next_attempt(promoted))):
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
    if not _is_better(fitted, promoted, rows, rules, device):
        print(f"The refit is no better, {unchanged}")
        return
    notes: dict[str, Any] = {REFIT_FLAGS: flags}
    if promise:
        found = _certificate(promise, fitted, promoted, rules, device)
        if found.c0 is None:
            print(f"The refit isn't certified, {unchanged} {found.why_not}")
            if found.more_rows:
                print(promise.traffic_for(found.more_rows))
            return
        notes["guarantee"] = {"goals": list(map(str, promise.goals)), "confidence": promise.confidence, "c0": found.c0}
    bundle = fitted.publish(store, promoted.name, notes)
    if (now := store.promoted(bundle.name)) != promoted.version:
        raise DeferralError(f"{bundle.name}@{now} was promoted meanwhile, so {bundle.reference} is only published")
    store.promote(bundle.name, bundle.version)
    print(f"Promoted {bundle.reference}.")
    if promise:
        print(_terms(promise, found, rules))


def _with_added_classes(flags: dict[str, Any], classes: Sequence[str], cases: Path) -> dict[str, Any]:
    """Stated classes would refuse a case of another. Those that come from the labels grow by themselves."""
    if not flags["data"].get("classes"):
        return flags
    known = set(map(fold, classes))
    with cases.open(encoding="utf-8-sig", newline="") as file:
        labels = [from_cell(row[LABEL]) for row in csv.DictReader(file)]
    if added := find_classes([label for label in labels if fold(label) not in known])[0]:
        print(f"The cases add to the classes: {quoted(added)}.")
    return flags | {"data": flags["data"] | {"classes": [*classes, *added]}}


def _certificate(promise: Promise, fitted: Fitted, promoted: Bundle, rules: Rules, device: Device) -> Certificate:
    with tempfile.TemporaryDirectory(prefix="deferral-refit-") as folder:
        refit, attempt = fitted.publish(Store(folder), promoted.name), begin_attempt(promoted)
        print(
            f"\nThis is try {attempt} at a certificate to replace {promoted.reference}. So that all tries together"
            f" keep {100 * promise.confidence:g}% confidence, it is tested at"
            f" {100 * confidence_of(attempt, promise.confidence):.5g}%."
        )
        return promise.certificate(fitted, refit, rules, attempt, device)


def _terms(promise: Promise, found: Certificate, rules: Rules) -> str:
    assert found.c0 is not None
    lines = [f"\nCertified with {100 * promise.confidence:g}% confidence, for such traffic, at c0 = {found.c0:g}:"]
    lines += [f"  {each.goal} ({each.misses:,} misses in {each.rows:,})" for each in found.evidence]
    lines.append(f"It then defers about {found.deferral_rate:.1%}.")
    if found.c0 == rules.c0:
        return "\n".join([*lines, "The policy has that c0 already."])
    return "\n".join(
        [
            *lines,
            f"\nACTION NEEDED: the policy's c0 is {rules.c0:g}, and nothing is promised until it is {found.c0:g}."
            " Run this, with your service's address and key:",
            f"  curl -X PATCH -d {shlex.quote(policy_change(rules, found.c0))} localhost:8000/policy",
        ]
    )


def _is_better(fitted: Fitted, promoted: Bundle, cases: NDArray[np.intp], rules: Rules, device: Device) -> bool:
    assert fitted.rows is not None
    dataset, manifest, rows = fitted.rows.dataset, promoted.manifest, cases
    if lost := [name for name in manifest.classes if fold(name) not in map(fold, fitted.classes)]:
        raise DeferralError(f"the data no longer has {quoted(lost)}, which {promoted.reference} has; fit it afresh")
    if manifest.fitted_rows and manifest.fitted_rows.tested == record(dataset, manifest.input).tested:
        rows = np.union1d(rows, dataset.rows("test"))
    if fitted.channels is None:  # Then nothing can estimate a missing answer.
        rows = rows[(dataset.answers[rows] != NOT_ASKED).any(axis=1)]
    refit = Entrant(fitted.classes, fitted.channels, fitted.score(rows))
    entrants = {promoted.reference: bundle_entrant(promoted, dataset.inputs, rows, device), "the refit": refit}
    panel = known_outcomes(refit, dataset, rows, rules)
    weights = dataset.weights[rows] if dataset.weights is not None and dataset.weights[rows].any() else None
    mistakes, stake = "disagreements with the expert" if dataset.labels_are_answers else "mistakes", _stake(fitted)
    print(f"\nOn {len(rows):,} rows that neither was fitted on ({mistakes} plus c0 for each consultation, per 100):")
    totals = []
    for name, entrant in entrants.items():
        deferred, costs = result(entrant, panel, dataset, rows, rules, stake)
        totals.append(100 * np.average(costs, weights=weights))
        print(f"  {name} costs {totals[-1]:.1f}, and defers {np.average(deferred, weights=weights):.1%}")
    if by_expert := int(dataset.expert_labelled[rows].sum()):
        print(f"On the {by_expert:,} with no truth, a disagreement counts as {stake:.2f} of a mistake.")
    if weights is not None:
        print("An audit is weighted by the number of requests that it stands for.")
    elif manifest.held_out:
        print("Caution: with no audits, the cases say nothing of the inputs that the model answers. Set audit_rate.")
    return bool(totals[1] < totals[0])


def _stake(fitted: Fitted) -> float:
    assert fitted.rows is not None
    dataset, tuning = fitted.rows.dataset, fitted.rows.tuning
    return stake_of(dataset, tuning, fitted.tuning_scores.labels) if len(tuning) else 1
