"""The limits on a request's body, and on the memory that all the bodies in a worker take."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import problems
from service.api.predict.payloads import count_values
from service.errors import UnavailableError

_TAKES_INPUTS = re.compile(rf"/predict|/v2/models/.*/infer$|{problems.PROVIDER_PREFIX}")
# For the routes that take no model input.
_MAX_JSON_BYTES = 64 * 1024
_TAKE_LISTS, _MAX_LIST_BYTES = ("/decisions/truth", "/decisions/erase"), 2**20
# How many of the largest bodies a worker holds at once, or as many bytes in smaller ones.
_LARGEST_BODIES_HELD = 8
# Memory for parsed JSON. Heavy bodies have their own, so that they keep no light one waiting.
_LIGHT_BYTES, _LIGHT_POOL_BYTES, _HEAVY_POOL_BYTES = 16 * 2**20, 64 * 2**20, 256 * 2**20
# The limit on waiting inputs is enough to bound these.
_UNCOUNTED_BYTES = 4 * 1024
_BYTES_A_VALUE = 128


class _MemoryPool:
    """Memory that requests reserve shares of. A request that needs more than there is has it to itself."""

    def __init__(self, size: int, seconds: float) -> None:
        self._size = self._free = size
        self._seconds = seconds
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def reserve(self, share: int) -> AsyncIterator[None]:
        """Holds a share, in order of arrival. Raises TimeoutError after waiting for `seconds`."""
        share = min(share, self._size)
        if share > self._free or self._queue.locked():
            async with asyncio.timeout(self._seconds), self._queue:
                while share > self._free:
                    self._freed.clear()
                    await self._freed.wait()
        self._free -= share
        try:
            yield
        finally:
            self._free += share
            self._freed.set()


class _ParsedSize:
    """An estimate of the most memory that a body takes once it is parsed as JSON, added up as it arrives."""

    def __init__(self) -> None:
        self._is_json: bool | None = None
        self._length = self._values = 0
        self._bytes_a_character = 1

    def add(self, piece: bytes) -> None:
        if self._is_json is None and (start := piece.lstrip(codecs.BOM_UTF8 + b" \t\r\n")):
            self._is_json = start[0] in b'{["'
        if self._is_json:
            self._length += len(piece)
            self._values += count_values(piece)
            # One emoji widens every character of its string.
            if not piece.isascii() or b"\\u" in piece or piece.endswith(b"\\"):
                self._bytes_a_character = 4
                self._values += piece.count(b"\\u00")  # A tensor's string is parsed again, so this may be a comma.

    @property
    def total(self) -> int:
        return self._length * self._bytes_a_character + self._values * _BYTES_A_VALUE


class BodyLimits:
    """ASGI middleware that refuses a body past its limit: at once if its length is declared, else on reaching it."""

    def __init__(self, app: ASGIApp, max_input_bytes: int, max_wait_seconds: float) -> None:
        self._app = app
        self._max_input_bytes = max_input_bytes
        self._free_bytes = _LARGEST_BODIES_HELD * max_input_bytes
        self._light = _MemoryPool(_LIGHT_POOL_BYTES, max_wait_seconds)
        self._heavy = _MemoryPool(_HEAVY_POOL_BYTES, max_wait_seconds)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = self._max_input_bytes
        if not _TAKES_INPUTS.match(scope["path"]):
            limit = _MAX_LIST_BYTES if scope["path"] in _TAKE_LISTS else _MAX_JSON_BYTES
            # These routes take nothing but JSON, and `curl -d` calls its body a form.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        declared = dict(scope["headers"]).get(b"content-length")
        if declared is not None and int(declared) > limit:
            await problems.response(_too_large(limit), scope["path"])(scope, receive, send)
        elif declared is not None and int(declared) <= _UNCOUNTED_BYTES:
            await self._app(scope, receive, send)
        else:
            await self._call_counting(scope, receive, send, limit)

    async def _call_counting(self, scope: Scope, receive: Receive, send: Send, limit: int) -> None:
        """Runs the application, counting bytes as they arrive, so a slow client holds no more than it has sent."""
        received, parsed_size, held = 0, _ParsedSize(), AsyncExitStack()

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            arrived = len(piece := message.get("body", b""))
            received += arrived
            self._free_bytes -= arrived
            if received > limit:
                raise _too_large(limit)
            if arrived and received > _MAX_JSON_BYTES and self._free_bytes < 0:
                raise _busy()
            if not scope["path"].startswith(problems.PROVIDER_PREFIX):  # A proxy keeps nothing parsed while it waits.
                parsed_size.add(piece)
            if parsed_size.total and message["type"] == "http.request" and not message["more_body"]:
                pool = self._light if parsed_size.total <= _LIGHT_BYTES else self._heavy
                try:
                    await held.enter_async_context(pool.reserve(parsed_size.total))
                except TimeoutError:
                    raise _busy() from None
            return message

        try:
            async with held:
                await self._app(scope, counted, send)
        finally:
            self._free_bytes += received


def _busy() -> HTTPException:
    return HTTPException(503, "the service is busy: it holds too many large bodies", UnavailableError.headers)


def _too_large(limit: int) -> HTTPException:
    # FastAPI turns any other exception raised while it reads a body into a 400.
    return HTTPException(413, f"the body is too large: the limit is {limit:,} bytes")
