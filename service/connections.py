"""uvicorn's HTTP, with a clock on each request that is still arriving, and deaf to offers of another protocol."""

import asyncio
import sys
import time
from typing import cast

from httptools import HttpRequestParser
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api import problems


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._receiving_since: float | None = time.monotonic()
        self._offer_ended_at: int | None = None

    def data_received(self, data: bytes) -> None:
        self._receiving_since = self._receiving_since or time.monotonic()
        super().data_received(data)
        while (at := self._offer_ended_at) is not None:
            self._offer_ended_at, self._receiving_since = None, time.monotonic()
            data = self._head_without_offer() + data[at:]
            self.parser = HttpRequestParser(self)  # The old one ignores whatever follows `Connection: close`.
            super().data_received(data)

    def on_message_complete(self) -> None:
        self._receiving_since = None
        super().on_message_complete()

    def drop_if_slow(self, seconds: float) -> None:
        """uvicorn times only the silence after a reply, so a request that never ends would be held for ever."""
        if self._receiving_since and time.monotonic() > self._receiving_since + seconds:
            self._receiving_since = None
            problem = problems.response(HTTPException(408, f"the request took more than {seconds:g} s to arrive"))
            headers = b"".join(b"%b: %b\r\n" % each for each in [*problem.raw_headers, (b"connection", b"close")])
            self.transport.write(b"HTTP/1.1 408 Request Timeout\r\n%b\r\n%b" % (headers, bytes(problem.body)))
            self.transport.close()

    # Java's client and `curl --http2` offer `Upgrade: h2c`. The parser then stops before the body, and uvicorn would
    # serve the request without it. So uvicorn is told to hand it over, and it is parsed again without the offer.

    def _should_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        self._offer_ended_at = cast(Exception, sys.exception()).args[0]

    def _head_without_offer(self) -> bytes:
        first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%b: %b" % each for each in self.headers if each[0] != b"upgrade"), b"", b""])
