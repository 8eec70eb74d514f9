"""How a decision changes as it passes from expert to expert. These functions are pure: `dispatch` reads and stores."""

from dataclasses import replace
from typing import Literal, NamedTuple

from model_store.remote.answers import Quote
from model_store.spelling import same
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision
from service.policy.policy import Policy
from service.policy.ranking import ExpertRanking, Ranker
from service.policy.routing import Capacity
from service.policy.team import Handover, Member, Team

Purpose = Literal["deferral", "audit"]

_MOST_TAKEOVERS = 3


class NextExpert(NamedTuple):
    """Whom to ask, and what asking is expected to bring."""

    member: Member
    fitted_as: str
    purpose: Purpose
    expected_error: float
    gain: float | None  # None where only the decision's own is known.


def ranked_expert(team: Team, ranker: Ranker, ranking: ExpertRanking, index: int, purpose: Purpose) -> NextExpert:
    return NextExpert(team.members[index], ranker.fitted_as(index), purpose, ranking.risks[index], ranking.gains[index])


def asking(
    decision: Decision, expert: NextExpert, policy: Policy, quote: Quote, now: int, deadline: int | None
) -> Decision:
    """Returns the decision with a new consultation, on the policy's terms."""
    member = expert.member
    consultation = Consultation(
        step=len(decision.consultations),
        expert=member.name,
        fitted_as=expert.fitted_as,
        kind=member.kind,
        purpose=expert.purpose,
        c0=policy.c0_of(member.name) if decision.c0_override is None else decision.c0_override,
        price=policy.price_of(member.name),
        money=quote.estimate,
        call_estimate=quote.estimate,
        call_worst_case=quote.worst_case,
        status="unanswered" if member.handover is Handover.CALLER else "pending",
        opened_at=now,
    )
    return decision.asking(consultation, deadline, expert.expected_error)


def deadline(team: Team, member: Member, now: int, held_for: int) -> int | None:
    """Returns when upkeep should step in. `held_for` is 0 if no worker is asking, so that it is due at once."""
    if member.handover is Handover.CALLER:
        return None
    if member.handover is Handover.IN_REPLY and team.can_pass_on:
        return now + held_for
    return None if member.patience is None else now + member.patience


def taken_over(decision: Decision, team: Team, until: int) -> Decision | None:
    """Returns the decision with its open consultation held by another worker, or None if it can't be asked again."""
    last = decision.consultations[-1]
    member = team.everyone.get(last.expert)
    if member is None or member.handover is not Handover.IN_REPLY or last.takeovers >= _MOST_TAKEOVERS:
        return None
    return replace(decision.with_step(-1, takeovers=last.takeovers + 1), deadline=until)


def with_combined_label(decision: Decision, ranking: ExpertRanking | None) -> Decision:
    """Returns the decision with the label that all its answers and the model give together, if that is another."""
    if ranking is None or same(ranking.label, decision.expert_label):
        return decision
    return replace(decision, label=ranking.label, answered_by="combined")


def settled(decision: Decision, ranking: ExpertRanking, team: Team, policy: Policy) -> Decision:
    """Returns an answered decision with its label and expected error, as they stand if nobody else is asked."""
    # Where stopping depends on the answer, the risk from before that answer would be biased.
    alone = len(decision.consultations) == 1 and (policy.max_experts == 1 or len(team.members) == 1)
    error = decision.cost_expected_error if alone else ranking.risk
    return replace(with_combined_label(decision, ranking), cost_expected_error=error)


def passed_over(decision: Decision, team: Team, *, in_reply: bool) -> set[str]:
    """Returns who can't be asked next. A caller can be told to ask its own expert only in its reply."""
    absent = {each.name for each in team.members if each.handover is Handover.CALLER and not in_reply}
    return absent | {each.expert for each in decision.consultations}


def to_stand_in(
    decision: Decision,
    team: Team,
    policy: Policy,
    capacity: Capacity,
    ranker: Ranker | None,
    ranking: ExpertRanking | None,
) -> tuple[Decision, NextExpert | None]:
    """Hands a decision whose expert failed to the people of --on-expert-failure, if there are any and they have room.

    Returns it with whom to ask, if anyone.
    """
    people, last = team.stand_in, decision.consultations[-1]
    if people is None or last.status != "failed" or decision.answers:
        return decision, None
    if any(each.expert == people.name for each in decision.consultations):
        return decision, None
    obstacle = capacity.obstacle(people.name, policy)
    if obstacle or (capacity.overall and capacity.overall.spent):
        return replace(decision, reason=obstacle) if obstacle == "queue_full" and not decision.audit else decision, None
    error = 1 - decision.expert_accuracy if decision.risk is None else max(decision.risk - decision.gain, 0)
    expert = NextExpert(people, people.name, last.purpose, error, None)
    if ranker and people in team.members:
        index = team.members.index(people)
        expert = expert._replace(fitted_as=ranker.fitted_as(index))
        if ranking:
            expert = ranked_expert(team, ranker, ranking, index, last.purpose)
    if len(team.members) == 1:  # With one expert, the reply's `expert` says who has the decision now.
        decision = replace(decision, expert_kind=people.kind, expert_name=None)
    return decision, expert
