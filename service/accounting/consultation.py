"""One question to one expert. Bills, caps and each expert's figures come from these."""

from dataclasses import dataclass
from typing import Any, Literal

from model_store.remote.answers import Quote, Usage

UPSTREAM = "upstream"  # The kind of a proxy's expert.
_COUNT_TOKENS = ("llm", UPSTREAM)
# `unanswered` is left to the caller's own expert. The last five end with no answer: `withheld` for want of budget.
Status = Literal["pending", "answered", "unanswered", "failed", "withheld", "expired", "unanswerable", "cancelled"]


@dataclass(slots=True, kw_only=True, frozen=True)
class Consultation:
    step: int  # Counted from 0 within its decision.
    expert: str
    fitted_as: str  # The expert's name in the bundle, and so in training data.
    kind: str
    purpose: Literal["deferral", "audit"]
    c0: float
    price: float  # The policy's.
    money: float  # For all its calls and their tokens, with an estimate for each that is open or unconfirmed.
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
    failure: str | None = None  # Why it failed, for an operator. Callers aren't told.

    @property
    def charged(self) -> bool:
        """Whether the consultation is on the bill."""
        maybe_paid = self.unconfirmed_calls > 0 and self.status != "pending"
        return self.status in ("answered", "unanswered") or self.unusable or maybe_paid

    @property
    def reserved(self) -> bool:
        """Whether the consultation is charged or may yet be. This is what a cap limits."""
        return self.charged or self.status == "pending"

    @property
    def ended_without_answer(self) -> bool:
        return self.status in ("failed", "withheld", "expired", "unanswerable", "cancelled")

    @property
    def spent(self) -> float:
        return self.money if self.charged else 0.0

    @property
    def worst_case(self) -> float:
        """The most that the consultation can have cost, or can yet. This is what a cap in money limits."""
        unknown = max(self.unconfirmed_calls, self.status == "pending")
        return self.money + unknown * (self.call_worst_case - self.call_estimate) if self.reserved else 0.0

    @property
    def is_case(self) -> bool:
        return self.kind == "queue"

    def calling(self, quote: Quote, *, last_was_free: bool) -> dict[str, Any]:
        """Returns the fields to change before a call is sent. It is unconfirmed until we hear what it cost."""
        earlier, (estimate, worst_case) = self.unconfirmed_calls - last_was_free, quote.plus(self.price)
        return {
            "calls": self.calls + 1,
            "unconfirmed_calls": earlier + 1,
            "call_estimate": estimate,
            "call_worst_case": max(worst_case, self.call_worst_case) if earlier else worst_case,
            "money": (earlier + 1) * estimate,
        }

    def billed(self, usage: Usage | None) -> dict[str, Any]:
        """Returns the fields to change once the expert has done the work. Uncounted tokens stay unconfirmed."""
        if usage is None and (self.kind in _COUNT_TOKENS or not self.unconfirmed_calls):
            return {}
        changes = self.unbilled()
        money = changes["money"] + self.price + (usage.money if usage else 0)
        return changes | (usage._asdict() if usage else {}) | {"money": money}

    def unbilled(self) -> dict[str, Any]:
        """Returns the fields to change once the last call is known to have cost nothing."""
        left = max(self.unconfirmed_calls - 1, 0)
        return {"unconfirmed_calls": left, "money": left * self.call_estimate}

    def document(self) -> dict[str, Any]:
        c0, money = (self.c0, self.money) if self.reserved else (0.0, 0.0)
        return {"expert": self.expert, "status": self.status, "label": self.label, "c0": c0, "money": money}
