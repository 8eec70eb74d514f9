"""Calls to a server that isn't ours, whose replies can neither change later calls nor fill memory."""

import urllib.request
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from http.cookiejar import CookieJar

import httpx

_PACKINGS = ("gzip", "deflate")
_GZIP_OR_ZLIB, _BARE_DEFLATE = zlib.MAX_WBITS | 32, -zlib.MAX_WBITS

# Such as `traceparent`. Whoever asks an expert sets them, if it is being traced.
TRACE_HEADERS: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("trace_headers", default=())


class UnreadableReplyError(Exception):
    """The message says why, and never quotes the reply."""


class _NoCookies(CookieJar):
    """One that isn't ASCII would be kept, and every later request would fail to encode it."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


def http_client(headers: dict[str, str] | None = None, connect_seconds: float | None = None) -> httpx.AsyncClient:
    """It follows no redirect, and leaves limits on connections and on the whole time to its caller."""
    client = httpx.AsyncClient(
        headers={"accept-encoding": ", ".join(_PACKINGS)},
        cookies=_NoCookies(),
        timeout=httpx.Timeout(None, connect=connect_seconds),
        limits=httpx.Limits(max_connections=None),
        # With no proxy in the environment httpx would ask macOS for one, which can crash a forked process.
        trust_env=bool(urllib.request.getproxies_environment()),
        verify=httpx.create_ssl_context(),  # So that SSL_CERT_FILE counts either way.
    )
    client.headers.update(headers)
    return client


async def sent_once(body: bytes) -> AsyncIterator[bytes]:
    """httpx keeps a request in a cycle with its reply, so plain bytes would stay in memory until the collector came."""
    yield body


async def content_of(response: httpx.Response, limit: int) -> bytes:
    """Not httpx's own reading, which unpacks each piece whole, as many times over as the reply says."""
    named = [each.lower() for each in response.headers.get_list("content-encoding", split_commas=True)]
    packings = [each for each in named if each in _PACKINGS]
    if len(packings) > 1:
        raise UnreadableReplyError("its reply is compressed more than once")
    too_long, content = f"its reply is over {limit:,} bytes", bytearray()
    async for piece in response.aiter_raw():
        content += piece
        if len(content) > limit:
            raise UnreadableReplyError(too_long)
    plain = _start_of_unpacked(content, limit + 1) if packings else bytes(content)
    if len(plain) > limit:
        raise UnreadableReplyError(too_long)
    return plain


def _start_of_unpacked(packed: bytearray, length: int) -> bytes:
    for framing in (_GZIP_OR_ZLIB, _BARE_DEFLATE):
        with suppress(zlib.error):
            return zlib.decompressobj(framing).decompress(packed, length)
    raise UnreadableReplyError("its reply is not compressed in the way that it says")
