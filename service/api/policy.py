"""The routes that read, try out and change the policy."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, field_validator

from model_store.rule.costs import CostsError, CostTable, checked_costs, cost_matrix, named_classes
from model_store.spelling import fold
from service.accounting.accuracy import Estimate
from service.accounting.savings import Basis
from service.api.callers import Caller
from service.api.dependencies import CurrentCaller, CurrentWorker, StrictBody, Text, Time
from service.api.stats import expected_basis, realized_error
from service.errors import ConflictError, InvalidError
from service.experts.call_costs import with_call_costs, with_measured_quotes
from service.experts.dispatcher import Dispatcher
from service.goal.steering import plan_to_preview
from service.ledger import Transaction, caps, decisions, policies
from service.models.lineage import ClassNames
from service.policy import preview
from service.policy.holds import Hold, holds
from service.policy.policy import (
    C0,
    Cap,
    ExpertPolicy,
    Goal,
    MaxExperts,
    MistakeValue,
    Policy,
    PolicyVersion,
    Price,
    Share,
    SpendCap,
)
from service.policy.replay import Traffic
from service.policy.team import Team, uncounted_spending, unusable_cap, unusable_goal, unusable_mistake_value
from service.scheduling.clock import to_text

router = APIRouter(tags=["policy"], prefix="/policy")

_MAX_VERSION = 2**31 - 1
IfVersion = Annotated[int | None, Query(ge=1, description="Gets 409 unless this version is in force.")]


class PolicyReply(Policy):
    version: int
    changed_at: Time
    changed_by: str

    @classmethod
    def of(cls, stored: PolicyVersion) -> "PolicyReply":
        changed_at = to_text(stored.created_at)
        return cls(**dict(stored.policy), version=stored.version, changed_at=changed_at, changed_by=stored.author)


class ExpertChange(StrictBody, strict=True):
    """A change to one expert's policy. A field that is left out keeps its value, and null clears it."""

    c0: C0 | None = None
    price: Price | None = None
    max_consultations: Cap | None = None
    max_spend: SpendCap | None = None
    paused: bool | None = None


class PolicyChange(StrictBody, strict=True):
    """A change to the policy. A field that is left out keeps its value, and null clears any but c0."""

    c0: C0 = Field(default_factory=float)
    price: Price | None = None
    mistake_value: MistakeValue | None = Field(None, examples=[None])
    goal: Goal | None = Field(
        None, description="The service sets its threshold and audits to hold it.", examples=[None]
    )
    max_deferral_rate: Share | None = Field(None, description="The threshold rises to hold it.", examples=[0.1])
    max_consultations: Cap | None = None
    max_spend: SpendCap | None = None
    audit_rate: Share | None = Field(None, description="Of the model's answers, checked by the expert.", examples=[0])
    costs: CostTable | None = Field(None, description="Truth → answer → cost; others are 1.", examples=[None])
    combine: bool | None = Field(None, description="The label is the cheapest, given the answers.", examples=[False])
    max_experts: MaxExperts | None = None
    experts: dict[Text, ExpertChange | None] | None = Field(None, description="Merged by name.", examples=[{}])

    @field_validator("costs", mode="plain", json_schema_input_type=CostTable | None)
    @classmethod
    def _check_costs(cls, costs: object) -> CostTable | None:
        try:
            return None if costs is None else checked_costs(costs) or None
        except CostsError as error:
            raise ValueError(str(error)) from None

    def applied_to(self, policy: Policy, team: Team) -> Policy:
        names = {fold(name): name for name in (*policy.experts, *team.everyone)}
        cleared = "experts" in self.model_fields_set and self.experts is None
        experts = dict.fromkeys(policy.experts, ExpertPolicy()) if cleared else dict(policy.experts)
        for given, change in (self.experts or {}).items():
            if (name := names.get(fold(given))) is None:
                raise InvalidError(
                    f"experts: there is none named {given[:200]!r}; there are {', '.join(team.everyone)}"
                )
            experts[name] = ExpertPolicy(**_merged(policy.of_expert(name), change)) if change else ExpertPolicy()
        changed = Policy.model_validate(_merged(policy, self) | {"experts": experts})
        if changed.mistake_value and (field := _new_c0(policy, changed)):
            raise InvalidError(
                f"{field}: it would have no effect, since each c0 is a price divided by mistake_value; change one of"
                " those, or set mistake_value to null"
            )
        return changed


def _new_c0(before: Policy, after: Policy) -> str | None:
    """Returns the field in which a c0 has been given a new value, if any."""
    own = (name for name, its in after.experts.items() if its.c0 not in (None, before.of_expert(name).c0))
    return "c0" if after.c0 != before.c0 else next((f"experts.{name}.c0" for name in own), None)


def _merged(before: BaseModel, change: BaseModel) -> dict[str, Any]:
    merged = dict(before) | {name: getattr(change, name) for name in change.model_fields_set}
    return {name: value for name, value in merged.items() if value is not None}


class Rollback(StrictBody):
    version: int = Field(ge=1, le=_MAX_VERSION, strict=True)


class Preview(BaseModel):
    requests: int = Field(description="The recent decisions that were replayed.")
    since: Time = None
    basis: Basis | None = Field(
        None, description="With `agreement`, the expert is taken to be right: errors are disagreements with it."
    )
    realized_error: Estimate | None = Field(None, description="By the truth, of the labels that callers really got.")
    current: preview.Effect | None = None
    proposed: preview.Effect | None = None
    curve: list[preview.CurvePoint] = []
    holds: list[Hold] = Field([], description="The proposed policy's caps that would hold deferrals back at once.")
    call_costs: dict[str, float] = Field({}, description="The proposed policy's.")


