"""uvicorn's HTTP, with each reply sent in one piece, and a clock on each request that is still arriving."""

import asyncio
import time
from typing import Any, cast

from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api import problems


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Joining(transport, self.loop))
        self._receiving_since: float | None = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self._receiving_since = self._receiving_since or time.monotonic()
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
            self.transport.write(b"HTTP/1.1 408 Request Timeout\r\n%b\r\n%b" % (headers, problem.body))
            self.transport.close()


class _Joining:
    """uvicorn writes a head and its body apart, which takes two system calls and wakes the client twice."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._written: list[bytes] = []
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        self._written.append(data)
        if len(self._written) == 1:
            self._loop.call_soon(self._flush)
        else:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self) -> None:
        if self._written and not self.is_closing():
            self._transport.write(b"".join(self._written))
        self._written.clear()
