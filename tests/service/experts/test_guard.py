import asyncio

import pytest

from model_store.remote.answers import Answer, ExpertError, ExpertOptions, Usage
from service.experts.guard import Breaker, ExpertGuard
from service.experts.line import SharedBoard, WaitingLine
from service.experts.protocol import Expert, Referral


class Scripted(Expert):
    """The referral says what to do."""

    def __init__(self):
        self.calls = 0

    async def ask(self, referral):
        self.calls += 1
        if referral.key == "hang":
            await asyncio.Event().wait()
        if referral.key == "refuse":
            raise ExpertError("not this input")
        return Answer("dog", Usage(12, 3))


@pytest.mark.parametrize(("failure", "calls"), [("hang", 6), ("refuse", 9)])
def test_any_kind_is_timed_out_and_left_alone_but_not_for_refusing_an_input(failure, calls):
    async def run():
        options = ExpertOptions(timeout_seconds=0.02)
        guard = ExpertGuard(expert := Scripted(), options, WaitingLine(SharedBoard(1), 0, options, max_waiting=10))
        assert await guard.ask(Referral("answer", None)) == Answer("dog", Usage(12, 3))
        for _ in range(8):
            with pytest.raises(ExpertError):
                await guard.ask(Referral(failure, None))
        return expert.calls

    assert asyncio.run(run()) == calls


def test_the_breaker_lets_one_call_through_after_each_pause():
    now = [0]
    breaker = Breaker(10, clock=lambda: now[0])

    def allows():
        try:
            breaker.check(trial=True)
        except ExpertError:
            return False
        return True

    for _ in range(5):
        assert allows()
        breaker.note_broken("no reply")
    assert not allows()
    now[0] = 10
    assert [allows(), allows()] == [True, False]
    breaker.note_alive()
    assert [allows(), allows()] == [True, True]
