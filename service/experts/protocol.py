"""What the decision path needs of an expert."""

from enum import Enum, auto
from typing import Protocol

from model_store.errors import DeferralError
from service.clock import MINUTE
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
    # A consultation that is still open after this long was lost with its worker.
    abandoned_after: int = 10 * MINUTE

    async def consult(self, decision_id: str, scored: Scored) -> str:
        """The label. It is called only for a handover IN_REPLY, once the decision is in the ledger."""
        raise ExpertError("its answers come another way")

    async def close(self) -> None:
        return None
