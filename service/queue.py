"""How a deferral enters the review queue, and how it leaves. Each call is part of its caller's transaction."""

import math
from collections.abc import Sequence
from dataclasses import replace

import orjson

from model_store.inputs import RawInput
from service.clock import SECOND, to_text
from service.decision import Decision
from service.ledger import Transaction, cases, decisions, events, inputs, totals
from service.settings import Settings


class Queue:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._model_name = settings.model_name

    def room(self, transaction: Transaction) -> float:
        """How many more cases fit, as of the transaction's start."""
        limit = self._settings.max_cases
        return math.inf if limit is None else limit - totals.overall(transaction).open_cases

    def deadline(self, now: int) -> int | None:
        seconds = self._settings.deadline_seconds
        return None if seconds is None else now + round(seconds * SECOND)

    def taken_over(self, decision: Decision, now: int) -> Decision:
        """The decision once people stand in for an expert that failed."""
        return replace(decision, expert_kind="queue", expert_name=None, deadline=self.deadline(now))

    def open(self, transaction: Transaction, waiting: Sequence[tuple[Decision, RawInput]]) -> None:
        cases.open_for(transaction, [decision for decision, _ in waiting])
        inputs.insert(transaction, {decision.id: raw for decision, raw in waiting})

    def settle(self, transaction: Transaction, before: Decision, after: Decision) -> Decision:
        """Ends or corrects a decision after its caller has had the reply. The webhook's event commits with it."""
        cases.close(transaction, before.id)
        decisions.update(transaction, before, after)
        if self._settings.webhook_url and not after.audit:
            ending = "fallback" if after.answered_by == "fallback" else "answered"
            event = {
                "type": f"decision.{ending if before.awaits_expert else 'corrected'}",
                "timestamp": to_text(transaction.now),
                "data": after.document(self._model_name),
            }
            events.add(transaction, orjson.dumps(event).decode())
        return after
