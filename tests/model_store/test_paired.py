from functools import cache

import numpy as np
import pytest

from model_store.paired import Z_95, PairedDifference, paired_difference


@pytest.mark.parametrize("cases", [10, 40, 300, 5000])
@pytest.mark.parametrize(
    ("only_a", "only_b"), [(0, 0), (0.01, 0), (0.02, 0.02), (0.1, 0.03), (0.05, 0.4), (0.45, 0.45)]
)
def test_the_interval_covers_the_true_difference(cases, only_a, only_b):
    draws = np.random.default_rng(0).multinomial(cases, [only_a, only_b, 1 - only_a - only_b], size=1000).tolist()
    compare = cache(paired_difference)
    found = [compare(cases, a, b) for a, b, _ in draws]
    covered = np.mean([each.low <= only_a - only_b <= each.high for each in found])
    # Counts are whole, so with few cases the coverage jumps about its nominal value.
    assert covered >= (0.93 if cases >= 300 else 0.89)
    if cases == 5000 and only_b:
        assert covered <= 0.97


def test_rules_that_never_disagree_may_still_differ():
    found = paired_difference(50, 0, 0)
    reach = Z_95**2 / (50 + Z_95**2)
    assert (found.value, found.low, found.high) == pytest.approx((0, -reach, reach))


@pytest.mark.parametrize(("a", "b"), [(4, 0), (3, 0), (12, 4), (11, 4), (60, 40), (59, 41)])
def test_zero_is_outside_exactly_when_mcnemars_test_rejects(a, b):
    assert (paired_difference(200, a, b).low > 0) == ((a - b) ** 2 / (a + b) > Z_95**2)


def test_the_ends():
    assert paired_difference(0, 0, 0) == PairedDifference(0, -1, 1)
    assert paired_difference(3, 3, 0).high == 1
    assert paired_difference(3, 0, 3).low == -1


@pytest.mark.parametrize("counts", [(3, 2, 2), (3, -1, 0), (-1, 0, 0)])
def test_impossible_counts_are_refused(counts):
    with pytest.raises(ValueError, match="cannot hold"):
        paired_difference(*counts)
