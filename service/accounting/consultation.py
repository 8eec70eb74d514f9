"""One question to one expert. Bills, caps and each expert's figures come from these."""

from dataclasses import dataclass
from typing import Any, Literal

from model_store.remote.answers import Usage

# `unanswered` is left to the caller's own expert. The last four end with no answer.
Status = Literal["pending", "answered", "unanswered", "failed", "expired", "unanswerable", "cancelled"]


@dataclass(slots=True, kw_only=True, frozen=True)
class Consultation:
    step: int  # Counted from 0 within its decision.
    expert: str
    fitted_as: str  # The expert's name in the bundle, and so in training data.
    kind: str
    purpose: Literal["deferral", "audit"]
    c0: float
    price: float  # The policy's.
    money: float  # With that of its tokens, which is an estimate until the expert has counted them.
    status: Status
    opened_at: int
    ended_at: int | None = None
    label: str | None = None
    reviewer: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    unusable: bool = False  # It failed with an answer that was still paid for.
    takeovers: int = 0  # The times that a worker has picked it up from the ledger.
    calls: int = 0  # To a remote expert. Each is recorded before it is sent.
    unconfirmed_calls: int = 0  # Those whose cost the expert hasn't told us, as after a timeout.
    call_estimate: float = 0.0  # What one call should cost in money,
    call_worst_case: float = 0.0  # and the most that it can.

    @property
    def charged(self) -> bool:
        """Whether it is on the bill."""
        return self.status in ("answered", "unanswered") or self.unusable

    @property
    def reserved(self) -> bool:
        """Whether it is charged or may yet be. This is what a cap limits."""
        return self.charged or self.status == "pending"

    @property
    def ended_in_vain(self) -> bool:
        return self.status in ("failed", "expired", "unanswerable", "cancelled")

    @property
    def spent(self) -> float:
        return self.money if self.charged else 0.0

    @property
    def is_case(self) -> bool:
        return self.kind == "queue"

    def billed(self, usage: Usage | None) -> dict[str, Any]:
        """The changes once the expert has said what it used."""
        return usage._asdict() | {"money": self.price + usage.money} if usage else {}

    def document(self) -> dict[str, Any]:
        c0, money = (self.c0, self.money) if self.reserved else (0.0, 0.0)
        return {"expert": self.expert, "status": self.status, "label": self.label, "c0": c0, "money": money}
