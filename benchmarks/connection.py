"""An HTTP client that costs a small part of what the service does, so that it can share the service's cores."""

import asyncio
from typing import NamedTuple, cast

import httptools


class Reply(NamedTuple):
    status: int
    body: bytes


class Connection:
    """To a loopback port, for one request at a time. It raises OSError if there is no reply, and then reconnects."""

    def __init__(self, port: int, key: str | None = None) -> None:
        self._port, self._open = port, None
        self._headers = b"host: localhost\r\ncontent-type: application/json\r\n"
        if key:
            self._headers += f"authorization: Bearer {key}\r\n".encode()

    async def send(
        self, route: bytes, body: bytes = b"", idempotency_key: bytes | None = None, *, headers: bytes = b""
    ) -> Reply:
        """`route` is like b"POST /predict", and any more `headers` are whole lines."""
        loop = asyncio.get_running_loop()
        if self._open is None or self._open.transport.is_closing():
            _, self._open = await loop.create_connection(_Exchange, "127.0.0.1", self._port)
            if self._open.transport.is_closing():
                raise ConnectionResetError
        headers += b"idempotency-key: %b\r\n" % idempotency_key if idempotency_key else b""
        self._open.reply = reply = loop.create_future()
        self._open.transport.write(
            b"%b HTTP/1.1\r\n%b%bcontent-length: %d\r\n\r\n%b" % (route, self._headers, headers, len(body), body)
        )
        return await reply

    def close(self) -> None:
        if self._open:
            self._open.transport.close()


class _Exchange(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.reply: asyncio.Future[Reply] | None = None
        self._parser, self._body = httptools.HttpResponseParser(self), b""

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_exception(ConnectionResetError())

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        if self.reply and not self.reply.done():
            self.reply.set_result(Reply(self._parser.get_status_code(), self._body))
        self._body = b""
        if not self._parser.should_keep_alive():
            self.transport.close()
