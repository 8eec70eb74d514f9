"""A call as the steps that it takes, with no I/O, so that it is written once for both clients."""

import json
import random
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, TypeVar, cast

import httpx

from deferral_client.errors import ClientError, NoReplyError, ServiceError

T = TypeVar("T")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0
# A service that has never replied is more likely at another address than restarting.
_FIRST_CONTACT_SECONDS = 1.0
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_LOST = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)


@dataclass(frozen=True)
class ApiRequest:
    method: str
    route: str
    body: bytes | dict[str, Any] | None = None
    query: dict[str, Any] = field(default_factory=dict)
    idempotency_key: str | None = None
    repeatable: bool = True  # Doing it twice is the same as doing it once.
    waits: float = 0  # The seconds for which the service is asked to hold its reply.
    is_unfinished: Callable[[httpx.Response], bool] | None = None  # Whether asking again may improve a success.

    def built_by(self, http: httpx.Client | httpx.AsyncClient, timeout: float) -> httpx.Request:
        headers = {} if self.idempotency_key is None else {"idempotency-key": self.idempotency_key}
        content = self.body
        if isinstance(content, dict):
            headers["content-type"] = "application/json"
            content = json.dumps(content, allow_nan=False, separators=(",", ":"), default=_to_builtin).encode()
        query = without_none(**self.query)
        return http.build_request(
            self.method, self.route, content=content, params=query, headers=headers, timeout=timeout + self.waits
        )


# It yields each request, and is sent a successful reply.
Call = Generator[ApiRequest, httpx.Response, T]
# It yields a request to send, and is sent what came of that; or the seconds to sleep.
Steps = Generator[ApiRequest | float, httpx.Response | httpx.RequestError | None, T]


def without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class Retries:
    """A client's rule for when to send a request again, and how long to pause first."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._has_replied = seconds, False

    def around(self, call: Call[T]) -> Steps[T]:
        """Returns a call's steps, with the retries and pauses that it needs."""
        try:
            request = next(call)
            while True:
                response = yield from self._until_done(request)
                try:
                    request = call.send(response)
                except (KeyError, TypeError, ValueError) as error:
                    called = f"{request.method} {request.route}"
                    raise ClientError(f"{called} didn't reply as a Deferral service does") from error
        except StopIteration as end:
            return cast(T, end.value)

    def _until_done(self, request: ApiRequest) -> Steps[httpx.Response]:
        failing_since, backoff = None, _FIRST_PAUSE_SECONDS
        while True:
            outcome = yield request
            assert outcome is not None
            self._has_replied |= isinstance(outcome, httpx.Response)
            failing_since = failing_since or time.monotonic()
            patience = self._seconds if self._has_replied else min(self._seconds, _FIRST_CONTACT_SECONDS)
            # The jitter keeps callers that failed together from returning together.
            pause = (_retry_after(outcome) or 0) + backoff * random.uniform(0.5, 1)
            if not _is_worth_repeating(request, outcome) or time.monotonic() + pause > failing_since + patience:
                return _successful(outcome)
            yield pause
            backoff = min(2 * backoff, _LONGEST_PAUSE_SECONDS)


def _is_worth_repeating(request: ApiRequest, outcome: httpx.Response | httpx.RequestError) -> bool:
    if isinstance(outcome, httpx.RequestError):
        return isinstance(outcome, _NOT_SENT) or (request.repeatable and isinstance(outcome, _LOST))
    if outcome.is_success:
        return request.is_unfinished is not None and request.is_unfinished(outcome)
    # A gateway's 502 or 504 may stand for a reply that was lost.
    return outcome.status_code in (429, 503) or (request.repeatable and outcome.status_code in (408, 502, 504))


def _retry_after(outcome: httpx.Response | httpx.RequestError) -> float | None:
    asked = outcome.headers.get("retry-after", "") if isinstance(outcome, httpx.Response) else ""
    return float(asked) if asked.isdecimal() else None


def _successful(outcome: httpx.Response | httpx.RequestError) -> httpx.Response:
    if isinstance(outcome, httpx.RequestError):
        where, cause = outcome.request.url.netloc.decode(), str(outcome) or type(outcome).__name__  # With no password.
        raise NoReplyError(f"no reply from the service at {where} ({cause})") from outcome
    if outcome.is_success:
        return outcome
    problem = {"detail": outcome.reason_phrase}
    with suppress(TypeError, ValueError):
        problem |= {**outcome.json()}
    raise ServiceError(outcome.status_code, problem, _retry_after(outcome))


def _to_builtin(value: Any) -> Any:
    """Converts dates, NumPy's numbers, pandas' NA and a mapping that isn't a dict to what `json` can write."""
    if isinstance(value, date):
        return value.isoformat()
    if type(value).__name__ in ("datetime64", "NAType"):
        return str(value) if hasattr(value, "dtype") else None
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "items"):
        return dict(value.items())
    raise TypeError(f"a {type(value).__name__} can't be sent as JSON")
