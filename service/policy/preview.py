"""What a policy would do to traffic like the recent, by running the same rule and router over it."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from model_store.rule import NOBODY, Cost, choose, defers, per_hundred
from service.policy.controller import Plan
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.policy.replay import Replay, Replayed, Traffic
from service.policy.routing import Capacity
from service.policy.team import Team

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


def effect(
    policy: Policy,
    team: Team,
    traffic: Traffic,
    now: int,
    capacity: Capacity,
    closed: Mapping[str, int],
    plan: Plan | None = None,
) -> Effect:
    """Returns the sums of a `Replay`."""
    already_used, requests = capacity.overall and int(capacity.overall.used), len(traffic.rows)
    replay = Replay(policy, team, traffic, now, capacity, closed, plan)
    total = Cost(float(replay.paid.sum()), float(replay.errors.sum()))
    experts = {
        name: ExpertEffect(consultations=replay.asked[name], spend=replay.asked[name] * capacity.quotes[name].estimate)
        for name in team.names
    }
    return Effect(
        already_used=already_used,
        deferral_rate=replay.deferrals / requests,
        consultations=sum(each.consultations for each in experts.values()),
        spend=sum(each.spend for each in experts.values()),
        expected_error=total.expected_error / requests,
        system_cost=per_hundred(total.expected, requests),
        experts=experts,
    )


def curve(policy: Policy, team: Team, traffic: Traffic) -> list[CurvePoint]:
    """Returns the deferral rate and error at each c0, from 0 to 1 or to the largest gain.

    There are no limits or chains, and one c0 holds for every expert that isn't paused. So the best is the same at each.
    """
    seen = traffic.rankings(policy)
    asked = choose(seen.gains, 0, [not policy.of_expert(name).paused for name in team.names])
    best = np.arange(len(asked)), asked
    c0s = np.arange(101) * (max(1, math.ceil(seen.gains.max())) if policy.costs else 1) / 100
    deferred = defers(seen.gains[best], c0s[:, None]) & (asked != NOBODY)
    errors = np.where(deferred, seen.risks[best], seen.risk).mean(axis=1)
    return [
        CurvePoint(c0=c0, deferral_rate=rate, expected_error=error)
        for c0, rate, error in zip(c0s, deferred.mean(axis=1), errors, strict=True)
    ]
