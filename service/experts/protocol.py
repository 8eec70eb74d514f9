"""What the decision path needs of an expert."""

from enum import Enum, auto
from typing import Protocol

from model_store.errors import DeferralError
from service.scoring import Scored


class Handover(Enum):
    """How a deferral reaches the expert."""

    IN_REPLY = auto()  # `consult` gives the label before the caller gets its reply.
    QUEUE = auto()  # The input becomes a case, in the transaction that records the decision.
    CALLER = auto()  # The caller consults an expert of its own.


class ExpertError(DeferralError):
    """The expert gave no usable answer, so the model's label stands."""


class Expert(Protocol):
    kind: str
    name: str | None = None
    handover: Handover

    async def consult(self, scored: Scored) -> str | None:
        """The label, or None when the answer comes another way. The decision is already in the ledger."""
        return None

    async def close(self) -> None:
        return None
