from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from training.evaluation.scoring import from_outcomes
from training.fitting.choosing.judging import Figures, better_together, winner

FIGURES = st.builds(Figures, st.floats(0, 100), st.floats(9.5, 10.5) | st.floats(0, 50), st.floats(0.01, 100))
LIMITS = st.none() | st.floats(0.01, 100)


@given(st.lists(FIGURES, min_size=1, max_size=6), LIMITS)
def test_the_winner_is_quick_enough_nearly_the_cheapest_and_never_beaten_on_both(found, limit):
    allowed = [each for each in found if limit is None or each.latency_ms <= limit]
    place = winner(found, limit)
    assert (place is None) == (not allowed)
    if allowed:
        chosen, lowest = found[place], min(each.system_cost for each in allowed)
        assert chosen in allowed
        assert chosen.system_cost <= 1.0201 * lowest
        assert not any(
            each.system_cost < chosen.system_cost and each.latency_ms <= chosen.latency_ms for each in allowed
        )
        tied = [each for each in allowed if each.system_cost <= 1.0199 * lowest]
        assert all(chosen.latency_ms <= 1.5 * max(0.5, each.latency_ms) for each in tied)
        assert found[::-1][winner(found[::-1], limit)].system_cost == chosen.system_cost


def test_a_tie_goes_to_the_clearly_quicker_and_a_clear_saving_to_the_slower():
    best = Figures(10, 5.0, 20)
    assert winner([best, Figures(12, 5.05, 2)]) == 1
    assert winner([best, Figures(12, 5.05, 18)]) == 0
    assert winner([best, Figures(12, 5.5, 2)]) == 0
    assert winner([best, Figures(12, 5.5, 2)], max_latency_ms=10) == 1
    assert winner([Figures(10, 5.0, 0.4), Figures(10, 5.05, 0.1)]) == 0  # Both are lost in a request's own time.


def test_classifiers_are_better_together_only_where_the_surer_mends_the_others_mistakes():
    def wrong_on(rows, confidence_there):
        right = ~np.isin(np.arange(100), rows)
        confidence = np.where(right, 0.9, confidence_there).astype(np.float32)
        outcomes = from_outcomes(1 - confidence, confidence, right, np.ones(100))
        return replace(outcomes, assessment=outcomes.assessment._replace(confidence=confidence))

    assert better_together(wrong_on(range(10), 0.5), wrong_on(range(5, 15), 0.5))
    assert not better_together(wrong_on(range(10), 0.5), wrong_on(range(20), 0.5))
    assert not better_together(wrong_on(range(10), 0.99), wrong_on(range(10, 20), 0.99))
