"""The experts that a service has, as far as deciding needs to know them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.inputs import Input
from model_store.remote.answers import Quote
from model_store.remote.token_costs import TokenPrices
from model_store.rule import MAX_C0
from model_store.spelling import fold
from service.policy.policy import Policy

REFIT = "refit it with this version of Deferral, on data, with the default --calibration"

KeepInputs = Literal["cases", "consulted", "all"]


class Handover(Enum):
    """How a deferral reaches the expert."""

    IN_REPLY = auto()  # A worker asks it, before the caller gets its reply.
    QUEUE = auto()  # The input becomes a case, in the transaction that records the consultation.
    CALLER = auto()  # The caller consults an expert of its own.


@dataclass(frozen=True)
class Member:
    """One expert of the service's team."""

    name: str
    kind: str
    handover: Handover
    shown_name: str | None = None  # A decision's `expert.name`.
    patience: int | None = None  # After this long, a consultation that is still open is given up.
    max_cases: int | None = None
    # What a call about an input will cost beyond the policy's price. With None, for an input like the recent ones.
    quote: Callable[[Input | None], Quote] = lambda _: Quote()
    is_paid_by_use: bool = False
    lacks_prices: bool = False
    token_prices: TokenPrices | None = None


@dataclass(frozen=True)
class Team:
    members: tuple[Member, ...]
    # The people who take over when an expert has failed and no other is worth asking. They may be a member.
    stand_in: Member | None = None

    @property
    def everyone(self) -> dict[str, Member]:
        return {each.name: each for each in (*self.members, self.stand_in) if each}

    @property
    def names(self) -> list[str]:
        """The members' names, which leave out a stand-in who is never chosen."""
        return [each.name for each in self.members]

    @property
    def queues(self) -> list[str]:
        return [name for name, each in self.everyone.items() if each.handover is Handover.QUEUE]

    @property
    def can_audit(self) -> bool:
        return any(each.handover is not Handover.CALLER for each in self.members)

    @property
    def can_pass_on(self) -> bool:
        return len(self.members) > 1 or self.stand_in is not None


def fitted_positions(names: Sequence[str], bundle: Bundle) -> list[int]:
    """Returns where each of these experts is among the bundle's."""
    fitted = bundle.manifest.experts
    if len(names) == 1 and len(fitted) <= 1:
        return [0]
    if not fitted:
        raise DeferralError(f"{bundle.reference} has no channels, so it can't choose among experts; {REFIT}")
    positions = {fold(name): position for position, name in enumerate(fitted)}
    for name in names:
        if fold(name) not in positions:
            raise DeferralError(
                f"{bundle.reference} wasn't fitted on an expert named {name!r}, but on {', '.join(map(repr, fitted))};"
                " use those names in --experts FILE"
            )
    return [positions[fold(name)] for name in names]


def unpriced(policy: Policy, team: Team) -> list[str]:
    """Returns the experts that are paid by the token, at a price that nobody has given."""
    return [name for name, member in team.everyone.items() if member.lacks_prices and not policy.price_of(name)]


def uncounted_spending(policy: Policy, team: Team) -> str | None:
    """Returns why a cap in money would be passed unseen, if so."""
    for name in unpriced(policy, team):
        if policy.max_spend or policy.of_expert(name).max_spend:
            return (
                f"max_spend: it can't hold, since {name} has no price; give that expert price_per_million in the"
                " experts file, or a proxy --price-per-million, with zeros if it is free"
            )
    return None


def unusable_goal(policy: Policy) -> str | None:
    if policy.goal and policy.goal.agreement and policy.combine:
        return "goal: combine may overrule the expert, so asking wouldn't bring agreement; turn it off, or set accuracy"
    return None


def unusable_mistake_value(policy: Policy, experts: Iterable[str]) -> str | None:
    """Returns why the policy's mistake_value gives one of these experts no c0, if so."""
    if policy.mistake_value is None:
        return None
    for name in experts:
        if (price := policy.full_price_of(name)) is None:
            return (
                f"mistake_value: the expert {name!r} has no price to divide by it; set price, or give it its own, which"
                " may be 0. A language model's is price_per_million, in the experts file or as a proxy's flag"
            )
        if price > MAX_C0 * policy.mistake_value:
            return f"mistake_value: asking {name!r} would cost over {MAX_C0:g} mistakes; give both in the same currency"
    return None


def unusable_cap(policy: Policy, team: Team) -> str | None:
    """Returns why a cap in money could never be reached, or never be used, if so."""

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
                " max_tokens"
            )
    return None
