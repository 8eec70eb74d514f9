import time

import pytest

from service.errors import UnavailableError
from service.scheduling.admission import Admission


def test_any_number_may_wait_for_a_quick_model():
    admission = Admission(5, "the model")
    with admission.place(20_000):
        admission.check(ahead=20_000, seconds_each=1e-5)
    assert admission.waiting == 0


@pytest.mark.parametrize("held", [(10**6, 0), (1, 2**30)])
def test_the_memory_of_waiting_inputs_is_bounded_and_comes_back(held):
    admission = Admission(60, "the model")
    with admission.place(*held), pytest.raises(UnavailableError, match="waiting for the model"):
        admission.check()
    admission.check()


def test_it_refuses_while_the_oldest_has_waited_too_long():
    admission = Admission(0.01, "the model")
    with admission.place():
        time.sleep(0.02)
        with pytest.raises(UnavailableError):
            admission.check()
    admission.check()


def test_a_wait_that_can_be_foreseen_is_refused():
    admission = Admission(5, "the model")
    with admission.place(40):
        admission.check(ahead=10, seconds_each=0.1)
        with pytest.raises(UnavailableError):
            admission.check(ahead=11, seconds_each=0.1)
