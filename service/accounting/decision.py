"""A decision, and the ways in which it can end. Pure: the ledger stores it and the API shows it."""

import random
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import orjson

from model_store.rule import Cost
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.spelling import same
from service.accounting.consultation import UPSTREAM, Consultation
from service.scheduling.clock import to_text

# The reasons for asking an expert. Any other reason on a deferral says why it fell back.
_ASKED_FOR = ("gain_above_threshold", "unfamiliar", "audit")
_VARIANTS = np.frombuffer(b"89ab" * 64, np.uint8)


def new_ids(now: int, count: int) -> list[str]:
    """Returns UUIDs of version 7, in order. They start with the time, so new rows land at the end of an index."""
    noise = random.randbytes(10 * count)  # Not os.urandom, which would let go of Python's lock.
    digits = np.frombuffer(noise.hex().encode(), np.uint8).reshape(count, 20)
    text = bytearray(f"{first_id_at(now)}-7xxx-yxxx-xxxxxxxxxxxx ".encode() * count)
    rows = np.frombuffer(text, np.uint8).reshape(count, 37)
    rows[:, 15:18], rows[:, 20:23], rows[:, 24:36] = digits[:, :3], digits[:, 3:6], digits[:, 6:18]
    rows[:, 19] = _VARIANTS[np.frombuffer(noise[9::10], np.uint8)]
    return sorted(text.decode().split())


def new_id(now: int) -> str:
    return new_ids(now, 1)[0]


def first_id_at(moment: int) -> str:
    """Returns a string that sorts after every id made earlier, and before every other."""
    time = f"{moment:012x}"
    return f"{time[:8]}-{time[8:]}"


