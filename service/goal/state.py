"""Whether the goal is being met, and if not, why."""

from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from model_store.manifest import Measure
from service.accounting.goal import GoalTotals
from service.goal.steering import Standing, plan_for, standing
from service.ledger import Transaction, decisions
from service.policy.controller import RECENT_INPUTS, standard_errors
from service.policy.policy import Goal, GoalPeriod, Policy
from service.policy.team import Team
from service.scheduling.clock import to_text

State = Literal["met", "at_risk", "breached", "unknown"]
Cause = Literal[
    "no_requests", "cap", "paused", "expert_failed", "audits_open", "no_truth", "out_of_reach", "too_close", "misses"
]

# As shares of the requests.
_UNCHECKED_BY_CHANCE, _MOST_UNCHECKED = 0.03, 1 / 3
# An obstacle is named once it accounts for this share of the misses that the goal allows.
_SHARE_TO_BLAME = 0.1

_EXPLANATIONS: dict[Cause, str] = {
    "no_requests": "No request has come in this period yet.",
    "cap": "A cap, a limit or a full queue has kept inputs from the expert, and it always wins. Raise it, or lower the"
    " goal.",
    "paused": "Every expert is paused, so nothing can be deferred or audited.",
    "expert_failed": "The expert failed, or its answers didn't arrive, so the model's labels stand unchecked.",
    "audits_open": "Many audits are still waiting for the expert's answer.",
    "no_truth": "Accuracy needs the truth, and too little has been reported. Until it is, the service goes by the"
    " model's own estimates and the audits. Report it for the deferrals and audits, or set a goal of agreement.",
    "out_of_reach": "The expert is wrong too often: asking it wherever that helps would give about {best:.1%}.",
    "too_close": "The estimate reaches the goal, but rests on too little to be sure, so the service is asking more.",
    "misses": "More misses were found than planned for, so the service is deferring more to make up for them.",
}


class GoalState(BaseModel):
    measure: Measure
    target: float
    per: GoalPeriod
    confidence: float
    since: str | None = Field(description="The start of this period, or when the goal was set if that was later.")
    until: str | None
    requests: int
    estimate: float | None = Field(description="Of those requests' final labels. Null while it is unknown.")
    low: float | None = Field(description="The share is at least this, at the goal's confidence.")
    high: float | None
    state: State = Field(description="`met` if `low` reaches the target, and `breached` if even `high` doesn't.")
    cause: Cause | None
    explanation: str
    threshold: float = Field(description="The gain above which an input is deferred now, unless a limit raises it.")
    audit_rate: float | None = Field(description="The mean chance of an audit, for the model's recent answers.")


def goal_state(transaction: Transaction, policy: Policy, team: Team) -> GoalState | None:
    """Returns how the goal in force stands, or None if there is none."""
    if (goal := policy.goal) is None:
        return None
    found, recent = standing(transaction, goal), decisions.recent(transaction, RECENT_INPUTS)
    plan, cause = plan_for(goal, found.count, recent), _obstacle(goal, found)
    state, (estimate, low, high) = _judged(goal, found)
    if state == "met":
        claim = "agree with the expert" if goal.agreement else "are right"
        sure = f"With {100 * goal.confidence:g}% confidence"
        cause, explanation = None, f"{sure}, at least {low:.1%} of this {goal.per}'s final labels {claim}."
    else:
        if cause == "cap" and all(policy.of_expert(name).paused for name in team.names):
            cause = "paused"
        elif cause is None and plan.best_possible < goal.target:
            cause = "out_of_reach"
        cause = cause or ("too_close" if (estimate or 0) >= goal.target else "misses")
        explanation = _EXPLANATIONS[cause].format(best=plan.best_possible)
    chances = [each.audit_probability for each in recent if each.decision == "predict" or each.audit_probability]
    return GoalState(
        measure=goal.measure,
        target=goal.target,
        per=goal.per,
        confidence=goal.confidence,
        since=to_text(found.window.since),
        until=to_text(found.window.until),
        requests=found.sums.requests,
        estimate=estimate,
        low=low,
        high=high,
        state=state,
        cause=cause,
        explanation=explanation,
        threshold=plan.threshold,
        audit_rate=fmean(chances) if chances else None,
    )


def _judged(goal: Goal, found: Standing) -> tuple[State, Sequence[float | None]]:
    """Returns the state, and the estimate with its bounds."""
    sums, count, unknown = found.sums, found.count, (None, None, None)
    if not sums.requests or _lacks_truth(goal, found):
        return "unknown", unknown
    estimate, reach = 1 - count.misses / count.requests, standard_errors(goal) * count.deviation / count.requests
    low, high = estimate - reach, estimate + reach
    if goal.agreement:
        low, high = (
            estimate - reach * sums.scaling - _taken_as_misses(sums) / count.requests,
            estimate + reach * sums.scaling,
        )
    bounds = [min(max(each, 0), 1) for each in (estimate, low, high)]
    if high < goal.target:  # The model's word is enough to admit a breach, though not to claim anything better.
        return "breached", bounds
    if goal.agreement and _is_mostly_unchecked(sums):
        return "unknown", unknown
    return "met" if low >= goal.target else "at_risk", bounds


def _lacks_truth(goal: Goal, found: Standing) -> bool:
    return bool(goal.accuracy) and (found.after_truth is None or 2 * found.after_truth > found.sums.requests)


def _taken_as_misses(sums: GoalTotals) -> float:
    """Returns the unchecked labels beyond the few that an expert's chance failures would leave."""
    return max(0, sums.unchecked - _UNCHECKED_BY_CHANCE * sums.requests)


def _is_mostly_unchecked(sums: GoalTotals) -> bool:
    return sums.unchecked + sums.open_weight > _MOST_UNCHECKED * sums.requests


def _obstacle(goal: Goal, found: Standing) -> Cause | None:
    """Returns what has most kept the service from deferring or from counting, if anything has by enough to matter."""
    sums = found.sums
    if not sums.requests:
        return "no_requests"
    if _lacks_truth(goal, found):
        return "no_truth"
    kept: dict[Cause, float] = {"cap": sums.expected_held, "expert_failed": sums.expected_unanswered}
    if max(kept.values()) > _SHARE_TO_BLAME * (1 - goal.target) * sums.requests:
        return max(kept, key=kept.__getitem__)
    if goal.accuracy or not (_taken_as_misses(sums) or _is_mostly_unchecked(sums)):
        return None
    kept = {"cap": sums.unaudited, "expert_failed": sums.lost_weight, "audits_open": sums.open_weight}
    return max(kept, key=kept.__getitem__)
