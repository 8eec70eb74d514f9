"""The check that a webhook came from the service, by the Standard Webhooks specification."""

import base64
import hmac
import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from deferral_client.errors import WebhookError
from deferral_client.replies import Decision, read

_TOLERANCE_SECONDS = 300
_HEADERS = ("webhook-id", "webhook-timestamp", "webhook-signature")


class _Headers(Protocol):
    """A request's headers, which not every framework gives as a Mapping."""

    def items(self) -> Iterable[tuple[str, str]]: ...


@dataclass(frozen=True)
class Event:
    id: str  # The same each time that this event is sent.
    type: str
    timestamp: datetime
    decision: Decision


def verify_webhook(body: bytes, headers: _Headers, secret: str) -> Event:
    """Returns the event in a webhook's request, or raises WebhookError if the service didn't just sign it.

    `body` is the bytes as they arrived. `secret` may be two with a space between them, while it is being changed.
    """
    keys, sent = _keys(secret), {name.lower(): value for name, value in headers.items()}
    if missing := [name for name in _HEADERS if name not in sent]:
        raise WebhookError(f"the request has no {missing[0]} header")
    event_id, timestamp, signatures = (sent[name].encode(errors="replace") for name in _HEADERS)
    signed = b".".join([event_id, timestamp, body])
    right = [b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256")) for key in keys]
    if not any(hmac.compare_digest(given, each) for given in signatures.split() for each in right):
        raise WebhookError("no signature fits: the secret is another, or the body was changed")
    try:
        age, document = time.time() - int(timestamp), json.loads(body)
        made_at = datetime.fromisoformat(document["timestamp"])
        event = Event(event_id.decode(), document["type"], made_at, read(Decision, document["data"]))
    except (KeyError, TypeError, ValueError) as error:
        raise WebhookError("it is signed, but is not an event of a Deferral service") from error
    if abs(age) > _TOLERANCE_SECONDS:
        raise WebhookError(f"it was signed over {_TOLERANCE_SECONDS} seconds from now, so it may be a recording")
    return event


def _keys(secret: str) -> list[bytes]:
    try:
        keys = [base64.b64decode(each.removeprefix("whsec_"), validate=True) for each in secret.split()]
    except ValueError:
        keys = []
    if not (keys and all(keys)):
        raise ValueError("the secret must be whsec_ and base64, as in the service's DEFERRAL_WEBHOOK_SECRET")
    return keys
