"""The base of the benchmarks' mock servers, which must take far less CPU than what they are measuring."""

import asyncio
from abc import ABC, abstractmethod
from typing import cast

import httptools


class MockConnection(asyncio.Protocol, ABC):
    """One client's HTTP connection."""

    def __init__(self) -> None:
        self._parser, self._body = httptools.HttpRequestParser(self), b""

    @abstractmethod
    def respond(self, body: bytes) -> None:
        """Replies to one request on `transport`, now or later."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        body, self._body = self._body, b""
        self.respond(body)
