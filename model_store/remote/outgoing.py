"""Calls to a server that isn't ours, whose replies can neither change later calls nor fill memory."""

import time
import urllib.request
import zlib
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar

import httpx

_COMPRESSED = ("gzip", "deflate")
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32

# Such as `traceparent`. Whoever asks an expert sets them, if it is being traced.
TRACE_HEADERS: ContextVar[tuple[tuple[str, str], ...]] = ContextVar("trace_headers", default=())


class UnreadableReplyError(Exception):
    """A reply is too large or badly compressed. The message never quotes it."""


class _NoCookies(CookieJar):
    """A jar that keeps no cookie. One that isn't ASCII would make every later request fail to encode."""

    def extract_cookies(self, response: object, request: object) -> None:
        pass


def http_client(headers: dict[str, str] | None = None, connect_seconds: float | None = None) -> httpx.AsyncClient:
    """Returns a client that follows no redirect, and leaves limits on connections and total time to its caller."""
    client = httpx.AsyncClient(
        headers={"accept-encoding": "gzip"},  # Servers disagree on how "deflate" is framed.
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
    """Yields a body, so that it is freed once sent. httpx keeps plain bytes in a cycle with the reply."""
    yield body


async def content_of(response: httpx.Response, limit: int) -> bytes:
    """Returns a reply's body, of up to `limit` bytes once decompressed. httpx would decompress it with no limit."""
    named = [each.lower() for each in response.headers.get_list("content-encoding", split_commas=True)]
    encodings = [each for each in named if each in _COMPRESSED]
    if len(encodings) > 1:
        raise UnreadableReplyError("its reply is compressed more than once")
    too_long, content = f"its reply is over {limit:,} bytes", bytearray()
    async for piece in response.aiter_raw():
        content += piece
        if len(content) > limit:
            raise UnreadableReplyError(too_long)
    try:
        plain = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(content, limit + 1) if encodings else bytes(content)
    except zlib.error:
        raise UnreadableReplyError("its reply is not compressed in the way that it says") from None
    if len(plain) > limit:
        raise UnreadableReplyError(too_long)
    return plain


def retry_after(headers: Mapping[str, str], longest: float) -> float | None:
    """Returns the seconds that a server asks us to wait, given in seconds, in milliseconds or as a date."""
    if (milliseconds := headers.get("retry-after-ms", "")).replace(".", "", 1).isdecimal():
        return min(float(milliseconds) / 1000, longest)
    value = headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        is_number = value.replace(".", "", 1).isdecimal()
        seconds = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time.time()
        return min(max(seconds, 0), longest)
    return None
