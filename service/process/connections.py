"""uvicorn's HTTP protocol, with limits on a request's headers and its time to arrive, and with upgrades ignored."""

import asyncio
import sys
import time
from http import HTTPStatus
from typing import Any, cast

from httptools import HttpRequestParser
from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api import problems

MAX_HEAD_BYTES = 64 * 1024
MAX_HEADERS = 200
# Requests sent on one connection without waiting for a reply. uvicorn would queue any number.
MAX_PIPELINED = 128
_HEAD_TOO_LARGE = f"the URL and headers are too large: the limit is {MAX_HEAD_BYTES:,} bytes and {MAX_HEADERS} headers"


class _RefusedError(Exception):
    """Raised from a callback to stop the parser."""


class _PairedWrites:
    """A transport that holds a write until the next one, or the loop's next turn.

    uvicorn writes a reply's head and its body apart, and each packet costs as much as deciding a row.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self.is_closing = transport, loop, transport.is_closing
        self._held = b""

    def write(self, data: bytes) -> None:
        if self._held:
            self._flush(data)
        else:
            self._held = bytes(data)
            self._loop.call_soon(self._flush)

    def write_eof(self) -> None:
        self._flush()
        self._transport.write_eof()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self, more: bytes = b"") -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held + more)
        self._held = b""


class Connection(HttpToolsProtocol):
    """One client's connection. uvicorn has no setting for these limits, which apply before there is an ASGI request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _PairedWrites(transport, self.loop)))
        self._receiving_since: float | None = time.monotonic()
        self._offer_ended_at: int | None = None
        self._since_body = 0  # Bytes of headers, trailers or a chunk's extensions, which the parser keeps or skips.
        self._refused = False

    def data_received(self, data: bytes) -> None:
        self._receiving_since = self._receiving_since or time.monotonic()
        if self._refused:
            return
        self._since_body += len(data)
        super().data_received(data)
        while (at := self._offer_ended_at) is not None:
            self._offer_ended_at, self._receiving_since = None, time.monotonic()
            data = self._head_without_offer() + data[at:]
            self.parser = HttpRequestParser(self)  # The old one ignores whatever follows `Connection: close`.
            super().data_received(data)
        if self._since_body > MAX_HEAD_BYTES or (self._since_body and len(self.headers or ()) > MAX_HEADERS):
            self._refuse(431, _HEAD_TOO_LARGE)

    def on_headers_complete(self) -> None:
        # What was read may have had the start of a body too, so only the parsed head says how long it is.
        too_long = self._since_body > MAX_HEAD_BYTES and self._head_bytes() > MAX_HEAD_BYTES
        if too_long or len(self.headers) > MAX_HEADERS:
            self._refuse(431, _HEAD_TOO_LARGE)
        elif len(self.pipeline) >= MAX_PIPELINED:
            self._refused = True
            self.transport.close()  # A reply would pass for that of an earlier request.
        if self._refused:
            raise _RefusedError
        self._since_body = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._since_body = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._receiving_since, self._since_body = None, 0
        super().on_message_complete()

    def drop_if_slow(self, seconds: float) -> None:
        """Cuts off a request that has taken too long to arrive. uvicorn times only the silence after a reply."""
        if self._receiving_since and time.monotonic() > self._receiving_since + seconds:
            self._receiving_since = None
            self._refuse(408, f"the request took more than {seconds:g} s to arrive")
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        if not self._refused:
            super().send_400_response(msg)

    def _head_bytes(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + len(b": \r\n") for name, value in self.headers)

    def _refuse(self, status: int, detail: str) -> None:
        if self._refused or self.transport.is_closing():
            return
        self._refused, problem = True, problems.response(HTTPException(status, detail))
        first = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}".encode()
        headers = b"".join(b"%b: %b\r\n" % each for each in [*problem.raw_headers, (b"connection", b"close")])
        self.transport.write(b"%b\r\n%b\r\n%b" % (first, headers, bytes(problem.body)))
        if self.cycle and not self.cycle.response_complete:
            self.transport.close()
        else:
            # Closing would reset a client that is still sending, and lose it the reply. The clock ends it instead.
            self.transport.write_eof()

    # Java's client and `curl --http2` offer `Upgrade: h2c`. The parser then stops before the body, and uvicorn would
    # serve the request without it. So uvicorn is told to hand it over, and it is parsed again without the offer.

    def _should_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        self._offer_ended_at = cast(Exception, sys.exception()).args[0]

    def _head_without_offer(self) -> bytes:
        first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%b: %b" % each for each in self.headers if each[0] != b"upgrade"), b"", b""])
