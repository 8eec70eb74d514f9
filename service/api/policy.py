"""Reading and changing the policy."""

from fastapi import APIRouter
from pydantic import Field

from service.api.context import Body, CurrentCaller, CurrentWorker, Time
from service.clock import to_text
from service.ledger import policies
from service.policy import C0, Policy, PolicyVersion

router = APIRouter(tags=["policy"])


class PolicyReply(Policy):
    version: int
    changed_at: Time
    changed_by: str


class PolicyChange(Body):
    """A field that is left out keeps its value."""

    c0: C0 = Field(default_factory=float, strict=True)

    def applied_to(self, policy: Policy) -> Policy:
        return policy.model_copy(update={name: getattr(self, name) for name in self.model_fields_set})


def _reply(current: PolicyVersion) -> PolicyReply:
    return PolicyReply(
        **dict(current.policy),
        version=current.version,
        changed_at=to_text(current.created_at),
        changed_by=current.author,
    )


@router.get("/policy")
def get_policy(worker: CurrentWorker) -> PolicyReply:
    """The policy in force."""
    with worker.ledger.read() as transaction:
        return _reply(policies.current(transaction))


@router.patch("/policy")
def change_policy(change: PolicyChange, worker: CurrentWorker, caller: CurrentCaller) -> PolicyReply:
    """Every decision made after this replies follows the new policy, on every worker. It outlasts a restart."""
    with worker.ledger.write() as transaction:
        policy = change.applied_to(policies.current(transaction).policy)
        return _reply(policies.change(transaction, policy, caller.name or "anonymous"))
