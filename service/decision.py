"""A decision, and the ways in which it can end. Pure: the ledger stores it and the API shows it."""

import random
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from model_store.rule import expected_cost
from service.clock import to_text


class Score(NamedTuple):
    model_version: int
    label: str
    confidence: float
    expert_accuracy: float
    gain: float


def new_id(now: int) -> str:
    """A UUID of version 7. It starts with the time, so new rows land at the end of the ledger's index."""
    noise = f"{random.getrandbits(80):020x}"  # Not os.urandom, which would let go of Python's lock for each.
    return f"{first_id_at(now)}-7{noise[:3]}-{'89ab'[int(noise[3], 16) % 4]}{noise[4:7]}-{noise[7:19]}"


def first_id_at(moment: int) -> str:
    """Sorts after every id made earlier, and before every other."""
    time = f"{moment:012x}"
    return f"{time[:8]}-{time[8:]}"


@dataclass(slots=True, kw_only=True)
class Decision:
    """One row of the ledger. It isn't frozen only because that is slow: a change makes a new one."""

    id: str
    created_at: int
    client: str = ""
    idempotency_key: str | None = None
    fingerprint: str | None = None

    decision: Literal["predict", "defer"]
    status: Literal["answered", "pending", "unanswered"]
    reason: str
    label: str | None = None
    answered_by: Literal["model", "expert", "fallback"] | None = None
    answered_at: int | None = None
    # When an open consultation is given up.
    deadline: int | None = None

    model_version: int
    model_label: str
    confidence: float
    expert_accuracy: float
    gain: float

    c0: float
    threshold: float
    price: float = 0.0
    policy_version: int
    expert_kind: str
    expert_name: str | None
    expert_label: str | None = None
    reviewer: str | None = None
    # An audit asks the expert about an answer of the model's, and changes nothing that the caller sees.
    audit: Literal["pending", "answered", "dropped"] | None = None
    audit_probability: float = 0.0
    truth: str | None = None

    cost_consultation: float = 0.0
    cost_expected_error: float = 0.0

    def __post_init__(self) -> None:
        self.cost_consultation, self.cost_expected_error = expected_cost(
            consulted=self.decision == "defer" and self.answered_by != "fallback",
            c0=self.c0,
            confidence=self.confidence,
            expert_accuracy=self.expert_accuracy,
        )

    @property
    def awaits_expert(self) -> bool:
        return self.status == "pending" or self.audit == "pending"

    @property
    def charged(self) -> bool:
        """Whether it is on the bill."""
        return self.answered_by == "expert" or self.status == "unanswered" or self.audit == "answered"

    @property
    def sampling_probability(self) -> float:
        """The chance that it had of reaching the expert."""
        return 1.0 if self.decision == "defer" else self.audit_probability

    @property
    def final_label(self) -> str | None:
        """Under `--expert none`, it is known only if the caller reports it."""
        return self.expert_label if self.status == "unanswered" else self.label

    @property
    def cost_realized(self) -> float | None:
        if self.truth is None or self.final_label is None:
            return None
        return self.cost_consultation + (self.final_label != self.truth)

    @property
    def has_open_case(self) -> bool:
        return self.awaits_expert and self.expert_kind == "queue"

    @property
    def is_being_consulted(self) -> bool:
        """By a worker, of a model or a URL."""
        return self.awaits_expert and self.expert_kind != "queue"

    def deferred(self, deadline: int | None) -> Self:
        return replace(
            self,
            decision="defer",
            status="pending",
            reason="gain_above_threshold",
            label=None,
            answered_by=None,
            answered_at=None,
            deadline=deadline,
        )

    def answered(self, label: str, now: int, reviewer: str | None = None) -> Self:
        if self.audit:
            return replace(self, audit="answered", deadline=None, expert_label=label, reviewer=reviewer)
        return replace(
            self,
            status="answered",
            label=label,
            answered_by="expert",
            answered_at=now,
            deadline=None,
            expert_label=label,
            reviewer=reviewer,
        )

    def given_up(self, reason: str, now: int) -> Self:
        """The model's label stands, marked as a fallback, and no consultation is charged."""
        if self.audit:
            return replace(self, audit="dropped", deadline=None)
        return replace(
            self,
            status="answered",
            label=self.model_label,
            answered_by="fallback",
            reason=reason,
            answered_at=now,
            deadline=None,
        )

    def document(self, model_name: str) -> dict[str, Any]:
        """The decision as callers see it."""
        return {
            "id": self.id,
            "decision": self.decision,
            "status": self.status,
            "label": self.label,
            "answered_by": self.answered_by,
            "reason": self.reason,
            "model": {
                "name": model_name,
                "version": self.model_version,
                "label": self.model_label,
                "confidence": self.confidence,
            },
            "expert_accuracy": self.expert_accuracy,
            "gain": self.gain,
            "c0": self.c0,
            "threshold": self.threshold,
            "policy_version": self.policy_version,
            "expert": {"kind": self.expert_kind, "name": self.expert_name},
            "created_at": to_text(self.created_at),
            "answered_at": to_text(self.answered_at),
            "truth": self.truth,
            "cost": {
                "consultation": self.cost_consultation,
                "expected_error": self.cost_expected_error,
                "expected": self.cost_consultation + self.cost_expected_error,
                "realized": self.cost_realized,
            },
        }
