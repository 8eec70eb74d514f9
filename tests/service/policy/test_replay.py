"""The replay's short cuts give what routing every request in turn gives."""

import numpy as np
import pytest

from model_store.remote.answers import Quote
from model_store.rule.rule import GRAPH_COLUMNS
from service.policy import preview
from service.policy.controller import Plan
from service.policy.policy import ExpertPolicy, Goal, Policy
from service.policy.ranking import Ranker
from service.policy.replay import Replayed, Traffic
from service.policy.routing import Capacity
from service.policy.team import Handover, Member, Team
from tests.kit.bundles import TEAM, publish_team

EXPERTS = Team(tuple(Member(name, "queue", Handover.QUEUE) for name in TEAM))
OWN_C0 = {"senior": ExpertPolicy(c0=0.25)}


@pytest.fixture
def rows(tmp_path):
    """Two hundred decisions, which share forty beliefs."""
    ranker, draw = Ranker(publish_team(tmp_path), TEAM), np.random.default_rng(0)
    kept = np.hstack([draw.dirichlet([0.5] * 3, 40), draw.uniform(1, 5, (40, 2)), np.zeros((40, 6))]).astype("<f4")
    return [Replayed(at, ranker, (), kept[draw.integers(40)].tobytes(), False) for at in range(200)]


def effect(policy, traffic):
    capacity = Capacity(None, {}, {}, quotes=dict.fromkeys(TEAM, Quote(2, 2)))
    found = preview.effect(policy, EXPERTS, traffic, 1000, capacity, {}, policy.goal and Plan(0.3, 0.05, 0.05))
    asked = [each.consultations for each in found.experts.values()]
    return [found.deferral_rate, found.expected_error, found.system_cost, found.spend, *asked]


@pytest.mark.parametrize("fields", [{}, {"audit_rate": 0.1}, {"goal": Goal(agreement=0.9)}, {"combine": True}])
def test_a_limit_that_never_binds_changes_nothing(rows, fields):
    policy = Policy(c0=0.1, experts=OWN_C0, **fields)
    roomy = ExpertPolicy(max_consultations={"count": 10**9, "per": "day"})
    free = effect(policy, Traffic(rows))
    assert 0 < free[0] < 1
    assert free == pytest.approx(
        effect(policy.model_copy(update={"experts": OWN_C0 | {"other": roomy}}), Traffic(rows))
    )


def test_shared_beliefs_rank_as_each_would_alone_whatever_costs_came_before(rows):
    traffic, outputs = (
        Traffic(rows),
        np.array([np.frombuffer(bytes(4 * GRAPH_COLUMNS) + r.belief, "<f4") for r in rows]),
    )
    for fields in [{}, {"costs": {"cat": {"dog": 5.0}}}, {"combine": True}, {}]:
        policy = Policy(c0=0.1, **fields)
        found, alone = traffic.rankings(policy), rows[0].ranker.rank(outputs, policy, [None] * len(rows))
        assert found.labels == alone.labels
        assert found.gains == pytest.approx(alone.gains, abs=1e-6)


@pytest.mark.parametrize(
    ("fields", "moved_to"),
    [
        ({"c0": 0.002}, lambda c0: {"c0": c0}),
        ({"experts": OWN_C0}, lambda c0: {"c0": c0}),
        ({"experts": {"junior": ExpertPolicy(paused=True)}}, lambda c0: {"c0": c0}),
        (
            {"mistake_value": 10, "price": 2, "experts": {"junior": ExpertPolicy(price=0.5)}},
            lambda c0: {"mistake_value": 2 / max(c0, 1e-12)},
        ),
    ],
)
def test_the_curve_has_the_policy_and_passes_through_the_effect_at_each_c0(rows, fields, moved_to):
    policy, traffic = Policy(**{"c0": 0.1} | fields), Traffic(rows)
    curve = preview.curve(policy, EXPERTS, traffic)
    points = [[point.deferral_rate, point.expected_error] for point in curve]
    assert pytest.approx(effect(policy, traffic)[:2]) in points
    assert len({rate for rate, _ in points}) > 5
    for point, found in zip(curve[::7], points[::7], strict=True):
        assert found == pytest.approx(effect(policy.model_copy(update=moved_to(point.c0)), traffic)[:2])
