import time

import pytest

from service.errors import UnavailableError
from service.scheduling.admission import Admission


def test_places_are_counted_in_inputs_and_come_back():
    admission = Admission(10, 60, "the model")
    with admission.place(9), admission.place(5), pytest.raises(UnavailableError, match="waiting for the model"):
        admission.check()
    assert admission.waiting == 0


def test_it_refuses_while_the_oldest_has_waited_too_long():
    admission = Admission(10, 0.01, "the model")
    with admission.place():
        time.sleep(0.02)
        with pytest.raises(UnavailableError):
            admission.check()
    admission.check()


def test_a_wait_that_can_be_foreseen_is_refused():
    admission = Admission(1000, 5, "the model")
    with admission.place(40):
        admission.check(ahead=10, seconds_each=0.1)
        with pytest.raises(UnavailableError):
            admission.check(ahead=11, seconds_each=0.1)
