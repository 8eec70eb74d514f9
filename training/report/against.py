"""--against: two bundles under one policy, on the same rows, none of which either was fitted on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.paired import paired_difference
from model_store.rule import NOBODY, Pricing
from model_store.rule.channels import Floats, Indices
from model_store.runtime import Device
from model_store.spelling import fold, quoted
from training.data import NOT_ASKED, OUTSIDE
from training.data.classes import class_indices
from training.data.experts import with_experts_of
from training.evaluation.bootstrap import BootstrapEstimate, difference
from training.evaluation.pricing import bundle_rule, without_silent_experts
from training.evaluation.scoring import Scored, score
from training.report.c0_advice import Goals
from training.report.row_choice import Trial, seen_by


@dataclass(frozen=True)
class PairedFigure:
    """One figure for two bundles: a percentage, or a cost per 100 inputs. The difference is this less the other."""

    this: float
    other: float
    difference: BootstrapEstimate


@dataclass(frozen=True)
class Against:
    """How the evaluated bundle compares with another."""

    bundle: str
    headline: str
    rows: int
    rows_answered: int  # By every expert that either may ask. The last two figures are of these.
    labels_differ: float  # The models' own.
    decisions_differ: float
    deferral_rate: PairedFigure
    expected_cost: PairedFigure
    model_accuracy: PairedFigure
    accuracy: PairedFigure | None
    system_cost: PairedFigure | None
    notes: list[str]

    def table(self, measure: str) -> list[tuple[str, PairedFigure, str, int]]:
        """Returns each line's title, figures and unit, and 1 if more is better, −1 if less is, or 0."""
        lines = [
            ("Sent for review", self.deferral_rate, "%", 0),
            ("Cost by its own estimate", self.expected_cost, "", 0),
            (f"The model's {measure}", self.model_accuracy, "%", 1),
            (f"The final {measure}", self.accuracy, "%", 1),
            ("System cost", self.system_cost, "", -1),
        ]
        return [(title, pair, unit, better) for title, pair, unit, better in lines if pair]


class _BundleRows(NamedTuple):
    """What one bundle does with each row. Labels are indices into the classes of both bundles, this one's first."""

    labels: Indices
    final: Indices
    deferred: NDArray[np.bool_]
    spent: Floats
    expected: Floats
    answered: NDArray[np.bool_]


def against(trial: Trial, other: Bundle, goals: Goals, device: Device) -> Against:
    known, classes = seen_by(other, trial), trial.dataset.classes
    ours = trial.test.where(known.unseen[trial.test.indices])
    if not len(ours):
        raise DeferralError(f"--against: {other.reference} was fitted on every test row; pass --data with new rows")
    if known.overlaps:
        raise DeferralError(
            f"--against: {other.reference} was fitted on some of the test rows, which can't be told from the rest"
            " without its data; put that back, or pass --data with new rows"
        )
    dataset, on_experts = with_experts_of(known.dataset, other.manifest.experts, trial.options)
    rule = without_silent_experts(bundle_rule(other, _same_pricing(other, goals)), dataset)
    theirs = score(other, dataset, ours.indices, device, rule)
    added, lacked = _missing(other.manifest.classes, classes), _missing(classes, other.manifest.classes)
    order = class_indices(other.manifest.classes, (*classes, *added), by_index=False)
    one, two = _bundle_rows(ours, np.arange(len(classes))), _bundle_rows(theirs, order)
    truth, both = ours.truth, one.answered & two.answered
    accuracy = system_cost = None
    if both.any():
        accuracy = _shares((one.final == truth)[both], (two.final == truth)[both])
        system_cost = _costs(_realized(one, ours)[both], _realized(two, ours)[both], ours.rule.dearest_mistake)
    model_accuracy = _shares(one.labels == truth, two.labels == truth)

    notes = [f"Of {other.reference}: {each}" for each in (*known.doubts, *on_experts)]
    if fitted := len(trial.test) - len(ours):
        notes.append(f"{fitted:,} test rows are left out, since {other.reference} was fitted on them.")
    if lacked:
        rows = int(np.isin(truth, class_indices(lacked, classes, by_index=False)).sum())
        notes.append(f"{other.reference} lacks {quoted(lacked)}, so even a review can't get {rows:,} rows right.")
    if added:
        notes.append(f"Only {other.reference} has {quoted(added)}, which no row is, so such a label is wrong.")
    if not both.all():
        notes.append(f"Final labels and system costs need every expert's answer, which {both.sum():,} rows have.")
    return Against(
        other.reference,
        _headline(trial, other, system_cost if both.all() else None, model_accuracy),
        len(ours),
        int(both.sum()),
        100 * float((one.labels != two.labels).mean()),
        100 * float((one.deferred != two.deferred).mean()),
        _shares(one.deferred, two.deferred),
        _costs(one.expected, two.expected, 0),
        model_accuracy,
        accuracy,
        system_cost,
        notes,
    )


def _missing(these: tuple[str, ...], among: tuple[str, ...]) -> list[str]:
    known = set(map(fold, among))
    return [name for name in these if fold(name) not in known]


def _same_pricing(other: Bundle, goals: Goals) -> Pricing:
    """Returns this bundle's pricing, as far as the other has the experts that it names."""
    known = set(map(fold, other.manifest.experts))
    own = {name: c0 for name, c0 in goals.expert_c0.items() if fold(name) in known}
    return Pricing(goals.c0, goals.costs or {}, goals.combine, goals.max_experts, own)


def _bundle_rows(rows: Scored, order: Indices) -> _BundleRows:
    c0 = rows.rule.pricing.c0
    final, deferred, spent = rows.served(c0)
    first, found = rows.first_asked(c0), rows.assessment
    if_asked = found.risks_after[np.arange(len(rows)), first] + rows.rule.c0s[first]
    expected = np.where(first == NOBODY, found.risk, if_asked)
    answered = (rows.answers[:, rows.rule.available] != NOT_ASKED).all(axis=1)
    return _BundleRows(
        order[rows.labels], np.where(final < 0, final, order[final]), deferred, spent, expected, answered
    )


def _realized(side: _BundleRows, ours: Scored) -> Floats:
    """Returns each row's cost by this bundle's costs, to which a class that only the other has is no class."""
    return ours.mistakes(ours.truth, np.where(side.final < ours.classes, side.final, OUTSIDE)) + side.spent


def _shares(this: NDArray[np.bool_], other: NDArray[np.bool_]) -> PairedFigure:
    found = paired_difference(len(this), int((this & ~other).sum()), int((other & ~this).sum()))
    estimate = BootstrapEstimate(*(round(100 * each, 6) for each in (found.value, found.low, found.high)))
    return PairedFigure(100 * float(this.mean()), 100 * float(other.mean()), estimate)


def _costs(this: Floats, other: Floats, mistake: float) -> PairedFigure:
    return PairedFigure(100 * float(this.mean()), 100 * float(other.mean()), difference(this, other, mistake))


def _headline(trial: Trial, other: Bundle, system_cost: PairedFigure | None, model_accuracy: PairedFigure) -> str:
    this = trial.bundle.reference
    if system_cost:
        lead, claim = system_cost.difference.negated(), "is clearly cheaper than"
    else:
        lead, claim = model_accuracy.difference, "has a clearly better model than"
    if not (lead.positive or lead.negative):
        return f"These rows show no clear difference between {this} and {other.reference}"
    return f"{this} {claim} {other.reference}" if lead.positive else f"{other.reference} {claim} {this}"
