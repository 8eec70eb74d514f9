"""Whether the goal is being met, and if not, why."""

from statistics import fmean
from typing import Literal

from pydantic import BaseModel, Field

from model_store.manifest import Measure
from service.accounting.goal import GoalTotals
from service.goal.steering import plan_for, standing
from service.ledger import Transaction, decisions
from service.policy.controller import RECENT_INPUTS, standard_errors
from service.policy.policy import Goal, GoalPeriod, Policy
from service.policy.team import Team
from service.scheduling.clock import to_text

State = Literal["met", "at_risk", "breached", "unknown"]
Cause = Literal["no_requests", "cap", "paused", "expert_failed", "audits_open", "no_truth", "out_of_reach", "misses"]

_LEAST_CHECKED = 0.5
# An obstacle is named once it accounts for this share of the misses that the goal allows.
_SHARE_TO_BLAME = 0.1

_EXPLANATIONS: dict[Cause, str] = {
    "no_requests": "No request has come in this period yet.",
    "cap": "A cap, a limit or a full queue has kept inputs from the expert, and it always wins. Raise it, or lower the"
    " goal.",
    "paused": "Every expert is paused, so nothing can be deferred or audited.",
    "expert_failed": "The expert failed, or its answers didn't arrive, so the model's labels stand unchecked.",
    "audits_open": "Most audits are still waiting for the expert's answer.",
    "no_truth": "Accuracy needs the truth, and too little has been reported. Until it is, the service goes by the"
    " model's own estimates and the audits. Report it for the deferrals and audits, or set a goal of agreement.",
    "out_of_reach": "The expert is wrong too often: asking it wherever that helps would give about {best:.1%}.",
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
    found = standing(transaction, goal)
    window, sums, count, has_truth = found.window, found.sums, found.count, found.has_truth
    recent = decisions.recent(transaction, RECENT_INPUTS)
    chances = [each.audit_probability for each in recent if each.decision == "predict" or each.audit_probability]
    plan, paused = plan_for(goal, count, recent), all(policy.of_expert(name).paused for name in team.names)
    cause: Cause | None = _obstacle(goal, sums, has_truth) if sums.requests else "no_requests"
    cause = "paused" if paused and cause == "cap" else cause
    state: State = "unknown"
    estimate = low = high = None
    if sums.requests and (has_truth or goal.agreement):
        estimate = 1 - count.misses / count.requests
        reach = standard_errors(goal) * count.deviation * (1 if has_truth else sums.stretch) / count.requests
        low, high = max(0, estimate - reach), min(1, estimate + reach)
        state = "met" if low >= goal.target else "breached" if high < goal.target else "at_risk"
        # The model's word is enough to admit a breach, and not to claim anything better.
        if not has_truth and sums.checked < _LEAST_CHECKED and state != "breached":
            state, estimate, low, high = "unknown", None, None, None
    if state == "met":
        cause, explanation = None, f"At least {low:.1%} of this {goal.per}'s final labels {_CLAIMS[goal.measure]}."
    else:
        cause = cause or ("out_of_reach" if plan.best_possible < goal.target else "misses")
        explanation = _EXPLANATIONS[cause].format(best=plan.best_possible)
    return GoalState(
        measure=goal.measure,
        target=goal.target,
        per=goal.per,
        confidence=goal.confidence,
        since=to_text(window.since),
        until=to_text(window.until),
        requests=sums.requests,
        estimate=estimate,
        low=low,
        high=high,
        state=state,
        cause=cause,
        explanation=explanation,
        threshold=plan.threshold,
        audit_rate=fmean(chances) if chances else None,
    )


_CLAIMS = {"agreement": "agree with the expert", "accuracy": "are right"}


def _obstacle(goal: Goal, sums: GoalTotals, has_truth: bool) -> Cause | None:
    """Returns what has most kept the service from deferring or from counting, if anything has by enough to matter."""
    if goal.accuracy and not has_truth:
        return "no_truth"
    kept: dict[Cause, float] = {"cap": sums.expected_held, "expert_failed": sums.expected_unanswered}
    if max(kept.values()) > _SHARE_TO_BLAME * (1 - goal.target) * sums.requests:
        return max(kept, key=kept.__getitem__)
    if has_truth or sums.checked >= _LEAST_CHECKED:
        return None
    waiting = sums.drawn - sums.answered - sums.lost
    unchecked: dict[Cause, float] = {"cap": sums.unaudited, "expert_failed": sums.lost, "audits_open": waiting}
    return max(unchecked, key=unchecked.__getitem__)
