"""What a policy would do to traffic like the recent, by running the same rule and router over it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from model_store.remote.answers import Quote
from model_store.rule import NOBODY, Cost, choose, per_hundred
from service.policy.controller import Plan, for_goal
from service.policy.policy import Policy
from service.policy.ranking import ExpertRanking, Ranker
from service.policy.routing import Capacity, Router
from service.policy.team import Handover, Team

PREVIEW_ROWS = 5000
# On average, the most that a decision stores of its belief for the sake of the preview.
BELIEF_BYTES = 512


class Recent(NamedTuple):
    """A recent decision, as far as a replay or a summary needs it."""

    id: str
    created_at: int
    decision: str
    model_version: int
    policy_version: int
    gain: float
    plain_gain: float | None
    risk: float | None
    audit_probability: float
    confidence: float
    expert_accuracy: float
    c0: float
    threshold: float
    belief: bytes | None

    @property
    def graphs_gain(self) -> float:
        return self.gain if self.plain_gain is None else self.plain_gain


class Replayed(NamedTuple):
    """A recent decision, with what the rule needs to decide it again."""

    created_at: int
    ranker: Ranker
    outputs: tuple[float, ...]  # The first columns of the graph's packed outputs, with any label.
    belief: bytes | None  # Set where those don't do for every policy that is tried.
    must_ask: bool  # Under a goal.


class ExpertEffect(BaseModel):
    consultations: float
    spend: float


class Effect(BaseModel):
    """What a policy would do to recent requests."""

    already_used: int | None = Field(description="Of its cap, in the present period. Null with no cap.")
    deferral_rate: float
    consultations: float = Field(description="For deferrals, and the audits to be expected.")
    spend: float = Field(description="In money, at that policy's prices.")
    expected_error: float = Field(description="The cost of mistakes for each request; with equal costs, their share.")
    system_cost: float = Field(description="Expected, per 100 requests, at that policy's c0 and costs.")
    experts: dict[str, ExpertEffect]


class CurvePoint(BaseModel):
    c0: float
    deferral_rate: float
    expected_error: float


def is_sampled(decision_id: str, belief: bytes) -> bool:
    """Returns whether a decision keeps its belief for the preview. An id ends in random digits."""
    return int(decision_id[-4:], 16) * len(belief) < 0x10000 * BELIEF_BYTES


def replayable(
    recent: Sequence[Recent], ranker_of: Callable[[int], Ranker | None], policies: Sequence[Policy]
) -> Iterator[Replayed]:
    """Yields the decisions that all these policies can be tried on. One with no belief takes the last that was kept."""
    last_belief: dict[int, bytes] = {}
    for version, decisions in groupby(recent, lambda each: each.model_version):
        if (ranker := ranker_of(version)) is None or any(ranker.objection(policy) for policy in policies):
            continue
        needs_beliefs = any(ranker.rule(policy).uses_channels for policy in policies)
        for each in decisions:
            if each.belief and is_sampled(each.id, each.belief):
                last_belief[version] = each.belief
            must_ask = each.gain == 1
            if each.risk is None and not needs_beliefs:
                outputs = (0, each.confidence, each.expert_accuracy, each.graphs_gain)
                yield Replayed(each.created_at, ranker, outputs, None, must_ask)
            elif version in last_belief:
                yield Replayed(each.created_at, ranker, (), last_belief[version], must_ask)


def _rankings(policy: Policy, traffic: Sequence[Replayed], plan: Plan | None = None) -> list[ExpertRanking]:
    """Returns the rule's rankings, or with a goal's `plan` those that decide."""
    rankings = []
    for (ranker, has_beliefs), group in groupby(traffic, lambda each: (each.ranker, each.belief is not None)):
        rule, rows = ranker.rule(policy), list(group)
        if has_beliefs:
            found = rule.assess_beliefs(ranker.beliefs(b"".join(each.belief or b"" for each in rows)))
        else:
            found = rule.assess(np.array([each.outputs for each in rows]))
        ranked = ranker.rankings(found, policy, [None] * len(rows))
        if policy.goal and plan:
            ranked = for_goal(ranked, policy.goal.measure, plan.threshold, [each.must_ask for each in rows])
        rankings += ranked.rows()
    return rankings


def effect(
    policy: Policy,
    team: Team,
    traffic: Sequence[Replayed],
    now: int,
    capacity: Capacity,
    closed: Mapping[str, int],
    plan: Plan | None = None,
) -> Effect:
    """Returns what the policy would do if `traffic`, which is oldest first, came again from `now` at the same pace.

    `capacity` is what is left at `now`. Every consultation is taken to be answered. Each team of people works at its
    recent pace, at which it has `closed` this many cases since the traffic began. A goal comes with its `plan`.
    """
    seen, already_used = _rankings(policy, traffic), capacity.overall and int(capacity.overall.used)
    router = Router(team, ((each.gains[each.order[0]], each.c0s[each.order[0]]) for each in seen[:200]))
    pace = {name: count / max(now - traffic[0].created_at, 1) for name, count in closed.items()}
    replay = _Replay(policy, plan, team, router, capacity, pace, now)
    costs = [
        replay.add(each, ranking, deciding, now + each.created_at - traffic[0].created_at)
        for each, ranking, deciding in zip(
            traffic, seen, _rankings(policy, traffic, plan) if plan else seen, strict=True
        )
    ]
    total = Cost(*map(sum, zip(*costs, strict=True)))
    experts = {
        each.name: ExpertEffect(
            consultations=replay.asked[each.name], spend=replay.asked[each.name] * capacity.quotes[each.name].estimate
        )
        for each in team.members
    }
    return Effect(
        already_used=already_used,
        deferral_rate=replay.deferrals / len(traffic),
        consultations=sum(each.consultations for each in experts.values()),
        spend=sum(each.spend for each in experts.values()),
        expected_error=total.expected_error / len(traffic),
        system_cost=per_hundred(total.expected, len(traffic)),
        experts=experts,
    )


class _Replay:
    def __init__(
        self,
        policy: Policy,
        plan: Plan | None,
        team: Team,
        router: Router,
        capacity: Capacity,
        pace: Mapping[str, float],
        now: int,
    ) -> None:
        self._policy, self._plan, self._members, self._router = policy, plan, team.members, router
        self._capacity, self._pace, self._moment = capacity, pace, now
        self._draw = np.random.default_rng(0)
        self.deferrals = 0.0
        self.asked: dict[str, float] = defaultdict(float)

    def add(self, replayed: Replayed, ranking: ExpertRanking, deciding: ExpertRanking, moment: int) -> Cost:
        self._pass_time(moment)
        policy, plan = self._policy, self._plan
        route = self._router.first(deciding, policy, self._capacity)
        if route.deferred:
            self.deferrals += 1
            full = route.reason == "queue_full"
            return Cost(0, ranking.risk) if full else self._chain(replayed, ranking, route.member)
        audits = self._router.audits(deciding, route, policy, self._capacity, plan) if plan or policy.audit_rate else []
        paid, error = 0.0, ranking.risk
        for member, chance, defers in audits:
            self._ask(member, chance)
            if defers:
                self.deferrals += chance
                paid, error = chance * ranking.c0s[member], error + chance * (ranking.risks[member] - error)
        return Cost(paid, error)

    def _pass_time(self, moment: int) -> None:
        self._capacity, elapsed, self._moment = self._capacity.later(moment), moment - self._moment, moment
        for each in self._members:
            if each.max_cases is not None:
                room = self._capacity.room[each.name] + self._pace.get(each.name, 0) * elapsed
                self._capacity.room[each.name] = min(room, each.max_cases)

    def _chain(self, replayed: Replayed, ranking: ExpertRanking, member: int) -> Cost:
        """Returns a deferral's cost. A chain's length depends on its answers, which are drawn from the channels."""
        ranker, belief, policy = replayed.ranker, replayed.belief, self._policy
        answers: list[tuple[str, str]] = []
        passed_over, paid = set(), 0.0
        while True:
            self._ask(member, 1)
            passed_over.add(self._members[member].name)
            if self._members[member].handover is Handover.QUEUE:  # The caller has had its reply by then.
                passed_over |= {each.name for each in self._members if each.handover is Handover.CALLER}
            paid += ranking.c0s[member]
            last = len(answers) + 1 >= policy.max_experts or len(passed_over) == len(self._members)
            if last or belief is None or self._members[member].handover is Handover.CALLER:
                return Cost(paid, ranking.risks[member])
            chances = ranker.answer_chances(belief, answers, member)
            drawn = self._draw.choice(len(chances), p=chances / chances.sum())
            answers.append((ranker.fitted_as(member), ranker.classes[drawn]))
            ranking = ranker.after(belief, answers, policy, None) or ranking
            if (following := self._router.next(ranking, policy, self._capacity, passed_over)) is None:
                return Cost(paid, ranking.risk)
            member = following

    def _ask(self, member: int, chance: float) -> None:
        self.asked[name := self._members[member].name] += chance
        estimate = self._capacity.quotes[name].estimate  # A call that has ended holds no more than it cost.
        self._capacity.take(name, Quote(estimate, estimate), chance)


def curve(policy: Policy, team: Team, traffic: Sequence[Replayed]) -> list[CurvePoint]:
    """Returns the deferral rate and error at each c0, from 0 to 1 or to the largest gain.

    There are no limits or chains, and one c0 holds for every expert that isn't paused.
    """
    seen = _rankings(policy, traffic)
    gains, risks = np.array([each.gains for each in seen]), np.array([each.risk for each in seen])
    after = np.array([each.risks for each in seen])
    available = [not policy.of_expert(each.name).paused for each in team.members]
    points = []
    for c0 in np.arange(101) * (max(1, math.ceil(gains.max())) if policy.costs else 1) / 100:
        asked = choose(gains, c0, available)
        error = np.where(asked == NOBODY, risks, after[np.arange(len(seen)), asked]).mean()
        points.append(CurvePoint(c0=c0, deferral_rate=(asked != NOBODY).mean(), expected_error=error))
    return points
