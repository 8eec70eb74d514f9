import numpy as np
import pytest

from benchmarks import goal as simulation
from service.accounting.goal import count_by_audits
from service.policy import controller
from service.policy.budget import period_of
from service.policy.controller import Count
from service.policy.policy import Goal
from service.policy.ranking import ExpertRanking, Rankings
from service.scheduling.clock import DAY, to_datetime

GOAL = Goal(agreement=0.95)
DOUBTS = np.random.default_rng(0).beta(0.45, 3, 500)


@pytest.mark.parametrize("change", simulation.CHANGES)
def test_the_goal_is_missed_in_at_most_one_period_of_twenty(change):
    found = np.array([simulation.simulate(GOAL, change, 1500, seed) for seed in range(80)])
    assert (found[:, 2] < 0.95).mean() <= 0.05
    assert found[:, 0].mean() < 0.7


def test_a_fixed_threshold_would_fail_that_simulation(monkeypatch):
    fixed = controller.steady_plan(GOAL, Count(), DOUBTS, 0 * DOUBTS, 1500)
    monkeypatch.setattr(controller, "plan", lambda *_: fixed)
    found = np.array([simulation.simulate(GOAL, simulation.changed_labels, 1500, seed) for seed in range(40)])
    assert (found[:, 2] < 0.95).mean() > 0.1


def test_a_model_that_is_sure_of_everything_and_good_enough_is_not_deferred_for_ever():
    sure, random = np.zeros(3000), np.random.default_rng(0)
    calls = []
    for _ in range(10):
        ledger, asked = simulation.SimulatedLedger(), []
        while len(asked) < len(sure):
            plan = controller.plan(GOAL, count_by_audits(GOAL, ledger.sums), sure[:500], sure[:500])
            asked += ledger.decide(plan, sure[:20], random.random(20) < 0.03, random.random(20))[1].tolist()
        calls.append(np.mean(asked))
    assert np.mean(calls) < 0.4


def test_more_misses_lower_the_threshold_and_a_deep_debt_defers_everything():
    counts = [Count(2000, misses, 20) for misses in range(0, 200, 5)]
    thresholds = [controller.plan(GOAL, count, DOUBTS, 0 * DOUBTS).threshold for count in counts]
    assert thresholds[::5] == sorted(thresholds[::5], reverse=True)
    assert thresholds[0] > 0.3 > 0 > thresholds[-1]


def test_audits_thin_out_with_traffic_but_never_stop():
    chances = [controller.steady_plan(GOAL, Count(), DOUBTS, 0 * DOUBTS, 10**n).audit_chance(0) for n in (3, 5, 9)]
    assert chances[0] > chances[1] > chances[2] == 0.01


def test_an_input_that_must_be_asked_about_is_over_any_threshold():
    sure = Rankings.of(ExpertRanking("cat", 0.99, 0.01, [1.0], [0.0], [0.01], [0.1], [0], [False]))
    rich = controller.plan(GOAL, Count(10**6), np.array([1 - 1e-9] + [0.0] * 99), np.zeros(100))
    assert controller.for_goal(sure, "agreement", rich.threshold, must_ask=False).worth.tolist() == [[False]]
    assert controller.for_goal(sure, "agreement", rich.threshold, must_ask=True).worth.tolist() == [[True]]


def test_a_week_runs_from_monday_to_monday():
    for moment in np.random.default_rng(0).integers(0, 2**41, 50).tolist():
        start, end = period_of(moment, "week")
        assert start <= moment < end == start + 7 * DAY
        assert to_datetime(start).strftime("%u %T") == "1 00:00:00"
