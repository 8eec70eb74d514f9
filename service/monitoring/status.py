"""How things stand at this moment: the threshold, the budget, the queue and drift."""

import statistics
from dataclasses import replace

from pydantic import BaseModel, Field

from model_store.bundle import Bundle
from service.goal.state import GoalState, goal_state
from service.ledger import Transaction, caps, cases, decisions, policies, totals
from service.monitoring.drift import Drift, drift
from service.monitoring.learning import Learning, learning_status
from service.policy.budget import period_of
from service.policy.holds import Hold, holds
from service.policy.policy import Cap, Period, SpendCap
from service.policy.team import Team, unpriced
from service.scheduling.clock import SECOND, to_text

_RECENT_ROWS = 1000


class Budget(BaseModel):
    count: int
    per: Period
    used: int = Field(description="In this period, open consultations included.")
    allowed_so_far: int
    resets_at: str | None


class SpendBudget(BaseModel):
    amount: float
    per: Period
    used: float = Field(description="In this period, with the worst case of each call that is open or unconfirmed.")
    allowed_so_far: float
    resets_at: str | None


class QueueState(BaseModel):
    open: int = Field(description="Cases, audits included.")
    taken: int
    oldest_seconds: float


_EMPTY = QueueState(open=0, taken=0, oldest_seconds=0)


class Failing(BaseModel):
    in_a_row: int = Field(description="Consultations that failed or expired since its last answer, of the last 1,000.")
    cause: str | None = Field(description="Of the latest.")
    last_at: str | None


class ExpertStatus(BaseModel):
    kind: str
    c0: float
    price: float
    paused: bool
    budget: Budget | None
    spend_budget: SpendBudget | None
    queue: QueueState | None
    failing: Failing | None


class Status(BaseModel):
    threshold: float = Field(description="The median of the last few under this policy: c0, but for a goal or a limit.")
    recent_requests: int
    recent_deferral_rate: float | None
    budget: Budget | None
    spend_budget: SpendBudget | None
    holds: list[Hold] = Field(description="Each cap that is holding deferrals back, and why.")
    goal: GoalState | None = Field(description="Null unless the policy has one.")
    queue: QueueState
    drift: Drift | None
    experts: dict[str, ExpertStatus]
    unpriced: list[str] = Field(description="Experts paid by the token, with no price. Sums of money leave them out.")
    learning: Learning | None = Field(description="Null unless some replica has --learn.")


def status(transaction: Transaction, bundle: Bundle, team: Team) -> Status:
    current, recent = policies.current(transaction), decisions.recent(transaction, _RECENT_ROWS)
    policy = current.policy
    c0 = policy.c0_of(team.members[0].name) if len(team.members) == 1 else policy.usual_c0(team.names)
    # In a team, a limit raises each expert's threshold alike, so it is shown as a rise above the policy's c0.
    usual = {policy.c0_of(each.name) for each in team.members}
    thresholds = [
        each.threshold if each.c0 == c0 else c0 + (each.threshold - each.c0)
        for each in recent
        if each.policy_version == current.version and each.c0 in usual
    ]
    queues, goal = _queues(transaction), goal_state(transaction, policy, team)
    failing = _failing(transaction)
    return Status(
        threshold=statistics.median(thresholds[-21:]) if thresholds else goal.threshold if goal else c0,
        recent_requests=len(recent),
        recent_deferral_rate=statistics.fmean(each.decision == "defer" for each in recent) if recent else None,
        budget=_budget(transaction, policy.max_consultations),
        spend_budget=_spend_budget(transaction, policy.max_spend),
        holds=holds(caps.capacity(transaction, policy, team), policy, transaction.now),
        queue=QueueState(
            open=sum(each.open for each in queues.values()),
            taken=sum(each.taken for each in queues.values()),
            oldest_seconds=max((each.oldest_seconds for each in queues.values()), default=0),
        ),
        goal=goal,
        drift=drift(transaction, bundle, recent),
        learning=learning_status(transaction),
        unpriced=unpriced(policy, team),
        experts={
            name: ExpertStatus(
                kind=member.kind,
                c0=policy.c0_of(name),
                price=policy.price_of(name),
                paused=policy.of_expert(name).paused,
                budget=_budget(transaction, policy.of_expert(name).max_consultations, name),
                spend_budget=_spend_budget(transaction, policy.of_expert(name).max_spend, name),
                queue=queues.get(name, _EMPTY) if name in team.queues else None,
                failing=failing.get(name),
            )
            for name, member in team.everyone.items()
        },
    )


def _failing(transaction: Transaction) -> dict[str, Failing]:
    """Returns the run of failures of each expert whose latest consultations failed."""
    runs: dict[str, Failing] = {}
    answered = set()
    for expert, ending, failure, ended_at in decisions.recent_endings(transaction, _RECENT_ROWS):
        if ending == "answered":
            answered.add(expert)
        elif ending in ("failed", "expired") and expert not in answered:
            if expert not in runs:
                cause = "nobody answered in time" if ending == "expired" else failure
                runs[expert] = Failing(in_a_row=0, cause=cause, last_at=to_text(ended_at))
            runs[expert].in_a_row += 1
    return runs


def _queues(transaction: Transaction) -> dict[str, QueueState]:
    """Returns the state of each queue that has open cases."""
    taken, now = cases.taken_by_expert(transaction), transaction.now
    return {
        name: QueueState(
            open=each.open_cases,
            taken=taken[name],
            oldest_seconds=(now - (cases.oldest_opened_at(transaction, name) or now)) / SECOND,
        )
        for name, each in totals.by_expert(transaction).items()
        if each.open_cases
    }


def _budget(transaction: Transaction, cap: Cap | None, expert: str | None = None) -> Budget | None:
    if cap is None:
        return None
    now = caps.allowance(transaction, cap, expert)
    resets_at = to_text(period_of(transaction.now, cap.per)[1])
    return Budget(
        count=cap.count, per=cap.per, used=int(now.used), allowed_so_far=int(now.allowed), resets_at=resets_at
    )


def _spend_budget(transaction: Transaction, cap: SpendCap | None, expert: str | None = None) -> SpendBudget | None:
    if cap is None:
        return None
    now = replace(caps.allowance(transaction, cap, expert), each=0)
    resets_at = to_text(period_of(transaction.now, cap.per)[1])
    return SpendBudget(
        amount=cap.amount, per=cap.per, used=round(now.used, 9), allowed_so_far=now.allowed, resets_at=resets_at
    )