@router.get("")
def get_policy(worker: CurrentWorker) -> PolicyReply:
    """Returns the policy in force."""
    with worker.ledger.read() as transaction:
        return PolicyReply.of(policies.current(transaction))


@router.patch("")
def change_policy(
    change: PolicyChange, worker: CurrentWorker, caller: CurrentCaller, if_version: IfVersion = None
) -> PolicyReply:
    """Changes the policy.

    Every decision made after the reply follows it, on every worker, and it survives a restart.
    """
    with worker.ledger.write(alone=True) as transaction:
        current = _to_replace(transaction, if_version)
        policy = with_call_costs(transaction, change.applied_to(current, worker.team), worker.team, current.call_costs)
        _check(policy, change, current, worker.dispatcher)
        return _put_in_force(transaction, policy, caller)


@router.get("/history")
def get_policy_history(worker: CurrentWorker, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> list[PolicyReply]:
    """Returns every version of the policy, newest first."""
    with worker.ledger.read() as transaction:
        return [PolicyReply.of(stored) for stored in policies.history(transaction, limit)]


@router.post("/rollback")
def roll_back_policy(
    body: Rollback, worker: CurrentWorker, caller: CurrentCaller, if_version: IfVersion = None
) -> PolicyReply:
    """Puts an earlier version's values in force, as a new version."""
    with worker.ledger.write(alone=True) as transaction:
        earlier, current = policies.get(transaction, body.version).policy, _to_replace(transaction, if_version)
        earlier = with_call_costs(transaction, earlier, worker.team, current.call_costs)
        _check(earlier, earlier, current, worker.dispatcher)
        return _put_in_force(transaction, earlier, caller)


@router.post("/preview")
def preview_policy(change: PolicyChange, worker: CurrentWorker) -> Preview:
    """Replays recent traffic under the policy, with and without this change. It changes nothing."""
    team = worker.team
    with worker.ledger.read() as transaction:
        current = policies.current(transaction).policy
        proposed = with_call_costs(transaction, change.applied_to(current, team), team, current.call_costs)
        _check(proposed, change, current, worker.dispatcher)
        recent = decisions.recent(transaction, preview.PREVIEW_ROWS)
        capacities = [
            with_measured_quotes(transaction, caps.capacity(transaction, policy, team), policy, team)
            for policy in (current, proposed)
        ]
        plans = [plan_to_preview(transaction, policy.goal, recent) for policy in (current, proposed)]
        rows = list(preview.replayable(recent, worker.dispatcher.ranker, (current, proposed)))
        closed = caps.cases_closed(transaction, team, since=rows[0].created_at) if rows else {}
        realized = realized_error(transaction, worker.model, rows[0].created_at) if rows else None
    held = holds(capacities[1], proposed, transaction.now)
    if not rows:
        return Preview(requests=0, holds=held, call_costs=proposed.call_costs)
    traffic = Traffic(rows)
    before = after = preview.effect(current, team, traffic, transaction.now, capacities[0], closed, plans[0])
    if proposed != current:
        after = preview.effect(proposed, team, traffic, transaction.now, capacities[1], closed, plans[1])
    return Preview(
        requests=len(rows),
        since=to_text(rows[0].created_at),
        basis=expected_basis(worker.model, {each.model_version for each in recent}),
        realized_error=realized,
        current=before,
        proposed=after,
        curve=preview.curve(proposed, team, traffic),
        holds=held,
        call_costs=proposed.call_costs,
    )


def _to_replace(transaction: Transaction, if_version: int | None) -> Policy:
    current = policies.current(transaction)
    if if_version not in (None, current.version):
        raise ConflictError(f"version {current.version} of the policy is in force, not {if_version}")
    return current.policy


def _put_in_force(transaction: Transaction, policy: Policy, caller: Caller) -> PolicyReply:
    return PolicyReply.of(policies.change(transaction, policy, caller.name or "anonymous"))


def _check(policy: Policy, given: Policy | PolicyChange, current: Policy, dispatcher: Dispatcher) -> None:
    if given.audit_rate and not dispatcher.team.can_audit:
        raise InvalidError("audit_rate: under --expert none there is no expert to send an audit to")
    if flaw := uncounted_spending(policy, dispatcher.team) or unusable_goal(policy):
        raise InvalidError(flaw)
    # One that the policy already has mustn't block every other change.
    flaw = unusable_cap(policy, dispatcher.team)
    if flaw and flaw != unusable_cap(current, dispatcher.team):
        raise InvalidError(flaw)
    flaw = unusable_mistake_value(policy, dispatcher.team.names)
    if flaw and flaw != unusable_mistake_value(current, dispatcher.team.names):
        raise InvalidError(flaw)
    ranker = dispatcher.ranker(dispatcher.model.bundle.version)
    if objection := ranker and ranker.objection(policy):
        raise InvalidError(objection)
    if isinstance(given.costs, dict):
        dispatcher.model.lineage.latest()
        # A class that the costs name already may stay, so that losing it doesn't block every other edit of them.
        known = ClassNames(dispatcher.model.classes.every, named_classes(current.costs))
        try:
            cost_matrix(given.costs, known.every)
        except CostsError as error:
            raise InvalidError(str(error)) from None
