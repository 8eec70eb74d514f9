"""A fair sample of the traffic, taken from the cases, to certify a refit on."""

import hashlib
from typing import NamedTuple

from service.accounting.decision import Decision
from service.ledger import Transaction, decisions
from service.ledger.totals import ALL_TIME

# A fair sample takes this share of the audits. The others are left for the fit and its comparison.
_SHARE_TAKEN = 0.5


class FairSample(NamedTuple):
    """A sample in which every request had the same chance, taken from deferrals and audits, in which they didn't."""

    decisions: list[Decision]  # With those that got no answer: leaving them out would flatter.
    chance: float  # That each request had.
    # The chance that each other case of that period had of being left, relative to a deferral's. By id.
    chances_left: dict[str, float]
    waiting_since: int | None = None  # The period ends there, at the oldest case that has no answer yet.


def fair_sample(transaction: Transaction, first_id: str) -> FairSample | None:
    """Samples the requests since that id. Returns None if some of the latest had no chance of reaching an expert."""
    if (start := decisions.audited_since(transaction, first_id)) is None:
        return None
    chance = _SHARE_TAKEN * decisions.least_audit_chance(transaction, start)
    taken: list[Decision] = []
    left: dict[str, float] = {}
    for decision in decisions.asked_or_known(transaction, ALL_TIME):
        if decision.id <= start or (decision.decision == "predict" and decision.audit is None):
            continue
        if _draw(decision.id) < chance / decision.sampling_probability:
            taken.append(decision)
        elif decision.awaits_expert:  # Only a case outside the sample may say where the sample ends.
            return FairSample(taken, chance, left, decision.created_at)
        else:
            left[decision.id] = (decision.sampling_probability - chance) / (1 - chance)
    return FairSample(taken, chance, left)


def _draw(decision_id: str) -> float:
    """Returns a number from 0 to 1. It is the same in every round, so running again draws no luckier sample."""
    return int.from_bytes(hashlib.sha256(decision_id.encode()).digest()[:6], "big") / 2**48
