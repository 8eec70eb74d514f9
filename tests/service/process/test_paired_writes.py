import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from service.process.connections import _PairedWrites

TURN = None


def packets(steps, *, close):
    sent = []

    async def send():
        inner = SimpleNamespace(write=sent.append, is_closing=lambda: False, close=lambda: sent.append("closed"))
        transport = _PairedWrites(inner, asyncio.get_running_loop())
        for step in steps:
            if step is TURN:
                await asyncio.sleep(0)
            else:
                transport.write(step)
        if close:
            transport.close()
        await asyncio.sleep(0)

    asyncio.run(send())
    return sent


def test_a_head_goes_with_its_body_unless_that_is_late():
    steps = [b"head", b"body", b"head", TURN, memoryview(b"piece")]
    assert packets(steps, close=False) == [b"headbody", b"head", b"piece"]


@given(st.lists(st.just(TURN) | st.binary(max_size=3)))
def test_every_byte_is_sent_in_order_before_a_close(steps):
    *sent, last = packets(steps, close=True)
    assert (b"".join(sent), last) == (b"".join(filter(None, steps)), "closed")
