"""Whether a refit should replace the promoted version, from paired differences on cases that neither has learnt.

There are two measures. The Brier score of the probabilities shows a small gain on few cases, and holds at any c0. The
system cost also shows what a version knows of the experts. A refit must lead on one, and trail on neither.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.manifest import Manifest
from model_store.rule import Pricing, Rule
from model_store.runtime import Device, Scores
from training.data import NOT_ASKED, Dataset
from training.data.classes import class_indices
from training.evaluation.fitted_rows import record
from training.fitting.fitted_model import FittedModel
from training.learning.comparison import (
    disagreement_cost,
    known_outcomes,
    row_costs,
)
from training.learning.incumbent import Incumbent

# In standard errors. Promoting a version that is only as good does no harm, so a modest lead will do.
_LEAD, _CLEARLY_BEHIND = 0.5, 2.0
_LEAD_OVER_BLIND = 3.0  # Garbage is tried round after round, and must never pass by luck.
# An audit stands for many requests, but one answer is only one answer.
_MOST_WEIGHT = 4

Floats = NDArray[np.float64]


class Lead(NamedTuple):
    """By how much the refit's mean loss is the lower, in standard errors."""

    overall: float
    without_best: float  # Leaving out the row that favours it most.

    @classmethod
    def of(cls, old: Floats, new: Floats, weights: Floats) -> "Lead":
        gains = old - new
        rest = np.arange(len(gains)) != (weights * gains).argmax()
        return cls(_standard_errors(gains, weights), _standard_errors(gains[rest], weights[rest]))


def is_better(
    fitted: FittedModel,
    incumbent: Incumbent,
    cases: NDArray[np.intp],
    pricing: Pricing,
    device: Device,
    notify: Callable[[str], None],
) -> bool:
    """Judges on these cases, which the refit has either not learnt or scored out of fold."""
    assert fitted.rows is not None
    dataset, manifest, tuning = fitted.rows.dataset, incumbent.bundle.manifest, fitted.rows.tuning
    tests = np.setdiff1d(_shared_test_rows(dataset, manifest), cases)
    rows, own = np.concatenate([tests, cases]), slice(len(tests), None)
    of_cases = fitted.unseen_scores(cases) if len(fitted.rows.judged) else fitted.score(cases)
    scores = _joined([fitted.score(tests), of_cases]) if len(tests) else of_cases
    versions = {
        incumbent.bundle.reference: (incumbent.rule(pricing), _joined(incumbent.scores(dataset, rows, device))),
        "the refit": (Rule(fitted.classes, fitted.channels, pricing), scores),
    }
    known, weights = known_outcomes(dataset, rows, pricing, fitted.channels, scores), _weights(dataset, rows, cases)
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
        briers.append(_brier_scores(rule, its, dataset, rows)[own])
        mean, share = (np.average(each, weights=weights) for each in (costs[-1], deferred))
        notify(f"  {name} costs {100 * mean:.1f}, and defers {share:.1%}")
    if by_expert:
        notify(f"On the {by_expert:,} with no truth, a disagreement counts as {disagreement:.2f} of a mistake.")
    if dataset.weights is None and manifest.held_out:
        notify("Caution: with no audits, the cases say nothing of the inputs that the model answers. Set audit_rate.")
    if incumbent.is_blank:  # Its guesses claim nothing, so any answers would beat them.
        briers[0] = _blind_scores(dataset.labels[cases], weights[own])
    brier, by_cost = Lead.of(briers[0], briers[1], weights[own]), Lead.of(costs[0], costs[1], weights)
    notify(f"The refit's lead in standard errors: {by_cost.overall:.1f} on cost, {brier.overall:.1f} on Brier score.")
    return brier.without_best > _LEAD_OVER_BLIND if incumbent.is_blank else wins(brier, by_cost)


def wins(*leads: Lead) -> bool:
    return any(each.without_best > _LEAD for each in leads) and all(each.overall > -_CLEARLY_BEHIND for each in leads)


def _shared_test_rows(dataset: Dataset, manifest: Manifest) -> NDArray[np.intp]:
    rows, then = dataset.rows("test"), manifest.fitted_rows
    return rows if len(rows) and then and then.tested == record(dataset, manifest.input).tested else rows[:0]


def _weights(dataset: Dataset, rows: NDArray[np.intp], cases: NDArray[np.intp]) -> Floats:
    """Returns bounded weights. A case that is here only because its truth was sent has none, unless most are such."""
    if dataset.weights is None:
        return np.ones(len(rows))
    return dataset.weights[rows].clip(0 if np.median(dataset.weights[cases]) else 1, _MOST_WEIGHT)


def _joined(batches: Iterable[Scores]) -> Scores:
    parts = list(map(vars, batches))
    names = [name for name, values in parts[-1].items() if values is not None]
    return Scores(**{name: np.concatenate([each[name] for each in parts]) for name in names})


def _brier_scores(rule: Rule, scores: Scores, dataset: Dataset, rows: NDArray[np.intp]) -> Floats:
    """Returns each row's squared distance from its label, for a version that may lack some of the classes."""
    probabilities = scores.probabilities
    places = class_indices(dataset.classes, rule.classes, by_index=False)[dataset.labels[rows]]
    of_label = np.where(places < 0, 0, probabilities[np.arange(len(rows)), places.clip(0)])
    return np.asarray(1 - 2 * of_label + np.square(probabilities).sum(axis=1), np.float64)


def _blind_scores(labels: NDArray[np.int64], weights: Floats) -> Floats:
    """Returns the Brier scores of the best guess that reads no input, which is each label's share."""
    shares = np.bincount(labels, weights) / weights.sum()
    return np.asarray(1 - 2 * shares[labels] + shares @ shares, np.float64)


def _standard_errors(gains: Floats, weights: Floats) -> float:
    shares = weights / weights.sum()
    mean = shares @ gains
    # The floor keeps float32's rounding from passing for a lead.
    return float(mean / max(np.linalg.norm(shares * (gains - mean)), 1e-4))
