import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from model_store.remote.answers import Quote
from service.policy import limits
from service.policy.budget import Allowance
from service.policy.policy import Cap, Policy, SpendCap
from service.policy.ranking import ExpertRanking
from service.policy.routing import Capacity, Router
from service.policy.team import Handover, Member, Team
from service.scheduling.clock import DAY


def test_a_scarce_expert_is_kept_for_the_inputs_that_the_next_best_would_serve_worst():
    team = Team(tuple(Member(name, "queue", Handover.QUEUE) for name in ("scarce", "plenty")))
    router, policy, cap = Router(team), Policy(c0=0.1), Cap(count=400, per="day")
    draw, leads = np.random.default_rng(0), []
    for moment in range(0, DAY, DAY // 4000):
        lead, other = draw.uniform(0, 0.3), draw.uniform(0.2, 0.7)
        ranking = ExpertRanking("cat", 0, 1, [1, 1], [0, 0], [other + lead, other], [0.1, 0.1], [0, 1], [True, True])
        route = router.first(ranking, policy, Capacity(None, {"scarce": Allowance.at(moment, cap, len(leads))}, {}))
        assert route.deferred
        assert ranking.gains[route.member] > route.threshold
        leads += [lead] * (route.member == 0)
    assert 380 <= len(leads) <= 400
    assert np.mean(leads) > 0.26  # The best tenth average 0.285, and all of them 0.15.


def test_a_paced_cap_in_money_lasts_the_period_whatever_each_expert_costs():
    team = Team(tuple(Member(name, "queue", Handover.QUEUE) for name in ("dear", "cheap")))
    router, draw, spent = Router(team), np.random.default_rng(0), []
    money = Allowance.at(0, SpendCap(amount=50, per="day"), 0)
    capacity = Capacity(None, {}, {}, {None: money}, {"dear": Quote(0.5, 0.5), "cheap": Quote(0.02, 0.02)})
    for moment in range(0, DAY, DAY // 4000):
        capacity, gains = capacity.later(moment), sorted(draw.uniform(0.2, 0.9, 2), reverse=True)
        ranking = ExpertRanking("cat", 0, 1, [1, 1], [0, 0], gains, [0.1, 0.1], [0, 1], [True, True])
        if (route := router.first(ranking, Policy(c0=0.1), capacity)).deferred:
            capacity.take(name := team.members[route.member].name, capacity.quotes[name])
        spent.append(capacity.spend_caps[None].used)
    assert 48 <= spent[-1] <= 50.001
    assert np.abs(np.array(spent) - np.linspace(0, 50, len(spent))).max() <= 2.6


def test_new_inputs_and_answers_may_reach_an_experts_limiter_at_the_same_time(monkeypatch):
    def slowly(*arguments):
        found = bisect_left(*arguments)
        time.sleep(1e-4)  # The other thread runs between finding a gain and deleting it.
        return found

    monkeypatch.setattr(limits, "WINDOW", 20)
    monkeypatch.setattr(limits, "bisect_left", slowly)
    team = Team(tuple(Member(name, "queue", Handover.QUEUE) for name in ("scarce", "plenty")))
    router, policy = Router(team), Policy(c0=0.1)
    capacity = Capacity(None, {"scarce": Allowance.at(DAY // 2, Cap(count=400, per="day"), 0)}, {})

    def send(seed, route):
        for gain in np.random.default_rng(seed).uniform(0.5, 0.9, 200):
            ranking = ExpertRanking("cat", 0, 1, [1, 1], [0, 0], [gain, 0.3], [0.1, 0.1], [0, 1], [True, True])
            route(ranking, policy, capacity)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(send, range(2), [router.first, partial(router.next, passed_over=())]))
    limiter = router._by_expert["scarce"]
    assert limiter._sorted == sorted(limiter._arrivals)
