"""uvicorn's HTTP, with a clock on each request that is still arriving."""

import asyncio
import time

from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from service.api import problems


class Connection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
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
            self.transport.write(b"HTTP/1.1 408 Request Timeout\r\n%b\r\n%b" % (headers, bytes(problem.body)))
            self.transport.close()
