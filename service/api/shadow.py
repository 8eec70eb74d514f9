"""The routes that set and clear the shadow, and compare it with the served model."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from model_store.errors import DeferralError
from service.accounting.shadow import Comparison
from service.api.dependencies import CurrentCaller, CurrentWorker, StrictBody, Text, Time
from service.api.stats import basis_of, expected_basis
from service.errors import InvalidError
from service.ledger import policies, shadows
from service.ledger.shadows import ShadowChoice
from service.scheduling.clock import to_text
from service.shadow.following import check_candidate

router = APIRouter(tags=["shadow"])


class Candidate(StrictBody):
    model: Text = Field(description="NAME@VERSION, or NAME for the version promoted now.", examples=["default@2"])


class NoFields(StrictBody):
    """An optional body, in which any field is refused."""


class ShadowReply(BaseModel):
    model: str = Field(examples=["default@2"])
    state: Literal["on", "promoted", "cleared"] = Field(description="While it is the served model, it scores nothing.")
    set_at: Time
    set_by: str = Field(description="The key's name, or --shadow.")
    cleared_at: Time
    last_problem: str | None = Field(description="Why it last failed to start, or to score a request.")
    last_problem_at: Time


class ShadowStats(BaseModel):
    shadow: ShadowReply | None = Field(description="The latest, even if it has been cleared.")
    comparisons: list[Comparison] = Field(description="One for each version served beside it, the latest first.")


@router.put("/shadow")
def set_shadow(body: Candidate, worker: CurrentWorker, caller: CurrentCaller) -> ShadowReply:
    """Sets the shadow, in place of any other.

    Every worker starts on it within about a second, and it survives a restart.
    """
    with worker.ledger.read() as transaction:
        policy = policies.current(transaction).policy
    try:
        candidate = worker.shadow.store.open(body.model)
        check_candidate(candidate, worker.model.bundle, worker.shadow.experts, policy)
    except (DeferralError, OSError) as error:
        raise InvalidError(str(error)) from error
    if candidate.reference == worker.model.bundle.reference:
        raise InvalidError(f"{candidate.reference} is the served model; name another, as NAME@VERSION")
    with worker.ledger.write(alone=True) as transaction:
        choice = shadows.choose(transaction, candidate.reference, caller.name or "anonymous")
    worker.shadow.follow(choice)
    return _reply(choice, worker.model.bundle.reference)


@router.delete("/shadow", status_code=204)
def clear_shadow(worker: CurrentWorker, _no_fields: NoFields | None = None) -> None:
    """Clears the shadow. Its figures stay until another is set."""
    with worker.ledger.write(alone=True) as transaction:
        choice = shadows.clear(transaction)
    worker.shadow.follow(choice)


@router.get("/stats/shadow")
def get_shadow_stats(worker: CurrentWorker) -> ShadowStats:
    """Compares the shadow with the served model on the same requests, since it was set."""
    with worker.ledger.read() as transaction:
        if (choice := shadows.newest(transaction)) is None:
            return ShadowStats(shadow=None, comparisons=[])
        comparisons = shadows.comparisons(transaction, choice)
    candidate = basis_of(worker.shadow.manifest_of(choice.reference))
    for each in comparisons:
        each.served.expected_basis = expected_basis(worker.model, [each.served_version])
        each.shadow.expected_basis = candidate
    return ShadowStats(shadow=_reply(choice, worker.model.bundle.reference), comparisons=comparisons)


def _reply(choice: ShadowChoice, served: str) -> ShadowReply:
    return ShadowReply(
        model=choice.reference,
        state="cleared" if choice.cleared_at else "promoted" if choice.reference == served else "on",
        set_at=to_text(choice.set_at),
        set_by=choice.set_by or "--shadow",
        cleared_at=to_text(choice.cleared_at),
        last_problem=choice.problem,
        last_problem_at=to_text(choice.problem_at),
    )
