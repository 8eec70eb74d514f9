"""Clients that each send their next request as soon as they have a reply."""

import asyncio
import contextlib
import random
import time
from collections.abc import Iterable
from typing import Self

import orjson

from benchmarks.connection import Connection

CLASSES = tuple("0123456789")
EXPERT = "default"


def row(confidence: float) -> dict[str, object]:
    others = dict.fromkeys(CLASSES, (1 - confidence) / (len(CLASSES) - 1))
    return {"features": others | {CLASSES[0]: confidence, EXPERT: 0.9}}


ORDINARY, DEFERRED = orjson.dumps(row(0.97)), orjson.dumps(row(0.4))


def new_key() -> bytes:
    """Returns a key that is random, as a UUID is, which is the harder kind for an index."""
    return b"%032x" % random.getrandbits(128)


class Clients:
    """Clients that run inside an `async with`, which ends once each has its last reply."""

    def __init__(self, ports: Iterable[int], each: int, body: bytes, *, keys: bool) -> None:
        self._connections = [Connection(port) for port in ports for _ in range(each)]
        self._body, self._keys, self._running = body, keys, True
        self._sent_at: dict[Connection, float] = {}
        self.waits: list[float] = []  # Of each request that got a decision, in seconds.
        self.failures: list[float] = []

    async def __aenter__(self) -> Self:
        self._all = asyncio.gather(*map(self._run, self._connections))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._running = False
        await self._all

    @property
    def longest_open_wait(self) -> float:
        return time.monotonic() - min(self._sent_at.values())

    async def _run(self, connection: Connection) -> None:
        with contextlib.closing(connection):
            while self._running:
                self._sent_at[connection] = sent_at = time.monotonic()
                try:
                    status, _ = await connection.send(b"POST /predict", self._body, new_key() if self._keys else None)
                except OSError:
                    status = None
                (self.waits if status == 200 else self.failures).append(time.monotonic() - sent_at)
                if status != 200:
                    await asyncio.sleep(0.05)
