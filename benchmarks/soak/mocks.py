"""A URL expert and a language model, on one loopback port. Each keeps its own count of calls, and its own bill."""

import asyncio
import random

import orjson

from benchmarks.mock_server import MockConnection
from benchmarks.soak import scenario
from benchmarks.soak.books import Books, MockReply, this_month
from tests.kit.bundles import CLASSES
from tests.kit.chat import completion

_FAILING, _UNUSABLE, _HANGING = 0.04, 0.02, 0.01
_MEAN_SECONDS = 0.03


def _reply(expert: str, number: int, prompt_bytes: int) -> MockReply:
    """The same each time that it is asked."""
    draw = random.Random(f"{expert} {number}")
    if draw.random() < _FAILING:
        return MockReply(paid=False)
    label = None if draw.random() < _UNUSABLE else draw.choice(CLASSES)
    reply = MockReply(True, label, money=scenario.PRICES[expert], hangs=draw.random() < _HANGING)
    if expert != scenario.LLM:
        return reply
    # Anything up to the worst case: a token for every byte, and the whole limit.
    read, written = prompt_bytes // draw.randint(1, 4), draw.choice([10, 10, 50, scenario.OUTPUT_LIMIT])
    money = reply.money + (read * scenario.INPUT_PRICE + written * scenario.OUTPUT_PRICE) / 1e6
    return reply._replace(input_tokens=read, output_tokens=written, money=money)


class MockExperts(MockConnection):
    def __init__(self, books: Books) -> None:
        super().__init__()
        self._books = books

    def respond(self, body: bytes) -> None:
        sent, expert = orjson.loads(body), scenario.PARTNER
        prompt = [each["content"] for each in sent.get("messages", ())]
        if prompt:
            sent, expert = orjson.loads(prompt[-1].partition("\n")[0]), scenario.LLM
        call = (expert, scenario.number_of(sent["features"]))
        self._books.calls[call] += 1
        self._books.mock_replies[call] = reply = _reply(*call, sum(map(len, prompt)))
        self._books.mock_bills[expert, this_month()] += reply.money
        if reply.hangs:  # It does the work and bills it, but its reply never comes.
            return
        document = {"label": reply.label or "no idea"}
        if reply.input_tokens:
            usage = {"prompt_tokens": reply.input_tokens, "completion_tokens": reply.output_tokens}
            _, document = completion(orjson.dumps(document).decode(), usage)
        status, body = (b"200 OK", orjson.dumps(document)) if reply.paid else (b"500 Internal Server Error", b"{}")
        message = b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % (status, len(body))
        asyncio.get_running_loop().call_later(random.expovariate(1 / _MEAN_SECONDS), self._send, message + body)

    def _send(self, message: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(message)
