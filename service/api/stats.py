"""GET /stats"""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from service.api.context import CurrentWorker
from service.ledger import totals

router = APIRouter(tags=["figures"])


class CostTotals(BaseModel):
    """Sums over settled decisions, in units of one wrong answer."""

    consultation: float
    expected_error: float
    expected: float


class Stats(BaseModel):
    requests: int
    deferred: int
    pending: int
    fallbacks: int
    deferral_rate: float | None = Field(description="Null before the first request.")
    cost: CostTotals


@router.get("/stats")
def get_stats(worker: CurrentWorker) -> Stats:
    """Totals from the ledger."""
    with worker.ledger.read() as transaction:
        tally = totals.overall(transaction)
    return Stats(
        requests=tally.requests,
        deferred=tally.deferred,
        pending=tally.pending,
        fallbacks=tally.fallbacks,
        deferral_rate=tally.deferred / tally.requests if tally.requests else None,
        cost=CostTotals(
            consultation=tally.cost_consultation,
            expected_error=tally.cost_expected_error,
            expected=tally.cost_consultation + tally.cost_expected_error,
        ),
    )
