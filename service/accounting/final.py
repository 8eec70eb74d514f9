"""How good the labels that callers got were, estimated group by group from the ledger's sums."""

import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from service.accounting.accuracy import (
    Estimate,
    Evidence,
    Finding,
    WeightedCounts,
    combined,
    linear,
    mean_cost,
    plain_share,
    share,
)
from service.accounting.findings import Stratum
from service.accounting.totals import Totals

# With more than this share of the requests unobserved, a figure is null.
_MOST_UNOBSERVED = 0.02
# In standard errors: by how much the audits must fall short before some requests are taken to have had no chance.
_SHORTFALL = 3


class Group(NamedTuple):
    """Some decisions, and the finding that stands for them."""

    size: float
    finding: Finding | None  # None if nothing does.
    borrowed: bool = False  # The finding is of other decisions, which are taken to be like these.

    @property
    def correction(self) -> float:
        return (1 if self.borrowed else -1) / self.size


def final_accuracy(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates the share of these requests whose final label is the truth. With every truth known, it is exact."""
    return _share_of(_by_truth(totals, evidence), evidence)


def final_agreement(totals: Totals, evidence: Evidence) -> Estimate | None:
    """Estimates the share of these requests whose final label is what the expert said, or would have."""
    of_model, of_guess = fallbacks(totals, evidence, "deferred_agreed", "deferred_guess_agreed")
    groups = [
        *by_audits(totals, evidence, "agreed"),
        Group(totals.deferred - totals.fallbacks, "deferred_final_agreed"),
        # A proxy's caller that got the upstream's own reply agrees with it. One that got its error isn't counted.
        Group(evidence["no_class_passed_on"].observed, "no_class_passed_on"),
        of_model._replace(size=of_model.size - evidence["unreached_unlabelled"].observed),
        of_guess._replace(size=of_guess.size - evidence["unreached_guess_unlabelled"].observed),
    ]
    return _share_of(groups, evidence)


def final_mistakes(totals: Totals, evidence: Evidence, dearest: float) -> Estimate | None:
    """Estimates the cost of the final label's mistakes for each request, on traffic like this."""
    groups = _by_truth(totals, evidence, stretch_audits=True)
    mistakes = [(round(size), mean_cost(evidence, finding, dearest)) for size, finding, _ in groups if finding]
    return combined(mistakes, most=max([dearest, *(each.high for _, each in mistakes if each)]))


def strata(totals: Totals, evidence: Evidence) -> dict[Stratum, int]:
    """Returns how many requests of each stratum the model answered."""
    held = evidence["held"].observed
    return {"answered": totals.requests - totals.deferred - held, "held": held}


def fair_sample(stratum: Stratum, size: int, evidence: Evidence) -> tuple[Literal["audits", "truth"] | None, Finding]:
    """Chooses which of a stratum's decisions with truth stand for them all, and returns their finding.

    Audits are a random sample, while other truth may be mostly complaints. So audits are used when truth is gathered
    for them in particular: clearly at over twice the rate of the others.
    """
    audited, known = evidence[f"{stratum}_audit_model_right"], evidence[f"{stratum}_model_right"]
    # Every one that was drawn, answered or not. The draws of decisions that 0.1.0 deleted are unknown.
    drawn = max(evidence[f"{stratum}_audit"].observed, audited.observed)
    checked = plain_share(audited.observed, drawn)
    # An audit that was deferred is not among the stratum's own decisions.
    deferred = evidence["deferred_audit_checked"] if stratum == "answered" else WeightedCounts()
    others, others_known = size - drawn + deferred.observed, known.observed - audited.observed + deferred.hits
    if checked and audited.observed and checked.low * others > 2 * others_known:
        return "audits", f"{stratum}_audit_model_right"
    return "truth" if known.observed else None, f"{stratum}_model_right"


def by_audits(totals: Totals, evidence: Evidence, found: str) -> list[Group]:
    """Returns the groups of the model's answers, for something that audits find."""
    sizes = strata(totals, evidence).items()
    return [each for stratum, size in sizes for each in _audited(stratum, size, f"{stratum}_audit_{found}", evidence)]


def fallbacks(totals: Totals, evidence: Evidence, of_model: Finding, of_guess: Finding) -> list[Group]:
    """Returns the groups of the deferrals that got no answer, which are taken to be like those that got one."""
    learnt = totals.deferred - evidence["guessed"].observed
    guesses = max(evidence["unreached_guess"].observed, totals.fallbacks - learnt)
    return [Group(totals.fallbacks - guesses, of_model, borrowed=True), Group(guesses, of_guess, borrowed=True)]


def total_over(
    groups: Sequence[Group], estimate: Callable[[Finding, float], Estimate | None], worst: float, best: float
) -> Estimate | None:
    """Estimates a sum over all these decisions, from a function of each group's finding and correction.

    A few that nothing stands for count at their `worst`, and the interval allows for their `best`.
    """
    parts = [(each.size, each.finding and estimate(each.finding, each.correction)) for each in groups if each.size > 0]
    unobserved = sum(size for size, part in parts if not part)
    if unobserved > _MOST_UNOBSERVED * sum(size for size, _ in parts):
        return None
    found = linear([(size, part) for size, part in parts if part], unobserved * worst)
    return found.model_copy(update={"high": found.high + unobserved * (best - worst)})


def _share_of(groups: Sequence[Group], evidence: Evidence) -> Estimate | None:
    hits = total_over(groups, lambda finding, correction: share(evidence[finding], correction), worst=0, best=1)
    if hits is None or not (requests := sum(each.size for each in groups)):
        return None
    value, low, high = (min(1, max(0, round(each / requests, 9))) for each in (hits.value, hits.low, hits.high))
    return Estimate(value=value, low=low, high=high, rows=hits.rows)


def _by_truth(totals: Totals, evidence: Evidence, *, stretch_audits: bool = False) -> list[Group]:
    groups, reached = [], totals.deferred
    for stratum, size in strata(totals, evidence).items():
        basis, finding = fair_sample(stratum, size, evidence)
        whole = stretch_audits or basis != "audits"
        groups += [Group(size, finding)] if whole else _audited(stratum, size, finding, evidence)
    # A deferral that never reached the expert kept the model's label.
    for unreached, others in [("unreached", "deferred_model_right"), ("unreached_guess", "deferred_guess_right")]:
        size, known = evidence[unreached].observed, evidence[f"{unreached}_right"].observed
        groups += [Group(known, f"{unreached}_right"), Group(size - known, others, borrowed=True)]
        reached -= size
    return [*groups, Group(reached, "deferred_final_right")]


def _audited(stratum: Stratum, size: int, finding: Finding, evidence: Evidence) -> list[Group]:
    """Parts a stratum into the most that its audits can stand for, and the rest, which came while audits were off."""
    # Both parts of a lead count the same decisions.
    counts = evidence[finding] if evidence[finding].observed else evidence[f"{finding}_no_better"]
    if counts.observed == 0:
        return [Group(size, None)]
    usable = counts.observed / max(evidence[f"{stratum}_audit"].observed, counts.observed)
    # The weights add up to the number of requests that had a chance, give or take. This is that sum's score bound.
    doubt = _SHORTFALL**2 * max(0, counts.weight_squared / counts.weight - usable)
    most = (counts.weight + doubt / 2 + math.sqrt(counts.weight * doubt + doubt**2 / 4)) / usable
    return [Group(covered := min(size, round(most)), finding), Group(size - covered, None)]
