import numpy as np
import pytest

from training.learning.verdict import Lead, wins


def share_won(count, gain, lucky=0):
    """Of seeded comparisons, in which the first row is an audit that favours the refit by `lucky`."""
    won = []
    for seed in range(200):
        gains, weights = np.random.default_rng(seed).normal(gain, 0.2, count), np.ones(count)
        gains[0], weights[0] = gains[0] + lucky, 4
        won.append(wins(Lead.of(gains, np.zeros(count), weights)))
    return np.mean(won)


def test_one_audit_promotes_nothing():
    gains = np.r_[2, np.zeros(39)]
    assert not wins(Lead.of(gains, np.zeros(40), np.r_[4, np.ones(39)]))
    assert share_won(40, -0.05, lucky=2) < share_won(40, -0.05) + 0.03 < 0.06


def test_a_small_gain_wins_once_there_are_cases_enough():
    assert share_won(30, 0.03) < 0.5 < 0.95 < share_won(600, 0.03)


@pytest.mark.parametrize(("other", "better"), [(-1, True), (-3, False)])
def test_a_lead_on_one_measure_does_not_excuse_a_clear_loss_on_the_other(other, better):
    assert wins(Lead(3, 3), Lead(other, other)) is better
