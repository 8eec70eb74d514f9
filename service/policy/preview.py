"""What a policy would do to traffic like the recent, by running the same rule and router over it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from model_store.rule import NOBODY, Cost, choose, per_hundred
from service.policy.controller import Plan
from service.policy.policy import Policy
from service.policy.ranking import Ranker
from service.policy.replay import Replay, Replayed, Traffic
from service.policy.routing import Capacity
from service.policy.team import Team

PREVIEW_ROWS = 5000
# On average, the most that a decision stores of its belief for the sake of the preview.
BELIEF_BYTES = 512
_CURVE_POINTS = 51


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
    """Returns the deferral rate and error as the policy's c0 rises from 0, with no limits or chains.

    An expert with its own c0 keeps it. If all have one, or have it from a price, they all move in proportion, and a
    point's c0 is the largest of them. The policy itself is among the points.
    """
    seen, active = traffic.rankings(policy), [not policy.of_expert(name).paused for name in team.names]
    c0s = np.array([policy.c0_of(name) for name in team.names])
    moving = np.array([policy.of_expert(name).c0 is None for name in team.names])
    moving |= bool(policy.mistake_value) or not moving.any()
    own = c0s[moving].max()
    ratios = moving * (c0s / own if own else 1)
    # The c0 at which each input stops being worth asking about. Their quantiles space the points evenly, at any scale.
    tipping = (seen.gains[:, ratios > 0] / ratios[ratios > 0]).max(axis=1)
    points = []
    for c0 in np.unique([0, own, *np.quantile(tipping, np.linspace(0, 1, _CURVE_POINTS)).clip(0)]):
        asked = choose(seen.gains, np.where(moving, c0 * ratios, c0s), active)
        errors = np.where(asked == NOBODY, seen.risk, seen.risks[np.arange(len(asked)), asked])
        points.append(CurvePoint(c0=c0, deferral_rate=(asked != NOBODY).mean(), expected_error=errors.mean()))
    return points
