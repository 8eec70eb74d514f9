"""Delivers the outbox's events, at least once each, signed to the Standard Webhooks specification."""

import asyncio
import base64
import hmac
import logging
import random
import time

import httpx
import orjson

from service.clock import HOUR, SECOND
from service.ledger import Ledger, events
from service.ledger.events import Event

log = logging.getLogger(__name__)

_AT_ONCE = 32
_TIMEOUT_SECONDS = 10
# An event that a worker took returns after this, in case that worker died.
_HELD_FOR = (_TIMEOUT_SECONDS + 2) * SECOND


def retry_delay(attempts: int) -> int:
    """From a second, doubling up to an hour. The jitter keeps events that failed together from returning together."""
    return round(min(SECOND * 2 ** min(attempts, 20), HOUR) * random.uniform(0.75, 1))


class Webhooks:
    def __init__(self, ledger: Ledger, url: str, secret: bytes) -> None:
        self._ledger = ledger
        self._url = url
        self._secret = secret
        self._client = httpx.AsyncClient(timeout=None, follow_redirects=False)

    async def deliver_due(self) -> None:
        while batch := await asyncio.to_thread(self._take):
            failures = await asyncio.gather(*map(self._send, batch))
            await asyncio.to_thread(self._record, dict(zip(batch, failures, strict=True)))
            for event, cause in zip(batch, failures, strict=True):
                if cause:
                    about = {"decision_id": orjson.loads(event.payload)["data"]["id"]}
                    log.warning("webhook event %s failed, and will be sent again: %s", event.id, cause, extra=about)

    async def close(self) -> None:
        await self._client.aclose()

    def _take(self) -> list[Event]:
        with self._ledger.read() as transaction:  # A look first, so that an idle service takes no lock.
            if not events.due(transaction, 1):
                return []
        with self._ledger.write() as transaction:
            batch = events.due(transaction, _AT_ONCE)
            events.postpone(transaction, {event.id: _HELD_FOR for event in batch}, failed=False)
        return batch

    async def _send(self, event: Event) -> str | None:
        """None once it is delivered, else why not. Nothing here repeats the URL, which may hold a secret."""
        timestamp = str(int(time.time()))
        signature = hmac.digest(self._secret, f"{event.id}.{timestamp}.{event.payload}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": event.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            request = self._client.stream("POST", self._url, content=event.payload, headers=headers)
            async with asyncio.timeout(_TIMEOUT_SECONDS), request as response:
                return None if response.is_success else f"status {response.status_code}"
        except (httpx.HTTPError, TimeoutError) as error:
            return type(error).__name__

    def _record(self, failures: dict[Event, str | None]) -> None:
        with self._ledger.write() as transaction:
            events.remove(transaction, [event.id for event, cause in failures.items() if cause is None])
            delays = {event.id: retry_delay(event.attempts) for event, cause in failures.items() if cause}
            events.postpone(transaction, delays, failed=True)
