"""The base of every remote expert's client: an address, a secret key, recorded retries and a bounded reply."""

import asyncio
import math
import os
import random
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import httpx
import orjson
from pydantic import SecretStr

from model_store.errors import DeferralError
from model_store.inputs import Input
from model_store.remote.answers import (
    Answer,
    BusyError,
    ExpertError,
    ExpertOptions,
    Journal,
    QuotaError,
    Quote,
    UnusableAnswerError,
)
from model_store.remote.outgoing import (
    TRACE_HEADERS,
    UnreadableReplyError,
    content_of,
    http_client,
    retry_after,
    sent_once,
)

# The gateway gave up, but what is behind it may have finished the work.
GATEWAY_TIMEOUTS = (408, 504, 524)

_HEADER = re.compile(r"\s*([\w-]+)\s*:\s*([ -~]*?)\s*", re.ASCII)
_VARIABLE = re.compile(r"\$\{(\w+)}")
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.5, 16
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 3600
_QUOTA_SECONDS = 300
_MAX_REPLY_BYTES = 4 * 2**20
# Parsed, a value of two bytes takes up to a hundred.
_MAX_REPLY_VALUES = 100_000
# These refuse one input, and say nothing of the expert's health.
_ABOUT_THE_INPUT = (400, 413, 415, 422)


class RemoteOptions(ExpertOptions):
    url: SecretStr
    header: SecretStr | None = None  # ${NAME} in it stands for an environment variable.
    key_variable: str | None = None  # It holds a bearer token, so that the file needs no secret.
    send_context: bool = True


class RemoteReply(NamedTuple):
    status: int
    headers: httpx.Headers
    document: Any  # None unless it is JSON.

    @property
    def succeeded(self) -> bool:
        return httpx.codes.is_success(self.status)

    @property
    def wait(self) -> float | None:
        return retry_after(self.headers, _LONGEST_PAUSE_SECONDS)

    def refusal(self, cause: str) -> ExpertError:
        return ExpertError(cause, broken=self.status not in _ABOUT_THE_INPUT, lost=self.status in GATEWAY_TIMEOUTS)


class RemoteCall(NamedTuple):
    url: httpx.URL
    body: bytes
    media_type: str
    key: str
    quote: Quote
    failure_in: Callable[[RemoteReply], ExpertError | None]


