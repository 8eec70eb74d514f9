import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.rule import defers, system_cost


@given(st.floats(0, 2))
def test_a_tie_in_float32_answers_and_the_next_float_defers(c0):
    gain = np.float32(c0)
    assert not defers(float(gain), c0)
    assert defers(np.nextafter(gain, np.float32(3)), c0)


def test_system_cost_charges_c0_and_the_experts_mistakes_on_deferred_rows():
    cost = system_cost([False, False, True, True], model_right=[1, 0, 0, 1], expert_right=[0, 1, 1, 0], c0=0.1)
    assert cost == pytest.approx(100 * (0 + 1 + 0.1 + 1.1) / 4)
