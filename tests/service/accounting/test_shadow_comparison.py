from collections import Counter

import numpy as np
import pytest

from service.accounting.shadow import RuleChoice, ShadowTotals, TruthGroup, compare


def traffic(random, chance_of_truth):
    """The comparison, and the true difference over all of its 400 requests."""
    truth = random.integers(3, size=400)
    served, shadow = (np.where(random.random(400) < right, truth, random.integers(3, size=400)) for right in (0.7, 0.8))
    deferred = random.random(400) < 0.2
    known = random.random(400) < chance_of_truth(deferred, served != shadow)
    tally, checked = ShadowTotals(), Counter()
    for one, other, defers, right, is_known in zip(served, shadow, deferred.tolist(), truth, known, strict=True):
        tally.count(RuleChoice(str(one), defers, 0), RuleChoice(str(other), defers, 0))
        if is_known:
            checked[str(one), str(other), defers, str(right)] += 1
    found = compare(1, tally, [TruthGroup(*alike, rows) for alike, rows in checked.items()], [])
    return found.paired, ((shadow == truth).sum() - (served == truth).sum()) / 400


@pytest.mark.parametrize(
    ("chance_of_truth", "fair"),
    [
        (lambda deferred, differ: 1, True),
        (lambda deferred, differ: 0.2, True),
        (lambda deferred, differ: np.where(deferred, 0.9, 0.1), False),
        (lambda deferred, differ: np.where(differ, 0.9, 0.1), False),
    ],
)
def test_uneven_truth_is_named_and_the_bounds_hold_whatever_it_is(chance_of_truth, fair):
    random = np.random.default_rng(0)
    draws = [traffic(random, chance_of_truth) for _ in range(50)]
    assert all(paired.at_worst <= actual <= paired.at_best for paired, actual in draws)
    assert sum((paired.uneven is None) == fair for paired, _ in draws) >= 49
