"""Moves decisions on within a transaction: reads what `transitions` needs, and stores what it returns.

An answer and the consultation that follows it commit together. So a kill between the steps of a chain leaves one open
consultation, which upkeep picks up.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import orjson

from model_store.inputs import Input
from model_store.remote.answers import Answer, Quote
from service.accounting.decision import Decision
from service.experts import transitions
from service.experts.dispatcher import Dispatcher
from service.experts.transitions import NextExpert
from service.ledger import Transaction, caps, cases, decisions, events, inputs, keys, policies
from service.ledger.caps import QuotaUsage
from service.ledger.keys import Quota
from service.policy.controller import for_goal
from service.policy.limits import Observation
from service.policy.policy import Policy, PolicyVersion
from service.policy.ranking import ExpertRanking, Rankings
from service.policy.routing import Capacity, Router
from service.scheduling.clock import to_text


class Dispatch:
    """One transaction's changes to decisions. `in_reply` means that the caller is still waiting, on this worker."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        transaction: Transaction,
        current: PolicyVersion | None = None,
        *,
        in_reply: bool = False,
    ) -> None:
        self.dispatcher, self.team, self.transaction = dispatcher, dispatcher.team, transaction
        self.in_reply, self._now, self._given = in_reply, transaction.now, current
        self._policies: dict[int, Policy] = {}
        self._with_input: set[str] | None = None
        self._usages: dict[str, QuotaUsage] = {}
        self.observed: list[Observation] = []

    @cached_property
    def router(self) -> Router:
        """The worker's router, whose limiters forget what is in `observed` unless the transaction commits."""
        router = self.dispatcher.router(self.transaction)
        self.transaction.undo.callback(router.forget, self.observed)
        return router

    @cached_property
    def _current(self) -> PolicyVersion:
        return self._given or policies.current(self.transaction)

    @property
    def policy(self) -> Policy:
        return self._current.policy

    @property
    def policy_version(self) -> int:
        return self._current.version

    @contextmanager
    def together(self, ids: Collection[str]) -> Iterator[None]:
        """Lets the block move several decisions on, each once, in as many round trips as one would take."""
        stored = inputs.stored_among(self.transaction, ids) if self.team.can_pass_on else set()
        self._with_input, self.transaction.buffers_inserts = set(stored), True
        yield
        inputs.delete(self.transaction, *stored - self._with_input)

    @cached_property
    def capacity(self) -> Capacity:
        return caps.capacity(self.transaction, self.policy, self.team)

    def usage(self, client: str, quota: Quota | None) -> QuotaUsage | None:
        """Returns the usage that a client's consultations count against, or None, at no cost, if it has no limit."""
        if client not in self._usages and quota and quota.is_metered:
            self._usages[client] = QuotaUsage(self.transaction, client, quota)
        return self._usages.get(client)

    def capacity_for(self, usage: QuotaUsage | None, unstored_bytes: int | None = None) -> Capacity:
        if usage and not usage.can_consult:
            return replace(self.capacity, barred=dict.fromkeys(self.team.everyone, "key_budget_spent"))
        if usage and unstored_bytes is not None and not usage.has_room(unstored_bytes):
            needy = [each.name for each in self.team.members if self.dispatcher.cannot_do_without_input(each)]
            return replace(self.capacity, barred=dict.fromkeys(needy, "key_storage_full"))
        return self.capacity

    def priced_for(self, capacity: Capacity, asked: Input) -> Capacity:
        """Returns the capacity with quotes for a call about this very input."""
        by_use = [each for each in self.team.members if each.is_paid_by_use]
        quotes = {each.name: each.quote(asked).plus(self.policy.price_of(each.name)) for each in by_use}
        return replace(capacity, quotes=capacity.quotes | quotes) if quotes else capacity

    def reserve(self, client: str, capacity: Capacity, expert: str) -> Quote:
        """Takes a consultation's place under the caps, and returns what it should cost."""
        caps.reserve(self.transaction, capacity, expert)
        if usage := self._usages.get(client):
            usage.consult()
        self.transaction.conditions.policy_version = self._current.version
        return capacity.quotes[expert]

    def asking(self, decision: Decision, expert: NextExpert, quote: Quote) -> Decision:
        """Returns the decision with a new consultation, whose place has been reserved. Nothing is written yet."""
        held_for = self.dispatcher.hold_length if self.in_reply else 0
        deadline = transitions.deadline(self.team, expert.member, self._now, held_for)
        return transitions.asking(decision, expert, self.policy, quote, self._now, deadline)

    def answer(self, before: Decision, answer: Answer, reviewer: str | None = None) -> Decision:
        after = before.answered(answer.label, self._now, reviewer, **before.consultations[-1].billed(answer.usage))
        return self._advance(before, after)

    def give_up(self, before: Decision, reason: str, **fields: Any) -> Decision:
        """Ends the open consultation with no answer, and asks the next best expert instead, if there is one.

        `fields` are the consultation's that have become known: its cost, and why it failed.
        """
        return self._advance(before, before.given_up(reason, self._now, **fields))

    def end_case(self, before: Decision, reason: Literal["expired", "cancelled"], by: str | None = None) -> Decision:
        """Ends an open case with no answer, and notes that in its history. Nobody else is asked."""
        cases.add_action(self.transaction, before.id, before.consultations[-1].step, reason, by)
        return self.give_up(before, reason)

    def correct(self, before: Decision, step: int, label: str) -> Decision:
        """Replaces an answer. Nobody is asked again, and the expected cost stays as it was settled."""
        # This transaction may have begun before the one that it waited for, and receivers keep the newest timestamp.
        self._now = max(self._now, (before.answered_at or 0) + 1)
        after = before.corrected(step, label, self._now)
        ranking = None if after.audit or after.status != "answered" else self._ranking(after)
        return self.save(before, transitions.with_combined_label(after, ranking), event="corrected")

    def take_over(self, before: Decision) -> Decision | None:
        """Takes over a consultation that no worker holds. Returns None if it can't be asked again."""
        after = transitions.taken_over(before, self.team, self._now + self.dispatcher.hold_length)
        return self.save(before, after) if after and self._has_input(before.id) else None

    def save(self, before: Decision, after: Decision, event: str | None = None) -> Decision:
        """Stores the change, with the cost of any mistake. Its webhook's event commits with it."""
        if after.truth is not None and after.risk is not None:
            cost_of = partial(self.dispatcher.mistake_cost, after, self._policy_of(after).costs)
            final, model = cost_of(after.final_label), cost_of(after.model_label)
            after = replace(after, cost_mistake=final, cost_model_mistake=model)
        decisions.update(self.transaction, before, after)
        if event and self.dispatcher.sends_webhooks and not (self.in_reply or after.audit or after.awaits_expert):
            data = after.document(self.dispatcher.model.name)
            payload = {"type": f"decision.{event}", "timestamp": to_text(self._now), "data": data}
            events.add(self.transaction, orjson.dumps(payload).decode())
        return after

    def _advance(self, before: Decision, ended: Decision) -> Decision:
        """Closes this consultation, then asks the next expert or finishes the decision as `ended`."""
        last = ended.consultations[-1]
        if self.team.can_pass_on:  # What it didn't use of the caps is free for the next.
            was = before.consultations[-1]
            money = Quote(last.spent - was.money, last.worst_case - was.worst_case)
            self.capacity.adjust(last.expert, last.opened_at, last.charged - 1, money)
            if ended.client and (usage := self.usage(ended.client, self._quotas.get(ended.client))):
                usage.settle(last)
        if last.is_case:
            cases.close(self.transaction, before.id)
        ranking = None if ended.audit else self._ranking(ended)
        after = transitions.settled(ended, ranking, self.team, self.policy) if ranking and ended.answers else ended
        if self.team.can_pass_on and last.status not in ("expired", "cancelled") and self._has_input(before.id):
            after = self._ask_next(after, ranking)
            if not self.dispatcher.needs_input(after):
                self._drop_input(before.id)
        return self.save(before, after, event="fallback" if after.fell_back else "answered")

    def _ask_next(self, ended: Decision, ranking: ExpertRanking | None) -> Decision:
        """Consults the next best expert, or else the people who stand in after a failure, or else nobody."""
        ranker, expert = self.dispatcher.ranker(ended.model_version), None
        capacity = self.capacity_for(self._usages.get(ended.client))
        if ranking and ranker and len(ended.answers) < self.policy.max_experts:
            passed_over = transitions.passed_over(ended, self.team, in_reply=self.in_reply)
            # Until somebody has answered, the goal that deferred it still needs an answer.
            if (
                (goal := self.policy.goal)
                and ended.disagreement is not None
                and ended.c0_override is None
                and not ended.answers
            ):
                (ranking,) = for_goal(
                    Rankings.of(ranking), goal.measure, ended.threshold, ended.disagreement == 1
                ).rows()
            if (index := self.router.next(ranking, self.policy, capacity, passed_over, self.observed)) is not None:
                expert = transitions.ranked_expert(self.team, ranker, ranking, index, "deferral")
        if expert is None:
            ended, expert = transitions.to_stand_in(ended, self.team, self.policy, capacity, ranker, ranking)
        if expert is None:
            return ended
        after = self.asking(ended, expert, self.reserve(ended.client, capacity, expert.member.name))
        if after.has_open_case:
            cases.open_for(self.transaction, [after], expert.gain)
        return after

    def _ranking(self, decision: Decision) -> ExpertRanking | None:
        """Ranks the experts after the answers so far, under the decision's own costs and today's c0."""
        if decision.risk is None or decision.belief is None:
            return None
        if (ranker := self.dispatcher.ranker(decision.model_version)) is None:
            return None
        own = self._policy_of(decision)
        if not own.combine and len(self.team.members) == 1:
            return None
        policy = self.policy.model_copy(update={"costs": own.costs, "combine": own.combine})
        return ranker.after(decision.belief, decision.answers, policy, decision.c0_override)

    @cached_property
    def _quotas(self) -> dict[str, Quota]:
        return keys.quotas_by_client(self.transaction)

    def _policy_of(self, decision: Decision) -> Policy:
        if (version := decision.policy_version) not in self._policies:
            self._policies[version] = policies.get(self.transaction, version).policy
        return self._policies[version]

    def _has_input(self, decision_id: str) -> bool:
        known = self._with_input
        return decision_id in (inputs.stored_among(self.transaction, [decision_id]) if known is None else known)

    def _drop_input(self, decision_id: str) -> None:
        if self._with_input is None:
            inputs.delete(self.transaction, decision_id)
        else:
            self._with_input.remove(decision_id)
