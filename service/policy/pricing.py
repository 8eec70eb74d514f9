"""Whether a policy's caps in money can work, given what is known of the experts' prices."""

from service.policy.policy import Policy
from service.policy.team import Member, Team


def uncounted_spending(policy: Policy, team: Team) -> str | None:
    """Why a cap would be passed unseen, if so."""
    for name, member in team.everyone.items():
        if member.lacks_prices and not policy.price_of(name) and (policy.max_spend or policy.of_expert(name).max_spend):
            return (
                f"max_spend can't hold, since the calls to {name} have no price: give it price_per_million in the"
                " experts file, with zeros if it is free"
            )
    return None


def idle_cap(policy: Policy, team: Team) -> str | None:
    """Why a cap could never be reached, if so."""

    def is_free(member: Member) -> bool:
        return not (member.is_paid_by_use or policy.price_of(member.name))

    advice = "give a price with the cap, or use max_consultations"
    if policy.max_spend and all(map(is_free, team.everyone.values())):
        return f"max_spend would never be reached, since no expert has a price: {advice}"
    for name, member in team.everyone.items():
        if policy.of_expert(name).max_spend and is_free(member):
            return f"the max_spend of {name} would never be reached, since {name} has no price: {advice}"
    return None