class RemoteClient(ABC):
    """The client of one remote expert.

    Each call may take `timeout_seconds`. The pauses between the calls about one question may take as long again.
    """

    Options: ClassVar[type[RemoteOptions]]

    def __init__(self, options: Any, classes: Sequence[str]) -> None:
        self.url = _parse_url(options.url.get_secret_value())
        # It is shown to clients and stored, so a password, or a token in the path or the query, stays out of it.
        self.address = f"{self.url.scheme}://{self.url.netloc.decode()}"
        headers = _parse_headers(options.header.get_secret_value() if options.header else "")
        if options.key_variable is not None:
            headers["Authorization"] = f"Bearer {_key_from(options.key_variable, 'key_variable')}"
        self._seconds: float = options.timeout_seconds
        # A limit of its own tells a server that was never reached, which bills nothing, from one that is slow.
        self._http = http_client(headers, connect_seconds=self._seconds / 2)
        self._not_before = -math.inf
        self._no_credit, self._no_credit_until = "", -math.inf
        # For a server that fails without saying when to come back.
        self.tries = 3
        # Where a large image is decoded. A service puts its own lane for those here.
        self.run_large: Callable[[Callable[[], Any]], Awaitable[Any]] = asyncio.to_thread

    @abstractmethod
    async def ask(self, asked: Input, key: str, journal: Journal) -> Answer:
        """Returns the expert's answer. `key` is the same each time that one question is asked."""

    @abstractmethod
    def follow(self, classes: Sequence[str], known: Sequence[str]) -> None:
        """Takes the served model's new classes. `known` also has those of its other versions."""

    def quote(self, asked: Input | None = None) -> Quote:
        """Returns the cost of a call that is paid for by use: about this input, or else one like the recent ones."""
        return Quote()

    async def close(self) -> None:
        await self._http.aclose()

    async def _send(self, call: RemoteCall, journal: Journal) -> RemoteReply:
        """Posts until a reply has no failure in it. A pause that the server asks for holds for every call."""
        give_up_at, attempts, failures = time.monotonic() + self._seconds, 0, 0
        while True:
            await self._wait_until_allowed(give_up_at)
            await journal.sending(call.quote)
            try:
                return await self._post(call)
            except ExpertError as error:
                if not (error.lost or isinstance(error, UnusableAnswerError)):
                    journal.refused()
                if isinstance(error, QuotaError):
                    self._no_credit, self._no_credit_until = str(error), time.monotonic() + _QUOTA_SECONDS
                if not isinstance(error, BusyError):
                    raise
                again_at = time.monotonic() + _pause(error, attempts)
                if error.holds_for_all:  # Unless the server named the wait, only briefly: it may be about this input.
                    until = again_at if error.wait is not None else time.monotonic() + _FIRST_BACKOFF_SECONDS
                    self._not_before = max(self._not_before, until)
                attempts, failures = attempts + 1, failures + (not error.holds_for_all)
                if failures >= self.tries or again_at > give_up_at:
                    raise
            await asyncio.sleep(again_at - time.monotonic())

    async def _wait_until_allowed(self, give_up_at: float) -> None:
        while (pause := self._not_before - time.monotonic()) > 0:
            if self._not_before > give_up_at:
                raise BusyError(f"it asked not to be called for another {pause:.0f} s", pause)
            await asyncio.sleep(pause)
        if time.monotonic() < self._no_credit_until:
            raise QuotaError(self._no_credit)

    async def _post(self, call: RemoteCall) -> RemoteReply:
        headers = {
            "content-type": self._http.headers.get("content-type", call.media_type),
            "content-length": str(len(call.body)),
            "idempotency-key": call.key,
            **dict(TRACE_HEADERS.get()),
        }
        try:
            async with (
                asyncio.timeout(self._seconds),
                self._http.stream("POST", call.url, content=sent_once(call.body), headers=headers) as response,
            ):
                content = await content_of(response, _MAX_REPLY_BYTES)
            if sum(map(content.count, b",[{")) > _MAX_REPLY_VALUES:
                raise UnreadableReplyError(f"its reply has over {_MAX_REPLY_VALUES:,} values")
        except UnreadableReplyError as error:
            raise (UnusableAnswerError if response.is_success else ExpertError)(str(error), broken=True) from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise BusyError(f"no reply ({type(error).__name__})") from error
        except (httpx.HTTPError, TimeoutError) as error:
            raise ExpertError(f"no reply ({type(error).__name__})", broken=True, lost=True) from error
        reply = RemoteReply(response.status_code, response.headers, parse_or_none(content))
        if failure := call.failure_in(reply):
            raise failure
        return reply


def _pause(error: BusyError, attempt: int) -> float:
    if error.wait is not None:
        return min(max(error.wait, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
    # The jitter keeps calls that failed together from returning together.
    return min(_FIRST_BACKOFF_SECONDS * 2.0**attempt, _LONGEST_BACKOFF_SECONDS) * random.uniform(1, 1.25)


def parse_or_none(text: str | bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return None


def value_at(document: Any, path: str) -> Any:
    """Returns the value at a path such as results.0.name, or None."""
    try:
        for step in filter(None, path.split(".")):
            document = document[int(step) if isinstance(document, list) else step]
    except (ValueError, LookupError, TypeError):
        return None
    return document


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host or url.scheme not in ("http", "https"):
        raise DeferralError("the expert's address is not a valid URL; write it as http://HOST:PORT/PATH")
    return url


def _parse_headers(text: str) -> dict[str, str]:
    headers = [_HEADER.fullmatch(line) for line in text.splitlines() if line.strip()]
    if not all(headers):
        raise DeferralError("an expert's header must be 'Name: value' in ASCII, with one header a line")
    return {
        header[1]: _VARIABLE.sub(lambda name: _key_from(name[1], "each ${NAME} in a header"), header[2])
        for header in headers
        if header
    }


def _key_from(variable: str, setting: str) -> str:
    """Returns the key in a variable. Its name stays out of any error, since people put the key itself there."""
    key = os.environ.get(variable, "").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise DeferralError(f"{setting} must name an environment variable that is set to the key")
    return key
