"""Whether a policy's caps in money can work, given what is known of the experts' prices."""

from service.policy.policy import Policy
from service.policy.team import Member, Team


def uncounted_spending(policy: Policy, team: Team) -> str | None:
    """Why a cap would be passed unseen, if so."""
    for name, member in team.everyone.items():
        if member.lacks_prices and not policy.price_of(name) and (policy.max_spend or policy.of_expert(name).max_spend):
            return (
                f"max_spend: it can't hold, since {name} has no price; give that expert price_per_million in the"
                " experts file, with zeros if it is free"
            )
    return None


def unusable_cap(policy: Policy, team: Team) -> str | None:
    """Why a cap could never be reached, or never be used, if so."""

    def is_free(member: Member) -> bool:
        return not (member.is_paid_by_use or policy.price_of(member.name))

    if policy.max_spend and all(map(is_free, team.everyone.values())):
        return "max_spend: it would never be reached, since no expert has a price; set one too"
    for name, member in team.everyone.items():
        if (own := policy.of_expert(name).max_spend) and is_free(member):
            return f"experts.{name}.max_spend: it would never be reached, since {name} has no price; set one too"
        worst_case = member.quote(None).plus(policy.price_of(name)).worst_case
        if member.is_paid_by_use and any(cap and 0 < cap.amount < worst_case for cap in (own, policy.max_spend)):
            return (
                f"max_spend: it has no room for one call to {name}, which may cost {worst_case:.2g}; raise it, or lower"
                " max_tokens in the experts file"
            )
    return None
