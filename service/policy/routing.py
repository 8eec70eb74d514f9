"""Whom to ask, given who is paused, spent or full. Pure: the ledger says what has been used."""

import math
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.remote.answers import Quote
from service.policy.budget import Allowance, audit_chance
from service.policy.controller import LEAST_AUDIT_CHANCE, Chances, Floats, Plan, audit_chances, disagreement
from service.policy.limits import Limiter, Observation
from service.policy.policy import Policy
from service.policy.ranking import ExpertRanking, Rankings
from service.policy.team import Handover, Member, Team

# Under a goal: about how many audits there are for each deferral that a limit lets through.
_AUDITS_UNDER_A_LIMIT = 0.2


@dataclass
class Capacity:
    """What is left of the caps and of the queues' room, at one moment."""

    overall: Allowance | None
    allowances: dict[str, Allowance]
    room: dict[str, float]  # In the queues that have a limit.
    # The caps in money. The one under None covers every expert.
    spend_caps: dict[str | None, Allowance] = field(default_factory=dict)
    quotes: dict[str, Quote] = field(default_factory=dict)  # What asking each expert would cost, with its price.
    barred: dict[str, str] = field(default_factory=dict)  # Whom one client's limits keep it from asking, and why.

    def tightest(self, name: str) -> Allowance | None:
        """Returns the tightest of the caps on this expert in particular.

        Any cap in money is one, since prices differ.
        """
        if not self.spend_caps:
            return self.allowances.get(name)
        found = [each.for_call(self.quotes[name]) for each in self._spend_caps_on(name)]
        found += filter(None, [self.allowances.get(name)])
        return min(found, key=lambda allowance: allowance.share) if found else None

    def obstacle(self, name: str, policy: Policy) -> str | None:
        if policy.of_expert(name).paused:
            return "expert_paused"
        if name in self.barred:
            return self.barred[name]
        if (allowance := self.tightest(name)) and allowance.spent:
            return "budget_spent"
        return "queue_full" if self.room.get(name, math.inf) < 1 else None

    def take(self, name: str, quote: Quote, count: float = 1) -> None:
        self.adjust(name, math.inf, count, Quote(count * quote.estimate, count * quote.worst_case))
        if name in self.room:
            self.room[name] -= count

    def adjust(self, name: str, opened_at: float, count: float, money: Quote) -> None:
        """Adds to what is used of the caps. A consultation counts in the period in which it was opened."""
        for allowance in filter(None, [self.overall, self.allowances.get(name)]):
            allowance.used += count * (opened_at >= allowance.since)
        for allowance in self._spend_caps_on(name):
            if opened_at >= allowance.since:
                allowance.used += money.estimate
                allowance.used_at_most += money.worst_case

    def later(self, now: int) -> "Capacity":
        allowances = {name: each.later(now) for name, each in self.allowances.items()}
        in_money = {name: each.later(now) for name, each in self.spend_caps.items()}
        return Capacity(self.overall and self.overall.later(now), allowances, self.room, in_money, self.quotes)

    def _spend_caps_on(self, name: str) -> list[Allowance]:
        return [self.spend_caps[each] for each in (None, name) if each in self.spend_caps]


class Route(NamedTuple):
    """The expert that one input goes to, if any, and the reason."""

    member: int  # The one to ask, or else the one that came nearest.
    deferred: bool
    threshold: float
    reason: str


class Audit(NamedTuple):
    member: int
    chance: float
    defers: bool = False  # Otherwise the expert is asked after the reply.


