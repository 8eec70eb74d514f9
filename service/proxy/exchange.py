"""One caller's request on its way upstream, and the reply on its way back.

It uses aiohttp, since httpx takes 7 times the CPU for a lone call, and 30 times with 64 at once. Its errors may quote
a request's headers, so only their kinds are ever logged.
"""

import urllib.request
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import aiohttp
import httpx
from starlette.types import Scope, Send
from yarl import URL

from model_store.errors import DeferralError
from service.errors import MalformedError, UpstreamError

SOURCE, DECISION_ID, REASON = "Deferral-Source", "Deferral-Id", "Deferral-Reason"

_Headers = Iterable[tuple[bytes, bytes]]
_CONNECT_SECONDS = 10
_NO_BODY = (204, 304)
_LONGEST_HEADER = 64 * 1024
_FOR_ONE_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade".split()
)
_NOT_FOR_UPSTREAM = _FOR_ONE_HOP | {b"host", b"content-length", b"expect", b"deferral-key"}
_NOT_FOR_CALLER = _FOR_ONE_HOP | {b"date", b"alt-svc"}


class Upstream:
    """A worker's connections to the provider."""

    def __init__(self, base_url: str) -> None:
        self._base_url, url = base_url, URL(base_url)
        # Once, since aiohttp would look for each request, and would add any password that ~/.netrc has.
        bypassed = urllib.request.proxy_bypass(url.raw_authority)
        self._proxy = None if bypassed else urllib.request.getproxies_environment().get(url.scheme)
        try:
            self._certificates = httpx.create_ssl_context()  # The same as every other call of ours trusts.
        except OSError as error:
            raise DeferralError(f"SSL_CERT_FILE can't be used: {error.strerror}") from None

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._certificates),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_SECONDS),
            max_field_size=_LONGEST_HEADER,
        )

    async def send(self, scope: Scope, body: bytes, *, to_read: bool) -> aiohttp.ClientResponse:
        """Sends a request on. The reply to one that we are `to_read` comes uncompressed."""
        if ".." in scope["path"].replace("\\", "/").split("/"):
            raise MalformedError("the path may not have a part `..`")
        dropped = _NOT_FOR_UPSTREAM | {b"accept-encoding"} if to_read else _NOT_FOR_UPSTREAM
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in _kept(scope["headers"], dropped)]
        if to_read:
            headers.append(("accept-encoding", "identity"))
        if further_keys := dict(scope["headers"]).get(b"deferral-key", b"").partition(b",")[2].strip():
            headers.append(("deferral-key", further_keys.decode(errors="replace")))  # For a proxy further on.
        path, query = scope["raw_path"].decode().split("/", 2)[-1], scope["query_string"].decode("latin-1")
        return await self._session.request(
            scope["method"],
            URL(f"{self._base_url}/{path}?{query}" if query else f"{self._base_url}/{path}", encoded=True),
            data=body or None,
            headers=headers,
            allow_redirects=False,
            auto_decompress=to_read,
            proxy=self._proxy,
        )

    async def close(self) -> None:
        if "_session" in vars(self):
            await self._session.close()


class Exchange:
    """A request that goes upstream once. What is read of the reply is held until it is passed on.

    aiohttp sends a GET, PUT or DELETE again on a connection that has gone stale, as HTTP allows, but never a POST.
    """

    def __init__(self, upstream: Upstream, scope: Scope, send: Send) -> None:
        self._upstream, self._scope, self._send = upstream, scope, send
        self.body = b""
        self._response: aiohttp.ClientResponse | None = None
        self._held: list[bytes] = []
        self._to_read = False
        self.may_be_billed = self.has_begun_reply = False

    @property
    def is_open(self) -> bool:
        return self._response is not None

    async def open(self, *, to_read: bool = False) -> aiohttp.ClientResponse:
        """Sends the request, unless it has been sent, and returns the start of the reply."""
        if self._response is None:
            self._to_read, self.may_be_billed = to_read, True
            with self._failures():
                self._response = await self._upstream.send(self._scope, self.body, to_read=to_read)
        return self._response

    async def read(self) -> bytes:
        """Returns the reply's next piece, which is empty at its end."""
        response = await self.open()
        with self._failures():
            self._held.append(piece := await response.content.readany())
        return piece

    async def pass_on(self, own_headers: Mapping[str, str], *, more: bool = True) -> None:
        """Sends the caller what has been read. Our headers replace any of the same name, as from another proxy."""
        if not self.has_begun_reply:
            response, self.has_begun_reply = await self.open(), True
            ours = [(name.lower().encode(), value.encode()) for name, value in own_headers.items()]
            dropped = _NOT_FOR_CALLER | {name for name, _ in ours}
            if self._to_read and "content-encoding" in response.headers:
                dropped |= {b"content-encoding", b"content-length"}
            if response.status in _NO_BODY:
                dropped |= {b"content-length"}
            headers = [*_kept(response.raw_headers, dropped), *ours]
            await self._send({"type": "http.response.start", "status": response.status, "headers": headers})
        body, self._held = b"".join(self._held), []
        await self._send({"type": "http.response.body", "body": body, "more_body": more})

    async def pass_on_rest(self, own_headers: Mapping[str, str]) -> None:
        """Sends the caller the rest of the reply, each piece as it comes."""
        content = (await self.open()).content
        while not content.at_eof():
            if self._held or not content.is_eof():  # A short reply has come whole, and goes in one write.
                await self.pass_on(own_headers)
            await self.read()
        await self.pass_on(own_headers, more=False)

    def close(self) -> None:
        if self._response is not None:
            self._response.release()  # A connection whose reply was cut short is closed.

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            self.may_be_billed = False
            raise UpstreamError(f"the upstream can't be reached ({type(error).__name__})") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise UpstreamError(f"the upstream's reply broke off ({type(error).__name__})") from None


def _kept(headers: _Headers, dropped: frozenset[bytes]) -> list[tuple[bytes, bytes]]:
    return [(key, value) for name, value in headers if (key := name.lower()) not in dropped]
