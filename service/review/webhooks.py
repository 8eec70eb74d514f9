"""The delivery of the outbox's events, at least once each, signed to the Standard Webhooks specification."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import orjson
from standardwebhooks import Webhook

from model_store.remote.outgoing import http_client, retry_after
from service.ledger import Ledger, events
from service.ledger.events import Event
from service.scheduling.clock import HOUR, SECOND

log = logging.getLogger(__name__)

_MAX_CONCURRENCY = 32
_TIMEOUT_SECONDS = 10
# An event that a worker took returns after this, in case that worker died.
_HELD_FOR = (_TIMEOUT_SECONDS + 2) * SECOND
# Deliveries that end within this are recorded together. A slower one is left to itself.
_TOGETHER_SECONDS = 0.25
# Doublings of a second: a receiver that says it is gone is first left alone for about a minute.
_GONE_HEAD_START = 6


def retry_delay(attempts: int) -> int:
    """Returns a delay that doubles from a second to an hour. Jitter parts the events that failed together."""
    return round(min(SECOND * 2 ** min(attempts, 20), HOUR) * random.uniform(0.75, 1))


class _Failure(NamedTuple):
    cause: str
    delay: int


class _Throttle:
    """The pauses that the receiver asks of this worker. After one, a single event finds out whether it wants more."""

    def __init__(self) -> None:
        self._paused_until, self._pauses = 0.0, 0

    @property
    def concurrency(self) -> int:
        if self._is_paused:
            return 0
        return 1 if self._pauses else _MAX_CONCURRENCY

    def observe(self, status: int | None, asked: int) -> None:
        """Starts, extends or ends a pause, by a reply's status and the wait that its Retry-After `asked` for."""
        gone = status == httpx.codes.GONE
        if self._is_paused:  # It was on its way before the pause, so it is no news unless it asks for longer.
            self._paused_until = max(self._paused_until, time.monotonic() + asked / SECOND)
        elif asked or gone or status == httpx.codes.TOO_MANY_REQUESTS:
            seconds = (asked or retry_delay(self._pauses + _GONE_HEAD_START * gone)) / SECOND
            self._paused_until, self._pauses = time.monotonic() + seconds, self._pauses + 1
            log.log(
                logging.ERROR if gone else logging.WARNING,
                "the webhook's receiver replied %s, so events are kept and none is sent for %.0f s%s",
                status,
                seconds,
                "; if it has moved, change --webhook-url" * gone,
            )
        else:
            self._pauses = 0

    @property
    def _is_paused(self) -> bool:
        return time.monotonic() < self._paused_until


class WebhookSender:
    """One worker's deliveries of webhooks."""

    def __init__(self, ledger: Ledger, url: str, secrets: Sequence[bytes]) -> None:
        self._ledger = ledger
        self._url = url
        self._signers = [Webhook(secret) for secret in secrets]
        self._client = http_client()
        self._throttle = _Throttle()
        self._sending: dict[asyncio.Task[_Failure | None], Event] = {}

    async def deliver_due(self) -> None:
        """Starts each delivery that is due. A later call records those that are still on their way."""
        while True:
            if ended := {self._sending.pop(task): task for task in list(self._sending) if task.done()}:
                await asyncio.to_thread(self._record, {event: task.result() for event, task in ended.items()})
            room = self._throttle.concurrency - len(self._sending)
            if room <= 0 or not (batch := await asyncio.to_thread(self._take, room)):
                return
            started = {asyncio.create_task(self._send(event)): event for event in batch}
            self._sending |= started
            await asyncio.wait(started, timeout=_TOGETHER_SECONDS)

    async def close(self) -> None:
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        await self._client.aclose()

    def _take(self, most: int) -> list[Event]:
        with self._ledger.read() as transaction:  # A look first, so that an idle service takes no lock.
            if not events.any_due(transaction):
                return []
        with self._ledger.write() as transaction:
            return events.take(transaction, most, _HELD_FOR)

    async def _send(self, event: Event) -> _Failure | None:
        """Posts an event, and returns the failure if any. Nothing here repeats the URL, which may hold a secret."""
        status, asked = None, 0
        try:
            request = self._client.stream("POST", self._url, content=event.payload, headers=self._headers(event))
            async with asyncio.timeout(_TIMEOUT_SECONDS), request as response:
                status, cause = response.status_code, None
                if not response.is_success:
                    cause = f"status {status}"
                    asked = round(SECOND * (retry_after(response.headers, HOUR / SECOND) or 0))
        except (httpx.HTTPError, TimeoutError) as error:
            cause = type(error).__name__
        self._throttle.observe(status, asked)
        return None if cause is None else _Failure(cause, max(asked, retry_delay(event.attempts)))

    def _headers(self, event: Event) -> dict[str, str]:
        now = datetime.now(UTC)
        return {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signer.sign(event.id, now, event.payload) for signer in self._signers),
        }

    def _record(self, ended: dict[Event, _Failure | None]) -> None:
        failures = {event: failure for event, failure in ended.items() if failure}
        with self._ledger.write() as transaction:
            events.remove(transaction, [event.id for event in ended if event not in failures])
            events.postpone(transaction, {event.id: each.delay for event, each in failures.items()}, failed=True)
        for event, failure in failures.items():
            about = {"decision_id": orjson.loads(event.payload)["data"]["id"]}
            log.warning("webhook event %s failed, and will be sent again: %s", event.id, failure.cause, extra=about)
