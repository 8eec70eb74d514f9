"""What a call to each language model has lately cost, which its c0 follows under a `mistake_value`.

The figure is measured from the ledger and stored in the policy. So every replica, a shadow, a refit and offline scoring
go by the same c0, a restart changes nothing, and a decision needs no further query.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from service.ledger import Ledger, Transaction, policies
from service.policy.policy import Policy
from service.policy.routing import Capacity
from service.policy.team import Member, Team

REFRESH_SECONDS = 2
# A smaller move changes hardly a decision, and isn't worth a write.
_TOLERANCE = 0.02


def with_call_costs(transaction: Transaction, policy: Policy, team: Team, known: Mapping[str, float]) -> Policy:
    """Returns the policy with the call costs that it needs: those that are `known`, and the rest measured."""
    models = [each for each in team.members if each.token_prices and policy.mistake_value]
    costs = {each.name: known[each.name] if each.name in known else _call_cost(transaction, each) for each in models}
    return policy.model_copy(update={"call_costs": costs})


def refresh(ledger: Ledger, team: Team) -> None:
    """Brings the call costs of the policy in force up to date."""
    with ledger.read() as transaction:  # A look first, so that steady costs take no lock.
        stored = policies.current(transaction)
        measured = with_call_costs(transaction, stored.policy, team, {})
    before, now = stored.policy.call_costs, measured.call_costs
    if before.keys() != now.keys() or not all(math.isclose(before[x], now[x], rel_tol=_TOLERANCE) for x in now):
        with ledger.write(alone=True) as transaction:
            policies.amend(transaction, stored.version, measured)


def with_measured_quotes(transaction: Transaction, capacity: Capacity, policy: Policy, team: Team) -> Capacity:
    """Returns the capacity with each call's cost as the ledger has it, since this worker may have made no call."""
    measured = {
        each.name: capacity.quotes[each.name]._replace(
            estimate=_call_cost(transaction, each) + policy.price_of(each.name)
        )
        for each in team.members
        if each.token_prices
    }
    return replace(capacity, quotes=capacity.quotes | measured)


def _call_cost(transaction: Transaction, member: Member) -> float:
    assert member.token_prices is not None
    if usage := policies.recent_usage(transaction, member.name):
        # Old bills would outlive a cut in prices for good, if they made the model too dear to be asked again.
        cost = min(usage.money, member.token_prices.of(usage.input_tokens, usage.output_tokens))
    else:
        cost = member.quote(None).estimate
    return float(f"{max(cost, 0):.4g}")
