import random
import statistics
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_store.rule import defers
from service.policy.budget import Allowance, period_of
from service.policy.limits import Limiter
from service.policy.policy import Cap
from service.scheduling.clock import DAY, HOUR, from_datetime


def at(*parts):
    return from_datetime(datetime(*parts, tzinfo=UTC))


def float32(values):
    return np.asarray(values, np.float32).tolist()


def deferrals(limiter, gains, rate, c0=0.05):
    return np.array([limiter.rule(gain, c0, rate, None).deferred for gain in float32(gains)])


def test_the_rate_is_held_with_the_largest_gains_and_settles_again_after_a_drift():
    draw, limiter = np.random.default_rng(0), Limiter()
    for gains in (draw.beta(1, 6, 3000), draw.beta(3, 3, 3000), draw.beta(1, 6, 3000)):
        deferred = deferrals(limiter, gains, 0.1)
        assert deferred.mean() <= 0.11
        settled, best = deferred[1200:], np.sort(gains[1200:])[::-1]
        assert 0.085 <= settled.mean() <= 0.11
        assert gains[1200:][settled].sum() >= 0.98 * best[: settled.sum()].sum()


@given(st.integers(0, 1100), st.integers(1, 300))
@settings(max_examples=20)
def test_rulings_that_are_forgotten_leave_no_trace(before, forgotten):
    gains = float32(np.random.default_rng(before).integers(0, 50, before + forgotten + 200) / 50)
    plain, retried, observed = Limiter(), Limiter(), []
    for limiter in (plain, retried):
        deferrals(limiter, gains[:before], 0.25)
    for gain in gains[before:-200]:
        retried.rule(gain, 0.05, 0.25, None, observed)
    for each in reversed(observed):
        retried.forget(each)
    assert retried._sorted == plain._sorted
    assert vars(retried) == vars(plain)


@pytest.mark.parametrize("values", [[0.5], [0.0, 0.3, 0.6]])
def test_tied_gains_take_turns(values):
    gains = np.random.default_rng(0).choice(values, 3000)
    deferred = deferrals(Limiter(), gains, 0.1)
    assert 0.095 <= deferred.mean() <= 0.105
    assert np.mean(gains[deferred] == max(values)) > 0.98


def test_a_rate_that_does_not_bind_leaves_the_threshold_at_c0():
    gains, limiter = float32(np.random.default_rng(0).uniform(-1, 0.1, 2000)), Limiter()
    rulings = [limiter.rule(gain, 0.05, 0.5, None) for gain in gains]
    assert {ruling.threshold for ruling in rulings[20:]} == {0.05}


@given(st.lists(st.floats(-1, 1, width=32), max_size=300), st.floats(0, 1), st.floats(0, 1))
def test_every_ruling_follows_its_own_threshold_and_the_rate_is_never_far_exceeded(gains, c0, rate):
    limiter = Limiter()
    rulings = [limiter.rule(gain, c0, rate, None) for gain in gains]
    for gain, (deferred, threshold, reason) in zip(gains, rulings, strict=True):
        assert threshold >= c0
        assert deferred == defers(gain, threshold)
        assert (reason == "rate_limited") == (defers(gain, c0) and not deferred)
    assert sum(ruling.deferred for ruling in rulings) <= rate * len(gains) + 21


def test_a_rate_of_zero_defers_nothing():
    assert not deferrals(Limiter(), np.linspace(0.1, 0.9, 500), 0).any()


@pytest.mark.parametrize(
    ("per", "start", "end"),
    [
        ("hour", at(2028, 2, 29, 23), at(2028, 3, 1)),
        ("day", at(2028, 2, 29), at(2028, 3, 1)),
        ("month", at(2028, 2, 1), at(2028, 3, 1)),
    ],
)
def test_periods_are_those_of_the_utc_calendar(per, start, end):
    assert period_of(start, per) == period_of(end - 1, per) == (start, end)
    assert period_of(end, per)[0] == end


def paced_month(requests_in_hour, count=1600):
    """The gain of each deferral, by day."""
    draw, limiter, cap = random.Random(0), Limiter(), Cap(count=count, per="month")
    start, days = at(2027, 4, 1), [[] for _ in range(30)]
    for hour in range(30 * 24):
        for now in sorted(start + hour * HOUR + draw.randrange(HOUR) for _ in range(requests_in_hour(hour))):
            (gain,) = float32([draw.random()])
            if limiter.rule(gain, 0.1, None, Allowance.at(now, cap, sum(map(len, days)))).deferred:
                days[(now - start) // DAY].append(gain)
    return days


@pytest.mark.parametrize("traffic", [lambda hour: 30, lambda hour: 80 * (9 <= hour % 24 < 17)], ids=["level", "office"])
def test_a_paced_month_spends_its_cap_evenly_on_the_largest_gains(traffic):
    days = paced_month(traffic)
    spent = np.cumsum([len(day) for day in days]) / 1600
    assert 0.95 <= spent[-1] <= 1
    assert np.abs(spent - np.arange(1, 31) / 30).max() <= 0.05
    assert statistics.fmean(gain for day in days for gain in day) > 0.9


def test_unused_allowance_carries_forward():
    days = paced_month(lambda hour: 30 * (hour >= 20 * 24))
    assert 0.95 * 1600 <= sum(map(len, days)) <= 1600


def test_a_period_opens_with_a_twentieth_of_its_cap():
    opening = [Allowance.at(at(2027, 4, 1), Cap(count=1000, per="month"), used).spent for used in (49, 50)]
    assert opening == [False, True]
