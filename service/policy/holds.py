"""Which caps are holding deferrals back at this moment, by how much, and until when. Pure."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import orjson
from pydantic import BaseModel, Field

from service.policy.budget import Allowance, period_of
from service.policy.policy import Cap, Period, Policy
from service.policy.routing import Capacity
from service.scheduling.clock import SECOND, to_text

_SO_FAR = {"hour": "this hour", "day": "today", "month": "this month"}


class Hold(BaseModel):
    """A cap that is holding deferrals back. Its times suppose that nothing more is used meanwhile."""

    cap: Literal["max_consultations", "max_spend"]
    expert: str | None = Field(description="Whose cap it is. Null for the one that covers them all.")
    state: Literal["slowed", "stopped", "spent"] = Field(description="The first two are even pacing's doing.")
    amount: float
    per: Period
    used: float = Field(description="In this period, also before the cap was set.")
    allowed_so_far: float
    next_needs: float = Field(description="What one more consultation would use; once it is spent, at most.")
    dearest: str | None = Field(description="Where prices differ, the figures are for this expert.")
    admitted: float = Field(description="The share of the inputs worth deferring that pass, largest gains first.")
    eases_at: str | None = Field(description="When one more fits. Null if one does now, or if none ever will.")
    ends_at: str | None = Field(description="When it holds nothing back. Null if the cap is too small for one.")
    explanation: str = ""


def holds(capacity: Capacity, policy: Policy, now: int) -> list[Hold]:
    return [_hold(each, expert, dearest, now) for each, expert, dearest in _caps(capacity, policy) if each.share < 1]


def _caps(capacity: Capacity, policy: Policy) -> Iterator[tuple[Allowance, str | None, str | None]]:
    """Yields each cap with whose it is, and whose price it is judged at. A paused expert's own are left out."""
    prices = {name: its.estimate for name, its in capacity.quotes.items() if not policy.of_expert(name).paused}
    if capacity.overall:
        yield capacity.overall, None, None
    if None in capacity.spend_caps and prices:
        dearest = max(prices, key=prices.__getitem__)
        differ = min(prices.values()) < prices[dearest]
        yield capacity.spend_caps[None].for_call(capacity.quotes[dearest]), None, dearest if differ else None
    for name in prices:
        if name in capacity.allowances:
            yield capacity.allowances[name], name, None
        if name in capacity.spend_caps:
            yield capacity.spend_caps[name].for_call(capacity.quotes[name]), name, None


def _hold(allowance: Allowance, expert: str | None, dearest: str | None, now: int) -> Hold:
    cap = allowance.cap
    unpaced = replace(allowance, cap=cap.model_copy(update={"pace": "none"}))
    hold = Hold(
        cap="max_consultations" if isinstance(cap, Cap) else "max_spend",
        expert=expert,
        state="spent" if unpaced.spent else "stopped" if allowance.spent else "slowed",
        amount=cap.amount,
        per=cap.per,
        used=round(max(allowance.used, allowance.used_at_most * unpaced.spent), 9),
        allowed_so_far=int(allowance.allowed) if isinstance(cap, Cap) else round(allowance.allowed, 9),
        next_needs=max(allowance.each, allowance.each_at_most * unpaced.spent),
        dearest=dearest,
        admitted=allowance.share,
        eases_at=to_text(_first(allowance, now, lambda later: not later.spent)) if allowance.spent else None,
        ends_at=to_text(_first(allowance, now, lambda later: later.share == 1)),
    )
    lifted = {hold.cap: unpaced.cap.model_dump()}
    change = orjson.dumps(lifted if expert is None else {"experts": {expert: lifted}}).decode()
    return hold.model_copy(update={"explanation": _explanation(hold, change)})


def _first(allowance: Allowance, now: int, reached: Callable[[Allowance], bool]) -> int | None:
    """Returns the first second at which the allowance has `reached` a state, up to the start of the next period.

    Bisection works because a hold only ever eases while nothing is used.
    """
    seconds = range(now - now % SECOND + SECOND, period_of(now, allowance.cap.per)[1] + 1, SECOND)
    found = bisect_left(seconds, True, key=lambda then: reached(allowance.later(then)))
    return seconds[found] if found < len(seconds) else None


def _explanation(hold: Hold, change: str) -> str:
    in_money = hold.cap == "max_spend"
    whose = "The cap" if hold.expert is None else f"The cap on {hold.expert}"
    cap = f"{whose} of {_number(hold.amount)} {'in money' if in_money else 'consultations'} per {hold.per}"
    used = f"{_number(hold.used)} used {_SO_FAR[hold.per]}, counting any from before the cap was set."
    if in_money:
        whom = f" of {hold.dearest}, the most expensive expert," if hold.dearest else ""
        used += f" One more consultation{whom} may cost {_number(hold.next_needs)}."
    if hold.state == "spent":
        when = f"It resets at {hold.eases_at}." if hold.eases_at else "It is too small for one consultation."
        return f"{cap} is spent: {used} {when} To defer more, raise it or clear it."
    effect = (
        f"It allows one more at {hold.eases_at}."
        if hold.state == "stopped"
        else f"So little is left that about {int(100 * hold.admitted)}% of the inputs worth deferring pass."
    )
    return (
        f"{cap} is paced evenly: {_number(hold.allowed_so_far)} allowed so far, and {used} {effect}"
        f" If no more is used, nothing is held back from {hold.ends_at}."
        f" To turn pacing off, PATCH /policy with {change}"
    )


def _number(value: float) -> str:
    """Formats an amount so that a fraction of a cent, as a model's price may be, doesn't read as free."""
    return f"{value:.2g}" if 0 < value < 0.1 else f"{value:,.2f}".removesuffix(".00")
