import random

import pytest

from service.shadow.trial import SpareTime


def shadows_share(load, cpus, steps=4000):
    """Of the worker's CPUs, for a shadow that always has work and takes what it is given."""
    spare, spent = SpareTime(cpus, 0, 0), 0
    for step in range(1, steps + 1):
        spare.earn(step / 4, step / 4 * load * cpus)
        spent += (seconds := spare.for_a_batch)
        spare.spend(seconds)
    return spent / (steps / 4 * cpus)


@pytest.mark.parametrize("cpus", [1, 4])
@pytest.mark.parametrize(("load", "share"), [(0, 0.18), (0.2, 0.14), (0.5, 0.08), (0.8, 0.02), (0.95, 0)])
def test_it_gets_a_fifth_of_what_the_worker_leaves_of_nine_tenths(load, cpus, share):
    assert shadows_share(load, cpus) == pytest.approx(share, rel=0.15, abs=0.001)
    assert shadows_share(load, cpus) <= share + 0.001


def test_what_a_quiet_spell_saved_is_not_spent_when_the_traffic_returns():
    spare = SpareTime(1, 0, 0)
    spare.earn(3600, 1)
    assert (spare.worker_is_busy, spare.for_a_batch) == (False, 0.5)
    spare.earn(3600.25, 1.2)
    assert (spare.worker_is_busy, spare.for_a_batch) == (True, 0.1)
    spare.spend(0.1)
    spare.earn(3600.5, 1.4)
    assert spare.for_a_batch == 0


@pytest.mark.parametrize("seed", range(10))
def test_under_any_traffic_it_spends_little_more_than_was_unused(seed):
    draw, spare = random.Random(seed), SpareTime(2, 0, 0)
    now = used = unused = spent = 0
    for _ in range(500):
        seconds, load = draw.expovariate(4), draw.choice([0, 1, draw.random()])
        now, used, unused = now + seconds, used + 2 * seconds * load, unused + 2 * seconds * max(0, 0.9 - load)
        spare.earn(now, used)
        spent += (taken := spare.for_a_batch * draw.choice([0, 1, draw.random()]))
        spare.spend(taken)
        assert spent <= unused / 5 + 0.6
