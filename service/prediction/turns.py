"""Routes a batch under the limits.

What one input takes of a cap changes what the next may have, so those that may reach an expert take their turns one
by one. The rest, which are most, are left to the model by the column.
"""

import math
import random
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.remote.answers import Quote
from model_store.rule.channels import Floats
from service.errors import UnavailableError
from service.experts.dispatch import Dispatch
from service.experts.guard import ExpertGuard
from service.experts.transitions import Purpose
from service.ledger import inputs
from service.policy.controller import Plan
from service.policy.ranking import ExpertRanking, Rankings
from service.policy.routing import Capacity, Route
from service.prediction.question import Question, Terms


class Ending(NamedTuple):
    """How an input's routing ended. With its request's terms, this is all that its decision's state follows from."""

    member: int  # The one that it is for, or else the one that came nearest.
    reason: str = "gain_below_threshold"
    # If it is audited, the chance of that. Otherwise 1 if it had any.
    audit_chance: float = 0
    is_guess: bool = False
    gets_no_answer: bool = False  # Nobody has room for it, or it is left to a blank bundle, which never answers.
    asked: int | None = None
    purpose: Purpose = "deferral"
    quote: Quote | None = None  # None where nobody is really asked, as in a dry run.


class Traits(NamedTuple):
    """What routing needs to know of each input, beside its ranking."""

    is_guess: NDArray[np.bool_]
    is_unfamiliar: NDArray[np.bool_]  # And deferred for that, if at all.
    has_labels: bool


class Turns:
    """One batch's routes. The arrays start as if no input reached an expert, and `take` corrects them."""

    def __init__(
        self,
        dispatch: Dispatch,
        guards: Mapping[str, ExpertGuard],
        plan: Plan | None,
        questions: Sequence[Question],
        terms: Sequence[Terms],
        ids: Sequence[str],
        rankings: Rankings,
        traits: Traits,
    ) -> None:
        self._dispatch, self._guards, self._plan, self._policy = dispatch, guards, plan, dispatch.policy
        self._questions, self._ids, self._rankings, self._traits = questions, ids, rankings, traits
        self._router, self._names = dispatch.router, dispatch.team.names
        self._has_audits = bool(plan or self._policy.audit_rate)
        self.members = rankings.order[:, 0].copy()
        best = np.arange(len(ids)), self.members
        self.thresholds = rankings.c0s[best]
        self.deferred = np.zeros(len(ids), bool)
        self.audit_chances: Floats = np.zeros(len(ids))
        wanted = rankings.worth[best] | traits.is_guess | (not traits.has_labels)
        if self._has_audits:
            may_defer = np.array([each.c0 is None for each in terms])
            self.audit_chances = self._router.usual_audit_chances(rankings, self._policy, plan, may_defer)
            self._draws = [random.random() for _ in ids]
            wanted |= self._draws < self.audit_chances
        self._wanted: list[int] = np.flatnonzero(wanted).tolist()
        self.is_limited = self._router.is_limited(self._policy, dispatch.capacity)
        has_quota = any(each.quota.is_metered for each in terms if each.quota)
        self._all_take_turns = (
            self.is_limited
            or (self._has_audits and (has_quota or self._policy.has_caps))
            or (has_quota and dispatch.dispatcher.keeps_every_input)
        )

    def take(self) -> Iterator[tuple[int, Ending | Exception]]:
        """Routes in turn each input that needs it, and yields its row with how that ended."""
        done = 0
        for row, ranking in zip(self._wanted, self._rankings.rows(self._wanted), strict=True):
            if self._is_hindered():
                break
            yield row, self._turn(row, ranking)
            done = row + 1
        else:
            if not self._is_hindered():
                return
        rest = range(done, len(self._ids))
        for row, ranking in zip(rest, self._rankings.rows(rest), strict=True):
            yield row, self._turn(row, ranking)

    def _is_hindered(self) -> bool:
        """Returns whether a limit now bears even on the model's answers: on their threshold, or chance of an audit."""
        if self._all_take_turns or not self._has_audits:
            return self._all_take_turns
        capacity, policy = self._dispatch.capacity, self._policy
        return any(capacity.obstacle(name, policy) or self._is_busy(name) for name in self._names)

    def _turn(self, row: int, ranking: ExpertRanking) -> Ending | Exception:
        terms, observed = self._questions[row].terms, self._dispatch.observed
        observed_before, capacity = len(observed), self._capacity_for(self._questions[row], ranking)
        route = self._router.first(ranking, self._policy, capacity, observed)
        self.members[row], self.deferred[row], self.thresholds[row], reason = route
        is_guess, self.audit_chances[row] = bool(self._traits.is_guess[row]), 0
        if terms.dry_run:
            self._router.forget(observed, keeping=observed_before)
        if reason == "queue_full" or (not route.deferred and (is_guess or not self._traits.has_labels)):
            return Ending(route.member, reason, 0, is_guess, gets_no_answer=True)
        if not route.deferred:
            audited = self._has_audits and not terms.dry_run
            return self._maybe_audit(row, ranking, route, capacity) if audited else Ending(route.member, reason)
        if not terms.dry_run and self._is_busy(name := self._names[route.member]):
            self._router.forget(observed, keeping=observed_before)
            return UnavailableError(f"the service is busy: too many inputs are waiting for the expert {name}")
        reason = "unfamiliar" if self._traits.is_unfamiliar[row] else reason
        quote = None if terms.dry_run else self._reserve(row, capacity, route.member)
        return Ending(route.member, reason, 0, is_guess, False, route.member, "deferral", quote)

    def _capacity_for(self, question: Question, ranking: ExpertRanking) -> Capacity:
        capacity, terms = self._dispatch.capacity, question.terms
        if terms.quota and (usage := self._dispatch.usage(terms.client, terms.quota)):
            capacity = self._dispatch.capacity_for(usage, inputs.size(question.input))
        # An input that goes to nobody needn't be priced. An audit under no cap is priced when its call is sent.
        needs_price = ranking.worth[ranking.order[0]] or (capacity.spend_caps and self._has_audits)
        return self._dispatch.priced_for(capacity, question.input) if needs_price else capacity

    def _is_busy(self, expert: str) -> bool:
        return expert in self._guards and not self._guards[expert].has_room()

    def _maybe_audit(self, row: int, ranking: ExpertRanking, route: Route, capacity: Capacity) -> Ending:
        may_defer = self._questions[row].terms.c0 is None
        audits = self._router.audits(ranking, route, self._policy, capacity, self._plan, may_defer=may_defer)
        audits = [each for each in audits if not self._is_busy(self._names[each.member])]
        chances = [each.chance for each in audits]
        self.audit_chances[row] = chance = math.fsum(chances)
        if self._draws[row] >= chance:
            return Ending(route.member, route.reason, chance > 0)
        member, _, defers = audits[bisect_right(list(accumulate(chances[:-1])), self._draws[row])]
        reason, quote = "audit" if defers else route.reason, self._reserve(row, capacity, member)
        return Ending(route.member, reason, chance, False, False, member, "deferral" if defers else "audit", quote)

    def _reserve(self, row: int, capacity: Capacity, member: int) -> Quote:
        name = self._names[member]
        if guard := self._guards.get(name):  # Now, so that the next input sees it in the line.
            guard.line.accept(self._ids[row])
            self._dispatch.transaction.undo.callback(guard.line.leave, self._ids[row])
        return self._dispatch.reserve(self._questions[row].terms.client, capacity, name)
