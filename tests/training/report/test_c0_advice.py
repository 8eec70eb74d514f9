import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from model_store.rule import defers
from training.evaluation.scoring import from_outcomes
from training.report.c0_advice import C0Advisor, Goals

GAIN = st.sampled_from([-7.0, 0.0, 0.1, 0.25]) | st.floats(-40, 40, width=32)
ROWS = st.lists(st.tuples(GAIN, st.booleans(), st.booleans()), min_size=1, max_size=20)


def scored(rows):
    gain, model_right, expert_right = (np.array(each, np.float32) for each in zip(*rows, strict=True))
    return from_outcomes(gain, gain, model_right.astype(bool), expert_right.astype(float))


def outcome(rows, c0):
    deferred = defers(rows.gain, c0)
    return deferred.mean(), rows.right(deferred).mean()


@settings(max_examples=60)
@given(rows=ROWS, wanted=st.sampled_from([0, 0.25, 0.5, 0.8, 1]))
def test_no_c0_meets_a_goal_better_than_the_one_chosen(rows, wanted):
    rows = scored(rows)
    options = [outcome(rows, c0) for c0 in [0, *rows.gain[rows.gain > 0]]]
    cheapest, by_rate, by_accuracy = C0Advisor(rows, rows, Goals(0.3, None, wanted, wanted)).recommend(calibrated=False)

    rate, accuracy = outcome(rows, cheapest.c0)
    assert 0.3 * rate - accuracy == pytest.approx(min(0.3 * rate - accuracy for rate, accuracy in options))
    assert outcome(rows, by_rate.c0)[0] == max(rate for rate, _ in options if rate <= wanted)
    enough = [rate for rate, accuracy in options if accuracy >= wanted]
    assert by_accuracy.reachable == bool(enough)
    if enough:
        assert outcome(rows, by_accuracy.c0)[0] == min(enough)
    assert min(cheapest.c0, by_rate.c0, by_accuracy.c0) >= 0


def test_a_c0_is_chosen_on_validation_rows_and_its_miss_on_test_rows_is_reported():
    validation = scored([(5, False, True), (2.345, True, True)] * 50)
    test = scored([(5, False, True), (2.345, False, True)] * 50)
    _, setting = C0Advisor(validation, test, Goals(0.1, accuracy=1)).recommend(calibrated=True)
    assert (setting.c0, setting.reachable, setting.accuracy.value) == (2.35, True, 50)
    assert "falls short" in setting.note


def test_a_rate_that_needs_a_negative_c0_is_out_of_reach():
    rows = scored([(0.5, False, True), (-0.5, True, True)] * 50)
    _, setting = C0Advisor(rows, rows, Goals(0.1, deferral_rate=0.9)).recommend(calibrated=True)
    assert (setting.c0, setting.reachable) == (0, False)
    assert "even c0 = 0 defers only 50.0%" in setting.note
