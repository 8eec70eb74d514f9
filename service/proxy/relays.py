"""Counts the requests that are relayed, so that a user can see why they save nothing."""

import asyncio
import logging
import time
from collections import Counter, deque
from typing import get_args

import orjson
from pydantic import BaseModel, Field

from model_store.manifest import Manifest, Task
from service.errors import UnavailableError
from service.ledger import Ledger, Transaction, relays
from service.ledger.relays import RelayRow
from service.monitoring import metrics
from service.proxy.prompts import Reason, Relayed
from service.scheduling.clock import to_text

log = logging.getLogger(__name__)

_MOST_UNSAVED_KINDS = 200
# Some apps have a new prompt for each request.
_LOG_AGAIN_SECONDS = 60
_EXPIRY_CHECK_SECONDS = 3600

EXPLANATIONS: dict[str, str] = {
    "other_prompt": "Its model, schema or earlier messages aren't the task's.",
    "free_text": "No schema or forced tool asks for one boolean, or one enum of distinct names. Or give --classes.",
    "not_a_class": "It would have become the task, but it was refused, or its reply wasn't just one of --classes.",
    "several_choices": "It asks for several choices, with n.",
    "logprobs": "It asks for logprobs.",
    "not_text": "Its last message isn't a user's text of up to 100,000 characters, or it asks for audio.",
    "unreadable": "It isn't a chat request in JSON, or it is over 1 MiB.",
    "other_route": "Only /v1/chat/completions is learnt, and not /v1/responses or any other route.",
    "failed": "The model or the ledger failed. The log has the cause.",
}


class RelayedPrompt(BaseModel):
    id: str = Field(description="For `deferral adopt`, if it has classes.")
    reason: Reason
    explanation: str
    model: str
    excerpt: str = Field(description="The start of its system message, or its route.")
    classes: list[str]
    requests: int
    last_at: str | None


class ProxyStatus(BaseModel):
    task: Task | None = Field(description="The prompt that the model answers. Null until one has been seen.")
    relayed: dict[Reason, int] = Field(description="Requests since the start, which are in no other figure.")
    prompts: list[RelayedPrompt] = Field(description="The commonest and the newest of the last week, but the task.")


def proxy_status(transaction: Transaction, manifest: Manifest) -> ProxyStatus | None:
    if (task := manifest.task) is None:
        return None
    listed, relayed = _relayed_prompts(transaction), dict.fromkeys(get_args(Reason), 0)
    for each in listed:
        relayed[each.reason] += each.requests
    others = [each for each in listed if each.id != task.id]
    return ProxyStatus(task=task if task.id else None, relayed=relayed, prompts=others)


def _relayed_prompts(transaction: Transaction) -> list[RelayedPrompt]:
    return [
        RelayedPrompt.model_validate(
            row._asdict()
            | {"explanation": EXPLANATIONS[row.reason], "classes": orjson.loads(row.classes)}
            | {"last_at": to_text(row.last_at)}
        )
        for row in relays.every(transaction)
    ]


class RelayCounter:
    """A worker's counts. They are saved in the background, so that a relay never waits for the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._unsaved: Counter[Relayed] = Counter()
        self._logged: deque[str] = deque(maxlen=_MOST_UNSAVED_KINDS)
        self._check_expiry_at = self._log_again_at = 0.0
        self._metrics = {reason: metrics.RELAYED.labels(reason) for reason in get_args(Reason)}

    def count(self, kind: Relayed) -> None:
        self._metrics[kind.reason].inc()
        if kind.classes and kind.id not in self._logged and time.monotonic() > self._log_again_at:
            self._logged.append(kind.id)
            self._log_again_at = time.monotonic() + _LOG_AGAIN_SECONDS
            message = "relaying a prompt for %s that isn't the task; see the console, or run `deferral adopt %s`"
            log.info(message, kind.model, kind.id)
        has_room = kind in self._unsaved or len(self._unsaved) < _MOST_UNSAVED_KINDS
        self._unsaved[kind if has_room else Relayed.because(kind.reason)] += 1

    async def save(self) -> None:
        if not self._unsaved and time.monotonic() < self._check_expiry_at:
            return
        counts, self._unsaved = self._unsaved, Counter()
        try:
            await asyncio.to_thread(self._write, counts)
        except UnavailableError:
            self._unsaved += counts
        else:
            self._check_expiry_at = time.monotonic() + _EXPIRY_CHECK_SECONDS

    def _write(self, counts: Counter[Relayed]) -> None:
        with self._ledger.write(alone=True) as transaction:
            rows = [
                RelayRow(
                    kind.id,
                    kind.reason,
                    kind.model,
                    kind.excerpt,
                    orjson.dumps(kind.classes).decode(),
                    count,
                    transaction.now,
                )
                for kind, count in counts.items()
            ]
            relays.add(transaction, rows)