@dataclass(slots=True, kw_only=True)
class Decision:
    """One row of the ledger. It isn't frozen only because that is slow: a change makes a new one."""

    id: str
    created_at: int
    client: str = ""
    idempotency_key: str | None = None
    request_hash: str | None = None
    reference: str | None = None  # The caller's own id for it, which need not be unique.

    decision: Literal["predict", "defer"]
    status: Literal["answered", "pending", "unanswered"]
    reason: str
    label: str | None = None
    answered_by: Literal["model", "expert", "combined", "fallback"] | None = None
    answered_at: int | None = None
    # When an open consultation is given up.
    deadline: int | None = None

    model_version: int
    task: str | None = None  # The id of that version's, under a proxy.
    model_label: str  # Empty for a blank bundle that makes no guess.
    confidence: float
    expert_accuracy: float
    gain: float
    truncated: bool | None = None  # For a text: the model saw only part of it.
    # These are None where they follow from the above, as they do with one expert and equal costs.
    risk: float | None = None
    plain_gain: float | None = None  # The graph's own, which drift is measured on.
    # Under a goal alone: the chance that the model's label isn't the expert's. The gain is then in the goal's misses.
    disagreement: float | None = None
    gains: str | None = None  # JSON, by expert.
    belief: bytes | None = None  # For the rule to run again: after an answer, or in a preview.

    c0: float
    c0_override: float | None = None
    threshold: float
    price: float = 0.0
    policy_version: int
    expert_kind: str
    expert_name: str | None
    # Of the last answer.
    expert_label: str | None = None
    reviewer: str | None = None
    # An audit asks the expert about an answer of the model's, and changes nothing that the caller sees.
    audit: Literal["pending", "answered", "dropped"] | None = None
    audit_probability: float = 0.0
    truth: str | None = None
    # When a truth or a correction last gave its case another label, and how many of those count as new answers.
    relabelled_at: int | None = None
    relabels: int | None = None

    # Set when it is made and when it changes hands, and read back as they were stored.
    cost_consultation: float
    cost_expected_error: float
    # Of the final label and of the model's, once the truth is known. None under equal costs.
    cost_mistake: float | None = None
    cost_model_mistake: float | None = None

    consultations: tuple[Consultation, ...] = ()  # They have a table of their own.

    @property
    def cost(self) -> Cost:
        return Cost(self.cost_consultation, self.cost_expected_error)

    @property
    def spent(self) -> float:
        return sum((each.spent for each in self.consultations), 0.0)

    @property
    def is_guess(self) -> bool:
        """Whether a blank bundle made the decision. It alone has the whole gain, since an answer also teaches it."""
        gain = self.gain if self.plain_gain is None else self.plain_gain
        return gain == 1 and self.expert_accuracy == 1 and self.risk is None

    @property
    def awaits_expert(self) -> bool:
        return self.status == "pending" or self.audit == "pending"

    @property
    def charged(self) -> bool:
        """Whether any of its consultations is on the bill."""
        return any(each.charged for each in self.consultations)

    @property
    def is_deferred_audit(self) -> bool:
        """Whether the input was the model's to answer, and was drawn for an audit whose answer the caller gets."""
        return self.decision == "defer" and self.audit_probability > 0

    @property
    def sampling_probability(self) -> float:
        """The chance that the input had of reaching the expert."""
        return 1.0 if self.decision == "defer" and not self.is_deferred_audit else self.audit_probability

    @property
    def final_label(self) -> str | None:
        """The label that the decision ends with. Under `--expert none`, it is known only if the caller reports it."""
        return self.consultations[-1].label if self.is_left_to_caller else self.label

    @property
    def case_label(self) -> str | None:
        """The label that a refit learns from it."""
        return self.truth if self.truth is not None or self.awaits_expert else self.expert_label

    @property
    def is_left_to_caller(self) -> bool:
        return bool(self.consultations) and self.consultations[-1].status == "unanswered"

    @property
    def fell_back(self) -> bool:
        """Whether the input was deferred and got no answer, so that it has the model's label, if there is one."""
        return self.answered_by == "fallback" or (self.reason not in _ASKED_FOR and self.status == "unanswered")

    @property
    def proxy_gave_no_label(self) -> bool:
        """Whether a proxy's caller got an error, or the upstream's own reply with no class in it."""
        return self.expert_kind == UPSTREAM and self.status == "unanswered"

    @property
    def upstream_gave_no_class(self) -> bool:
        """Whether a proxy's upstream answered, but with none of the classes."""
        return self.expert_kind == UPSTREAM and any(each.unusable for each in self.consultations)

    @property
    def wrong(self) -> bool | None:
        if self.truth is None or (self.final_label is None and not self.fell_back):
            return None
        return not same(self.final_label, self.truth)

    @property
    def cost_realized(self) -> float | None:
        if (wrong := self.wrong) is None:
            return None
        return self.cost.realized(wrong if self.cost_mistake is None else self.cost_mistake)

    @property
    def held_back(self) -> bool:
        """Whether the input was worth asking about, but a limit left it to the model."""
        return self.decision == "predict" and self.reason != "gain_below_threshold"

    @property
    def has_open_case(self) -> bool:
        return self.awaits_expert and self.consultations[-1].is_case

    @property
    def is_being_consulted(self) -> bool:
        """Whether a worker is asking a model, a URL or a language model."""
        return self.awaits_expert and not self.consultations[-1].is_case

    @property
    def answers(self) -> list[tuple[str, str]]:
        """Each expert's fitted name and its label, in turn."""
        return [(each.fitted_as, each.label) for each in self.consultations if each.label is not None]

    def asking(self, consultation: Consultation, deadline: int | None, expected_error: float) -> Self:
        """Returns the decision with this consultation open. An audit changes nothing that the caller sees."""
        consultations = (*self.consultations, consultation)
        if consultation.purpose == "audit":
            return replace(self, audit="pending", deadline=deadline, consultations=consultations)
        return replace(
            self,
            decision="defer",
            status="unanswered" if consultation.status == "unanswered" else "pending",
            reason=self.reason if self.reason in _ASKED_FOR else "gain_above_threshold",
            label=None,
            answered_by=None,
            answered_at=None,
            deadline=deadline,
            cost_consultation=_c0_of(consultations),
            cost_expected_error=expected_error,
            consultations=consultations,
        )

    def answered(self, label: str, now: int, reviewer: str | None = None, **bill: Any) -> Self:
        """Returns the decision with this answer to its open consultation, as the final label."""
        ended = self.with_step(-1, status="answered", ended_at=now, label=label, reviewer=reviewer, **bill)
        return ended._ended(now)

    def corrected(self, step: int, label: str, now: int) -> Self:
        changed = self.with_step(step, label=label)
        return (changed if self.awaits_expert else changed._ended(now)).relabelled(self, now)

    def relabelled(self, before: Self, now: int) -> Self:
        """Returns the decision with a note of the time, if a truth or a correction has changed its case's label."""
        if same(self.case_label, before.case_label):
            return self
        # A truth that only bears the model out is worth learning, but may come with every request. It starts no round.
        is_news = before.case_label is not None or not same(self.case_label, self.model_label)
        return replace(self, relabelled_at=now, relabels=(self.relabels or 0) + is_news)

    def given_up(self, reason: str, now: int, **fields: Any) -> Self:
        """Ends the open consultation with no answer. An earlier answer stands, or else the model's as a fallback."""
        status = {"expert_failed": "failed", "budget_spent": "withheld"}.get(reason, reason)
        closed = self.with_step(-1, status=status, ended_at=now, **fields) if self.awaits_expert else self
        if closed.answers:
            return closed._ended(now)
        if self.audit:
            return replace(closed, audit="dropped", deadline=None)
        cost = _c0_of(closed.consultations)
        ended = replace(closed, decision="defer", reason=reason, deadline=None, cost_consultation=cost)
        # A proxy's caller gets the upstream's failure as it came, and not a fallback.
        if not self.model_label or (self.expert_kind == UPSTREAM and status == "failed"):
            return replace(
                ended, status="unanswered", label=None, answered_by=None, answered_at=None, cost_expected_error=1.0
            )
        return replace(
            ended,
            status="answered",
            label=self.model_label,
            answered_by="fallback",
            answered_at=now,
            cost_expected_error=1 - self.confidence if self.risk is None else self.risk,
        )

    def with_step(self, step: int, **changes: Any) -> Self:
        consultations = list(self.consultations)
        consultations[step] = replace(consultations[step], **changes)
        last = next((each for each in reversed(consultations) if each.label is not None), None)
        label, reviewer = (last.label, last.reviewer) if last else (None, None)
        return replace(self, consultations=tuple(consultations), expert_label=label, reviewer=reviewer)

    def _ended(self, now: int) -> Self:
        if self.audit:
            return replace(self, audit="answered", deadline=None)
        if self.status == "unanswered":
            return self
        return replace(
            self,
            status="answered",
            label=self.expert_label,
            answered_by="expert",
            answered_at=now,
            deadline=None,
            cost_consultation=_c0_of(self.consultations),
        )

    def document(self, model_name: str) -> dict[str, Any]:
        """Returns the decision as callers see it."""
        return {
            "id": self.id,
            "reference": self.reference,
            "decision": self.decision,
            "status": self.status,
            "label": self.label,
            "answered_by": self.answered_by,
            "reason": self.reason,
            "model": {
                "name": model_name,
                "version": self.model_version,
                "label": self.model_label or None,
                "confidence": self.confidence,
            },
            **({} if self.truncated is None else {"truncated": self.truncated}),
            "expert_accuracy": self.expert_accuracy,
            "gain": self.gain,
            "c0": self.c0,
            "threshold": self.threshold,
            "policy_version": self.policy_version,
            "expert": {"kind": self.expert_kind, "name": self.expert_name},
            "gains": orjson.loads(self.gains) if self.gains else {DEFAULT_EXPERT: self.gain},
            "consultations": [] if self.audit else [each.document() for each in self.consultations],
            "created_at": to_text(self.created_at),
            "answered_at": to_text(self.answered_at),
            "truth": self.truth,
            "cost": {
                "consultation": self.cost_consultation,
                "expected_error": self.cost_expected_error,
                "expected": self.cost.expected,
                "realized": self.cost_realized,
            },
        }


def _c0_of(consultations: tuple[Consultation, ...]) -> float:
    return sum((each.c0 for each in consultations if each.reserved), 0.0)