class Router:
    """Chooses each input's expert within the limits. Each worker has one, since its limiters remember its traffic.

    What they learn from a route is added to `observed`, so that `forget` can take it back.
    """

    def __init__(self, team: Team, recent: Iterable[tuple[float, float]] = ()) -> None:
        """Starts from the gain and the c0 of each `recent` decision."""
        self._members, self._names = team.members, [each.name for each in team.members]
        self._can_audit = team.can_audit
        self._overall = Limiter(gain + self._shift(c0) for gain, c0 in recent)
        self._by_expert: defaultdict[str, Limiter] = defaultdict(Limiter)
        self._lock = threading.Lock()  # New inputs and experts' answers reach the limiters from different threads.

    @staticmethod
    def is_limited(policy: Policy, capacity: Capacity) -> bool:
        """Returns whether a limit covers the whole team. If not, an input that is worth nobody's c0 needs no route."""
        return policy.max_deferral_rate is not None or capacity.overall is not None

    def observe(self, gains: Floats, c0s: Floats, deferred: NDArray[np.bool_]) -> None:
        """Remembers inputs that were decided while no limit covered the whole team, which `first` doesn't."""
        seen = np.where(deferred, gains, np.minimum(gains, c0s)) + self._shift(c0s)
        with self._lock:
            self._overall.observe(seen.tolist())

    def first(
        self, ranking: ExpertRanking, policy: Policy, capacity: Capacity, observed: list[Observation] | None = None
    ) -> Route:
        """Routes a new input. A route with the reason `queue_full` is a deferral that nobody has room for."""
        with self._lock:
            member, rise, obstacle = ranking.order[0], 0.0, None
            if ranking.worth[member]:
                member, rise, obstacle = self._best_open(ranking, policy, capacity, (), observed)
            gain, c0 = ranking.gains[member], ranking.c0s[member]
            shift, held = self._shift(c0), obstacle not in (None, "queue_full")
            seen = (min(gain, c0) if held else gain) + shift
            if self.is_limited(policy, capacity):
                ruling = self._overall.rule(seen, c0 + shift, policy.max_deferral_rate, capacity.overall, observed)
            else:
                ruling = self._overall.would_rule(seen, c0 + shift, None, None)
        threshold = c0 + rise if ruling.threshold == c0 + shift else max(c0 + rise, ruling.threshold - shift)
        if obstacle and held:
            return Route(member, False, max(threshold, gain), obstacle)
        if not ranking.worth[member]:
            return Route(member, False, threshold, "gain_below_threshold")
        return Route(member, ruling.deferred, threshold, obstacle if obstacle and ruling.deferred else ruling.reason)

    def forget(self, observed: list[Observation], keeping: int = 0) -> None:
        with self._lock:
            while len(observed) > keeping:
                (last := observed.pop()).limiter.forget(last)

    def next(
        self,
        ranking: ExpertRanking,
        policy: Policy,
        capacity: Capacity,
        passed_over: Collection[str],
        observed: list[Observation] | None = None,
    ) -> int | None:
        """Returns whom to ask after an answer or a failure.

        The input is already deferred, so only caps can hold it back.
        """
        with self._lock:
            member, _, obstacle = self._best_open(ranking, policy, capacity, passed_over, observed)
            gain, c0 = (each[member] + self._shift(ranking.c0s[member]) for each in (ranking.gains, ranking.c0s))
            admitted = self._overall.would_rule(gain, c0, None, capacity.overall).deferred
        return member if admitted and not obstacle else None

    def audits(
        self,
        ranking: ExpertRanking,
        route: Route,
        policy: Policy,
        capacity: Capacity,
        plan: Plan | None,
        *,
        may_defer: bool = True,
    ) -> list[Audit]:
        """Returns the audits of which an answer of the model's may get one.

        With no goal, the members share the policy's rate evenly. Under a goal's `plan`, it goes to the expert who would
        have had the input. It is paid for anyway, so it is a deferral, unless that would harm or a limit objects.
        """
        if capacity.overall and capacity.overall.spent:  # Not even a goal's least chance of an audit passes a cap.
            return []
        if plan is None:
            able = {index: each for index, each in enumerate(self._members) if _can_audit(each, policy, capacity)}
            share = audit_chance(policy.audit_rate, capacity.overall) / max(len(able), 1)
            return [Audit(index, audit_chance(share, capacity.tightest(each.name))) for index, each in able.items()]
        if held := route.reason != "gain_below_threshold":  # The plan would have deferred it, and set it no chance.
            chance = _AUDITS_UNDER_A_LIMIT * (policy.max_deferral_rate or 1)
        else:
            chance = plan.audit_chance(disagreement(ranking.confidence, ranking.accuracies[route.member]))
        may_defer = may_defer and policy.max_deferral_rate is None and not held
        for index in ranking.order:
            member, defers = self._members[index], may_defer and ranking.gains[index] >= 0
            if capacity.obstacle(member.name, policy) is None and (defers or member.handover is not Handover.CALLER):
                chance = audit_chance(audit_chance(chance, capacity.overall), capacity.tightest(member.name))
                return [Audit(index, max(chance, LEAST_AUDIT_CHANCE), defers)]
        return []

    def usual_audit_chances(
        self, rankings: Rankings, policy: Policy, plan: Plan | None, may_defer: NDArray[np.bool_]
    ) -> Floats:
        """Returns what the chances of `audits` add up to for each input, while there is no limit or obstacle."""
        if plan is None:
            return np.full(len(may_defer), policy.audit_rate * self._can_audit, np.float64)
        doubts = disagreement(rankings.confidence, rankings.accuracies[np.arange(len(may_defer)), rankings.order[:, 0]])
        chances = audit_chances(plan.base_chance, plan.least_doubt, doubts)
        return chances if self._can_audit else chances * (may_defer & (rankings.gains >= 0).any(axis=1))

    def _shift(self, c0: Chances) -> Chances:
        """Returns what to add to a gain, since the limits on a whole team compare gains beyond each expert's own c0."""
        return -c0 if len(self._members) > 1 else 0.0 * c0

    def _best_open(
        self,
        ranking: ExpertRanking,
        policy: Policy,
        capacity: Capacity,
        passed_over: Collection[str],
        observed: list[Observation] | None,
    ) -> tuple[int, float, str | None]:
        """Returns the member to ask, how far its own cap raised its threshold, and why nobody can be asked, if so."""
        names = self._names
        wanted = [each for each in ranking.order if ranking.worth[each] and names[each] not in passed_over]
        if not wanted:
            return ranking.order[0], 0, "gain_below_threshold"
        obstacles = [capacity.obstacle(names[each], policy) for each in wanted]
        free = [each for each, obstacle in zip(wanted, obstacles, strict=True) if obstacle is None]
        for member, rival in zip_longest(free, free[1:]):
            if (allowance := capacity.tightest(names[member])) is None:
                return member, 0, None
            # A scarce expert is kept for the inputs that would lose most by going to the next best.
            lead = ranking.gains[member] - ranking.c0s[member]
            lead -= 0 if rival is None else ranking.gains[rival] - ranking.c0s[rival]
            if (ruling := self._by_expert[names[member]].rule(lead, 0, None, allowance, observed)).deferred:
                return member, ruling.threshold, None
        return wanted[0], 0, obstacles[0] or "rate_limited"


def _can_audit(member: Member, policy: Policy, capacity: Capacity) -> bool:
    return member.handover is not Handover.CALLER and capacity.obstacle(member.name, policy) is None
