"""How a decision passes from expert to expert until it ends. Each step is part of its caller's transaction.

An answer and the consultation that follows it commit together. So a kill between the steps of a chain leaves one open
consultation, which upkeep picks up.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import orjson

from model_store.changes import beyond
from model_store.inputs import Input
from model_store.remote.answers import Answer, Quote
from model_store.spelling import same
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision
from service.experts.dispatcher import Dispatcher
from service.ledger import Transaction, caps, cases, decisions, events, inputs, keys, policies
from service.ledger.caps import QuotaUsage
from service.ledger.keys import Quota
from service.policy.limits import Observation
from service.policy.policy import Policy, PolicyVersion
from service.policy.routing import Capacity, Router
from service.policy.rulebook import Outlook, mistake_cost
from service.policy.team import Handover, Member
from service.scheduling.clock import to_text

_MOST_RESUMED = 3


class Dispatch:
    """For one transaction. `in_reply` means that the caller is still waiting, on this worker."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        transaction: Transaction,
        current: PolicyVersion | None = None,
        *,
        in_reply: bool = False,
    ) -> None:
        self._dispatcher, self._team, self._transaction = dispatcher, dispatcher.team, transaction
        self.in_reply, self._now, self._given = in_reply, transaction.now, current
        self._policies: dict[int, Policy] = {}
        self._with_input: set[str] | None = None
        self._accounts: dict[str, QuotaUsage] = {}
        self.observed: list[Observation] = []

    @cached_property
    def router(self) -> Router:
        """If the transaction doesn't commit, its limiters forget what is in `observed`."""
        router = self._dispatcher.router(self._transaction)
        self._transaction.undo.callback(router.forget, self.observed)
        return router

    @cached_property
    def _current(self) -> PolicyVersion:
        return self._given or policies.current(self._transaction)

    @property
    def policy(self) -> Policy:
        return self._current.policy

    @contextmanager
    def together(self, ids: Collection[str]) -> Iterator[None]:
        """For moving several decisions on, each once, in as many round trips as one would take."""
        stored = inputs.stored_among(self._transaction, ids) if self._team.can_pass_on else set()
        self._with_input, self._transaction.buffers_inserts = set(stored), True
        yield
        inputs.delete(self._transaction, *stored - self._with_input)

    @cached_property
    def capacity(self) -> Capacity:
        return caps.capacity(self._transaction, self.policy, self._team)

    def account(self, client: str, quota: Quota | None) -> QuotaUsage | None:
        """None, at no cost, for a client with no limit on what it uses. Otherwise `asking` counts against it."""
        if client not in self._accounts and quota and quota.is_metered:
            self._accounts[client] = QuotaUsage(self._transaction, client, quota)
        return self._accounts.get(client)

    def capacity_for(self, account: QuotaUsage | None, unstored_bytes: int | None = None) -> Capacity:
        if account and not account.can_consult:
            return replace(self.capacity, barred=dict.fromkeys(self._team.everyone, "key_budget_spent"))
        if account and unstored_bytes is not None and not account.has_room(unstored_bytes):
            needy = [each.name for each in self._team.members if self._dispatcher.cannot_do_without_input(each)]
            return replace(self.capacity, barred=dict.fromkeys(needy, "key_storage_full"))
        return self.capacity

    def priced_for(self, capacity: Capacity, asked: Input) -> Capacity:
        """With what a call about this very input would cost."""
        by_use = [each for each in self._team.members if each.is_paid_by_use]
        quotes = {each.name: each.quote(asked).plus(self.policy.price_of(each.name)) for each in by_use}
        return replace(capacity, quotes=capacity.quotes | quotes) if quotes else capacity

    def asking(
        self,
        decision: Decision,
        capacity: Capacity,
        member: Member,
        fitted_as: str,
        purpose: Literal["deferral", "audit"],
        error: float,
    ) -> Decision:
        """With a new consultation, which has taken its place under the caps. Nothing is written yet."""
        caps.reserve(self._transaction, capacity, member.name)
        quote = capacity.quotes[member.name]
        if account := self._accounts.get(decision.client):
            account.consult()
        self._transaction.conditions.policy_version = self._current.version
        consultation = Consultation(
            step=len(decision.consultations),
            expert=member.name,
            fitted_as=fitted_as,
            kind=member.kind,
            purpose=purpose,
            c0=self.policy.c0_of(member.name) if decision.c0_override is None else decision.c0_override,
            price=self.policy.price_of(member.name),
            money=quote.estimate,
            call_estimate=quote.estimate,
            call_worst_case=quote.worst_case,
            status="unanswered" if member.handover is Handover.CALLER else "pending",
            opened_at=self._now,
        )
        return decision.asking(consultation, self._deadline(member), error)

    def answer(self, before: Decision, answer: Answer, reviewer: str | None = None) -> Decision:
        after = before.answered(answer.label, self._now, reviewer, **before.consultations[-1].billed(answer.usage))
        return self._go_on(before, after)

    def give_up(self, before: Decision, reason: str, bill: Mapping[str, Any] | None = None) -> Decision:
        """The next best expert is asked instead, unless the case has expired or been cancelled.

        `bill` is what has become known of the consultation's cost.
        """
        return self._go_on(before, before.given_up(reason, self._now, **bill or {}))

    def correct(self, before: Decision, step: int, label: str) -> Decision:
        """Nobody is asked again, and the expected cost stays as it was settled."""
        # This transaction may have begun before the one that it waited for, and receivers keep the newest timestamp.
        self._now = max(self._now, (before.answered_at or 0) + 1)
        after = before.corrected(step, label, self._now)
        outlook = None if after.audit or after.status != "answered" else self._outlook(after)
        return self.save(before, _labelled(after, outlook), event="corrected")

    def resume(self, before: Decision) -> Decision | None:
        """Takes over a consultation that no worker holds. None if it can't be asked again."""
        last, member = before.consultations[-1], self._team.everyone.get(before.consultations[-1].expert)
        askable = member is not None and member.handover is Handover.IN_REPLY and last.takeovers < _MOST_RESUMED
        if not (askable and self._has_input(before.id)):
            return None
        return self.save(
            before,
            replace(
                before.with_step(-1, takeovers=last.takeovers + 1), deadline=self._now + self._dispatcher.hold_length
            ),
        )

    def save(self, before: Decision, after: Decision, event: str | None = None) -> Decision:
        """The webhook's event commits with the change that it tells of."""
        after = decisions.update(self._transaction, before, self._judged(after))
        if event and self._dispatcher.sends_webhooks and not (self.in_reply or after.audit or after.awaits_expert):
            data = after.document(self._dispatcher.model.name)
            payload = {"type": f"decision.{event}", "timestamp": to_text(self._now), "data": data}
            events.add(self._transaction, orjson.dumps(payload).decode())
        return after

    def _go_on(self, before: Decision, ended: Decision) -> Decision:
        """`ended` is the decision if nobody else is asked."""
        last = ended.consultations[-1]
        if self._team.can_pass_on:
            was = before.consultations[-1]
            money = Quote(last.spent - was.money, last.worst_case - was.worst_case)
            self.capacity.adjust(last.expert, last.opened_at, last.charged - 1, money)
            if ended.client and (account := self.account(ended.client, self._quotas.get(ended.client))):
                account.settle(last)
        if last.is_case:
            cases.close(self._transaction, before.id)
        outlook = None if ended.audit else self._outlook(ended)
        if outlook and ended.answers:
            ended = replace(_labelled(ended, outlook), cost_expected_error=self._expected_error(ended, outlook))
        after, gain = ended, None
        if self._team.can_pass_on and last.status not in ("expired", "cancelled") and self._has_input(before.id):
            after, gain = self._next(ended, outlook)
            if not self._dispatcher.needs_input(after):
                self._drop_input(before.id)
        if after.has_open_case:
            cases.open_for(self._transaction, [after], gain)
        return self.save(before, after, event="fallback" if after.fell_back else "answered")

    def _next(self, ended: Decision, outlook: Outlook | None) -> tuple[Decision, float | None]:
        """With the gain of asking whoever is next."""
        members, asked = self._team.members, {each.expert for each in ended.consultations}
        rulebook = self._dispatcher.rulebook(ended.model_version)
        capacity = self.capacity_for(self._accounts.get(ended.client))
        if outlook and rulebook and len(ended.answers) < self.policy.max_experts:
            # A caller can be told to ask its own expert only in its reply.
            absent = {each.name for each in members if each.handover is Handover.CALLER and not self.in_reply}
            index = self.router.next(outlook, self.policy, capacity, asked | absent, self.observed)
            if index is not None:
                fitted_as, error = rulebook.fitted_as(index), outlook.risks[index]
                after = self.asking(ended, capacity, members[index], fitted_as, "deferral", error)
                return after, outlook.gains[index]
        people, last = self._team.stand_in, ended.consultations[-1]
        if people is None or people.name in asked or last.status != "failed" or ended.answers:
            return ended, None
        obstacle = capacity.obstacle(people.name, self.policy)
        if obstacle or (self.capacity.overall and self.capacity.overall.spent):
            return replace(ended, reason=obstacle) if obstacle == "queue_full" and not ended.audit else ended, None
        fitted_as, gain = people.name, None
        error = 1 - ended.expert_accuracy if ended.risk is None else ended.risk - ended.gain
        if rulebook and people in members:
            fitted_as = rulebook.fitted_as(index := members.index(people))
            error, gain = (outlook.risks[index], outlook.gains[index]) if outlook else (error, gain)
        after = self.asking(ended, capacity, people, fitted_as, last.purpose, error)
        # With one expert, `expert` says who has the decision now.
        return replace(after, expert_kind=people.kind, expert_name=None) if len(members) == 1 else after, gain

    def _outlook(self, decision: Decision) -> Outlook | None:
        """Under the costs that the decision was made with, and today's c0."""
        if (
            decision.risk is None
            or decision.belief is None
            or (rulebook := self._dispatcher.rulebook(decision.model_version)) is None
        ):
            return None
        own = self._policy_of(decision)
        if not own.combine and len(self._team.members) == 1:
            return None
        policy = self.policy.model_copy(update={"costs": own.costs, "combine": own.combine})
        return rulebook.after(decision.belief, decision.answers, policy, decision.c0_override)

    def _expected_error(self, decision: Decision, outlook: Outlook) -> float:
        """Where stopping depends on the answer, the risk from before that answer would be biased."""
        alone = len(decision.consultations) == 1 and (self.policy.max_experts == 1 or len(self._team.members) == 1)
        return decision.cost_expected_error if alone else outlook.risk

    def _judged(self, decision: Decision) -> Decision:
        if decision.truth is None or decision.risk is None:
            return decision
        policy = self._policy_of(decision)
        final, model = (
            None if not label else self._mistake(policy, decision.model_version, decision.truth, label)
            for label in (decision.final_label, decision.model_label)
        )
        return replace(decision, cost_mistake=final, cost_model_mistake=model)

    def _mistake(self, policy: Policy, version: int, truth: str, label: str) -> float | None:
        """`distance` goes by the classes of the decision's version, or else of the newest that has these two."""
        if not policy.costs:
            return None
        model = self._dispatcher.model
        for each in (version, *sorted(model.lineage.last.promoted, reverse=True), model.bundle.version):
            if not beyond((truth, label), classes := model.classes_of(each)):
                return mistake_cost(policy, classes, truth, label)
        return mistake_cost(policy, model.classes.every, truth, label)

    @cached_property
    def _quotas(self) -> dict[str, Quota]:
        return keys.quotas_by_client(self._transaction)

    def _policy_of(self, decision: Decision) -> Policy:
        if (version := decision.policy_version) not in self._policies:
            self._policies[version] = policies.get(self._transaction, version).policy
        return self._policies[version]

    def _has_input(self, decision_id: str) -> bool:
        known = self._with_input
        return inputs.exists(self._transaction, decision_id) if known is None else decision_id in known

    def _drop_input(self, decision_id: str) -> None:
        if self._with_input is None:
            inputs.delete(self._transaction, decision_id)
        else:
            self._with_input.remove(decision_id)

    def _deadline(self, member: Member) -> int | None:
        if member.handover is Handover.CALLER:
            return None
        if member.handover is Handover.IN_REPLY and self._team.can_pass_on:
            return (
                self._now + self._dispatcher.hold_length * self.in_reply
            )  # With no worker asking, it is due for upkeep at once.
        return None if member.patience is None else self._now + member.patience


def _labelled(decision: Decision, outlook: Outlook | None) -> Decision:
    if outlook is None or same(outlook.label, decision.expert_label):
        return decision
    return replace(decision, label=outlook.label, answered_by="combined")
