"""A shadow against the served model, on the same requests: the sums that are kept, and what follows from them."""

import math
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from model_store.paired import paired_difference
from model_store.spelling import same
from service.accounting.accuracy import Estimate, plain_share
from service.accounting.savings import Basis
from service.policy.ranking import Rankings

# In standard errors. The console asks every few seconds, so a fair sample must seldom reach it.
_UNEVEN = 3


class RuleChoice(NamedTuple):
    """What the rule says of an input before any limit. Limits depend on all that a model has deferred so far."""

    label: str
    deferred: bool
    cost: float


def rule_choices(rankings: Rankings) -> list[RuleChoice]:
    best = np.arange(len(rankings.labels)), rankings.order[:, 0]
    deferred = rankings.worth[best]
    costs = np.where(deferred, rankings.c0s[best] + rankings.risks[best], rankings.risk)
    return list(map(RuleChoice, rankings.labels, deferred.tolist(), costs.tolist()))


class LabelPair(NamedTuple):
    """What is kept of one request, for when its truth arrives."""

    id: str
    served_label: str
    label: str
    served_deferred: bool


@dataclass(slots=True)
class ShadowTotals:
    """A shadow's sums beside one served version. All but the first three are over the requests that were scored."""

    scored: int = 0
    dropped: int = 0
    failed: int = 0
    labels_differ: int = 0
    decisions_differ: int = 0
    served_deferred: int = 0
    shadow_deferred: int = 0
    served_cost: float = 0.0
    shadow_cost: float = 0.0

    def count(self, served: RuleChoice, shadow: RuleChoice) -> None:
        self.scored += 1
        self.labels_differ += not same(served.label, shadow.label)
        self.decisions_differ += served.deferred != shadow.deferred
        self.served_deferred += served.deferred
        self.shadow_deferred += shadow.deferred
        self.served_cost += served.cost
        self.shadow_cost += shadow.cost

    def add(self, other: "ShadowTotals") -> None:
        for name in SHADOW_FIELDS:
            setattr(self, name, getattr(self, name) + getattr(other, name))


SHADOW_FIELDS: dict[str, object] = {field.name: field.type for field in fields(ShadowTotals)}


class TruthGroup(NamedTuple):
    """A count of requests with truth that are alike in all these fields."""

    served_label: str
    label: str
    served_deferred: bool
    truth: str
    rows: int


class Side(BaseModel):
    """One model's figures in a comparison: the served one's, or the shadow's."""

    deferral_rate: float | None = Field(description="Before the policy's limits.")
    expected_cost: float | None = Field(description="For each request, by this model's own estimates.")
    expected_basis: Basis | None = Field(
        None, description="With `agreement`, that leaves out the expert's mistakes. Null if the bundle is gone."
    )
    accuracy: Estimate | None = Field(description="Of its own label, on the requests with truth.")


class Change(BaseModel):
    """A pair of labels on which the served model and the shadow differ."""

    served: str
    shadow: str
    requests: int


class PairedAccuracy(BaseModel):
    difference: Estimate = Field(description="The shadow's accuracy minus the served model's, where there is truth.")
    only_shadow_right: int
    only_served_right: int
    at_worst: float = Field(description="The difference over all scored requests, whatever the missing truths are.")
    at_best: float
    uneven: str | None = Field(description="How the requests with truth are unlike the rest, if that can be seen.")


class Comparison(BaseModel):
    """The served model beside its shadow, on the same requests."""

    served_version: int
    scored: int
    dropped: int = Field(description="There was no time to spare for them.")
    failed: int = Field(description="The shadow couldn't score them.")
    labels_differ: int
    decisions_differ: int = Field(description="One would defer, and the other wouldn't.")
    common_changes: list[Change] = Field(description="Among recent requests.")
    served: Side
    shadow: Side
    paired: PairedAccuracy | None = Field(description="Null until a scored request has truth.")


def compare(served_version: int, totals: ShadowTotals, checked: list[TruthGroup], changes: list[Change]) -> Comparison:
    rows = sum(each.rows for each in checked)

    def side(deferred: int, cost: float, right: int) -> Side:
        return Side(
            deferral_rate=deferred / totals.scored if totals.scored else None,
            expected_cost=cost / totals.scored if totals.scored else None,
            accuracy=plain_share(right, rows),
        )

    served_right = sum(each.rows for each in checked if same(each.served_label, each.truth))
    shadow_right = sum(each.rows for each in checked if same(each.label, each.truth))
    return Comparison(
        served_version=served_version,
        scored=totals.scored,
        dropped=totals.dropped,
        failed=totals.failed,
        labels_differ=totals.labels_differ,
        decisions_differ=totals.decisions_differ,
        common_changes=changes,
        served=side(totals.served_deferred, totals.served_cost, served_right),
        shadow=side(totals.shadow_deferred, totals.shadow_cost, shadow_right),
        paired=_paired(totals, checked, rows) if rows else None,
    )


def _paired(totals: ShadowTotals, checked: list[TruthGroup], rows: int) -> PairedAccuracy:
    differing = [each for each in checked if not same(each.label, each.served_label)]
    wins = sum(each.rows for each in differing if same(each.label, each.truth))
    losses = sum(each.rows for each in differing if same(each.served_label, each.truth))
    differ = sum(each.rows for each in differing)
    deferred = sum(each.rows for each in checked if each.served_deferred)
    found, unknown = paired_difference(rows, wins, losses), totals.labels_differ - differ
    return PairedAccuracy(
        difference=Estimate(value=found.value, low=found.low, high=found.high, rows=rows),
        only_shadow_right=wins,
        only_served_right=losses,
        at_worst=(wins - losses - unknown) / totals.scored,
        at_best=(wins - losses + unknown) / totals.scored,
        uneven=_uneven("the served model would defer", deferred, rows, totals.served_deferred, totals.scored)
        or _uneven("the labels differ on", differ, rows, totals.labels_differ, totals.scored),
    )


def _uneven(what: str, among_checked: int, checked: int, among_all: int, scored: int) -> str | None:
    """Describes a count that is unlikely to come from drawing `checked` of the requests at random."""
    usual = among_all / scored
    spread = math.sqrt(checked * usual * (1 - usual) * (scored - checked) / max(scored - 1, 1))
    # The 1 allows for whole counts, and for the skew where few are expected.
    if abs(among_checked - checked * usual) <= _UNEVEN * spread + 1:
        return None
    return f"{what} {among_checked / checked:.1%} of the requests with truth, and {usual:.1%} of all"
