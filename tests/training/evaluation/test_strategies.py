import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_store.rule import system_cost
from training.evaluation import simple_rules
from training.evaluation.comparison import top_share
from training.evaluation.scoring import from_outcomes

ROW = st.tuples(st.sampled_from([0.1, 0.5, 0.9, 1 - 2**-24, 1.0]), st.booleans(), st.sampled_from([0.0, 1.0]))


def tuned_threshold(rows, c0):
    return np.float64(simple_rules.tuned_threshold(rows, c0)[0].high)


@settings(derandomize=True, deadline=None)
@given(rows=st.lists(ROW, min_size=1, max_size=30), c0=st.floats(0, 1.5))
def test_no_threshold_costs_less_than_the_tuned_one(rows, c0):
    confidence, model_right, expert_right = map(np.array, zip(*rows, strict=True))
    confidence = confidence.astype(np.float32)

    def cost(threshold):
        return system_cost(confidence < threshold, model_right, expert_right, c0)

    tuned = tuned_threshold(from_outcomes(confidence, confidence, model_right, expert_right), c0)
    assert cost(tuned) == pytest.approx(min(map(cost, [*confidence, 2])), abs=1e-6)


def test_a_tie_defers_nothing():
    confidence = np.array([0.2, 0.9])
    assert not (
        confidence < tuned_threshold(from_outcomes(confidence, confidence, np.array([True, True]), np.ones(2)), 0)
    ).any()


@given(priority=st.lists(st.integers(-3, 3), min_size=1, max_size=20), rate=st.floats(0, 1))
def test_the_top_share_is_exact_and_follows_priority(priority, rate):
    priority = np.array(priority, float)
    shares = top_share(priority, rate)
    assert shares.mean() == pytest.approx(rate)
    assert all((shares[priority > level] == 1).all() for level in priority[shares > 1e-9])
    assert all(np.ptp(shares[priority == level]) == 0 for level in priority)
