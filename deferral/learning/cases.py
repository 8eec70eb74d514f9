"""What a round of learning takes from a service's ledger: its newest cases, and the policy's prices."""

from pathlib import Path
from typing import NamedTuple

from model_store.bundle import Bundle
from model_store.rollbacks import Learnt
from model_store.rule import Pricing
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.store import Store
from service.export.cases import export_newest_cases
from service.ledger import Ledger, policies
from service.policy.policy import Policy


class RoundCases(NamedTuple):
    """The cases that were written for a round, oldest first."""

    ids: list[str]
    new: set[str]  # Those that got their labels after the promoted version's fit. To a blank one, all are new.
    left_out: list[str]  # Sentences on the others.
    policy: Policy
    pricing: Pricing
    since: int  # When the new ones begin.
    learnt: Learnt  # By a version that is fitted on them.


def read_cases(ledger: Ledger, store: Store, promoted: Bundle, out: Path) -> RoundCases:
    """Writes the cases to `out`. Raises NoCasesError if there are none."""
    until, rollbacks = Learnt.of(promoted.manifest).until, store.rollbacks(promoted.name)
    with ledger.read() as transaction:
        began = transaction.now
    cases, left_out = export_newest_cases(ledger, out, promoted.manifest, rollbacks)
    with ledger.read() as transaction:
        policy = policies.current(transaction).policy
    # The policy also names experts that the service no longer has.
    fitted, last_asked = promoted.manifest.experts, [each.expert for each in cases if each.expert][-1:]
    pricing = policy.pricing(policy.spelt(fitted if len(fitted) > 1 else last_asked or fitted or [DEFAULT_EXPERT]))
    new = {each.id for each in cases if each.labelled_at > until}
    since = max([until, *(each.at for each in rollbacks)])
    # Not the time now: an answer that came during the export, and isn't in it, must be new to the next round.
    learnt = Learnt(until=max(began, *(each.labelled_at for each in cases)))
    return RoundCases([each.id for each in cases], new, left_out, policy, pricing, since, learnt)
