"""Reading, trying out and changing the policy."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from service import preview
from service.api.context import Body, CurrentCaller, CurrentWorker, Time
from service.callers import Caller
from service.clock import to_text
from service.errors import InvalidError
from service.experts.protocol import Handover
from service.ledger import Transaction, decisions, policies
from service.policy import C0, Cap, Policy, PolicyVersion, Price, Share
from service.worker import Worker

router = APIRouter(tags=["policy"], prefix="/policy")

_MAX_VERSION = 2**31 - 1


class PolicyReply(Policy):
    version: int
    changed_at: Time
    changed_by: str

    @classmethod
    def of(cls, stored: PolicyVersion) -> "PolicyReply":
        changed_at = to_text(stored.created_at)
        return cls(**dict(stored.policy), version=stored.version, changed_at=changed_at, changed_by=stored.author)


class PolicyChange(Body, strict=True):
    """A field that is left out keeps its value. Null clears any but c0."""

    c0: C0 = Field(default_factory=float)
    price: Price | None = None
    max_deferral_rate: Share | None = Field(None, description="The threshold rises to hold it.", examples=[0.1])
    max_consultations: Cap | None = None
    audit_rate: Share | None = Field(None, description="Of the model's answers, checked by the expert.", examples=[0])

    def applied_to(self, policy: Policy) -> Policy:
        merged = dict(policy) | {name: getattr(self, name) for name in self.model_fields_set}
        return Policy(**{name: value for name, value in merged.items() if value is not None})


class Rollback(Body):
    version: int = Field(ge=1, le=_MAX_VERSION, strict=True)


class Preview(BaseModel):
    requests: int = Field(description="The recent decisions that were replayed.")
    since: Time = None
    current: preview.Effect | None = None
    proposed: preview.Effect | None = None
    curve: list[preview.CurvePoint] = []


@router.get("")
def get_policy(worker: CurrentWorker) -> PolicyReply:
    """The policy in force."""
    with worker.ledger.read() as transaction:
        return PolicyReply.of(policies.current(transaction))


@router.patch("")
def change_policy(change: PolicyChange, worker: CurrentWorker, caller: CurrentCaller) -> PolicyReply:
    """Every decision made after this replies follows the new policy, on every worker. It outlasts a restart."""
    _check_audits(change.audit_rate, worker)
    with worker.ledger.write() as transaction:
        return _put_in_force(transaction, change.applied_to(policies.current(transaction).policy), caller)


@router.get("/history")
def get_policy_history(worker: CurrentWorker, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[PolicyReply]:
    """Every version, newest first."""
    with worker.ledger.read() as transaction:
        return [PolicyReply.of(stored) for stored in policies.history(transaction, limit)]


@router.post("/rollback")
def roll_back_policy(body: Rollback, worker: CurrentWorker, caller: CurrentCaller) -> PolicyReply:
    """Puts an earlier version's values in force, as a new version."""
    with worker.ledger.write() as transaction:
        earlier = policies.get(transaction, body.version).policy
        _check_audits(earlier.audit_rate, worker)
        return _put_in_force(transaction, earlier, caller)


@router.post("/preview")
def preview_policy(change: PolicyChange, worker: CurrentWorker) -> Preview:
    """What the current policy, and the one with this change, would have done to recent traffic. It changes nothing."""
    _check_audits(change.audit_rate, worker)
    with worker.ledger.read() as transaction:
        policy, traffic = policies.current(transaction).policy, decisions.recent(transaction, preview.PREVIEW_ROWS)
        if not traffic:
            return Preview(requests=0)
        can_audit = worker.expert.handover is not Handover.CALLER
        return Preview(
            requests=len(traffic),
            since=to_text(traffic[0].created_at),
            current=preview.effect(transaction, policy, traffic, can_audit=can_audit),
            proposed=preview.effect(transaction, change.applied_to(policy), traffic, can_audit=can_audit),
            curve=preview.curve(traffic),
        )


def _put_in_force(transaction: Transaction, policy: Policy, caller: Caller) -> PolicyReply:
    return PolicyReply.of(policies.change(transaction, policy, caller.name or "anonymous"))


def _check_audits(rate: float | None, worker: Worker) -> None:
    if rate and worker.expert.handover is Handover.CALLER:
        raise InvalidError("audit_rate: under --expert none there is no expert to send an audit to")
