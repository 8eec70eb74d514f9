"""Turns scores into decisions and records them, a batch to a transaction."""

import hashlib
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from model_store.inputs import Input
from model_store.rule.channels import DEFAULT_EXPERT
from service.accounting.decision import Decision, new_id
from service.errors import InvalidError, OvertakenError, UnavailableError, WouldWaitError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.experts.guard import ExpertGuard
from service.experts.protocol import UpstreamCall
from service.experts.transitions import Purpose, ranked_expert
from service.goal.steering import Steering
from service.ledger import Ledger, Transaction, cases, decisions, inputs, retried
from service.ledger.keys import Quota
from service.monitoring import metrics
from service.policy.controller import Plan, disagreement, for_goal
from service.policy.policy import PolicyVersion
from service.policy.preview import is_sampled
from service.policy.ranking import ExpertRanking, Ranker, Score
from service.policy.routing import Capacity, Route

MAX_COMMIT = 256
# Inputs may have to be hashed and stored.
_QUICK_BYTES = 2**20


class Question(NamedTuple):
    """One input to decide, with what its request said about it."""

    input: Input
    c0: float | None = None
    client: str = ""  # The name on the caller's key.
    idempotency_key: str | None = None
    dry_run: bool = False
    reference: str | None = None
    quota: Quota | None = None
    top: int | None = None
    call: UpstreamCall | None = None  # Of a request to a proxy.

    def fingerprint(self) -> str:
        """Returns a hash of the content, so that a retry counts as the same whichever way it is encoded."""
        # Ledgers hold the hashes of requests with no reference or context, which must therefore stay as they are.
        options = f"{self.c0}" if self.reference is None else f"{self.c0}\t{self.reference}"
        if self.input.context is not None:
            options += "\0" + orjson.dumps(orjson.loads(self.input.context), option=orjson.OPT_SORT_KEYS).decode()
        digest = hashlib.sha256(f"{options}\n".encode())
        digest.update(self.input.kind.fingerprint(self.input.raw))
        return digest.hexdigest()


class Outcome(NamedTuple):
    """A decision, with what only the reply to its own request shows."""

    decision: Decision
    replayed: bool = False
    dry_run: bool = False
    ranking: ExpertRanking | None = None  # Of a decision that was just recorded.
    input_dropped: bool = False  # It would have been kept to learn from, but its client has no room.
    top: list[tuple[str, float]] | None = None

    def document(self, model_name: str) -> dict[str, Any]:
        document = self.decision.document(model_name)
        if self.input_dropped:
            document["input_dropped"] = True
        if self.top:
            document["model"]["top"] = [{"label": label, "probability": chance} for label, chance in self.top]
        return document | {"dry_run": True} if self.dry_run else document


class Decider:
    """Decides batches. Each reads the policy and the budget afresh, so a change holds for every later one.

    A batch whose consultations no longer fit when it commits, or whose key another worker has just used, starts again.
    So no number of workers can overshoot a cap, or decide one request twice.
    """

    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, guards: Mapping[str, ExpertGuard]) -> None:
        self._ledger, self._dispatcher = ledger, dispatcher
        self._guards = guards  # Of the experts that a worker asks.
        self._steering = Steering()

    def decide_at_once(self, scored: list[tuple[Question, Score]]) -> list[Outcome | Exception] | None:
        """Tries once to decide on the event loop. Returns None if the batch needs a thread."""
        size = sum(len(question.input.raw) for question, _ in scored)
        if size <= _QUICK_BYTES and self._ledger.would_write_quickly():
            with suppress(WouldWaitError, OvertakenError):
                return self._decide(scored, at_once=True)
        return None

    @retried
    def decide(self, scored: list[tuple[Question, Score]]) -> list[Outcome | Exception]:
        return self._decide(scored, at_once=False)

    def _decide(self, scored: list[tuple[Question, Score]], *, at_once: bool) -> list[Outcome | Exception]:
        fingerprints = [question.idempotency_key and question.fingerprint() for question, _ in scored]
        keys = {(each.client, each.idempotency_key) for each, _ in scored if each.idempotency_key is not None}
        prefetch = decisions.batch_prefetch(keys)
        with metrics.LEDGER_SECONDS.time(), self._ledger.optimistic(prefetch, at_once=at_once) as transaction:
            current, earlier = decisions.batch_start(transaction)
            plan = self._steering.plan(transaction, current, len(scored))
            batch = _Batch(self._dispatcher, self._guards, transaction, current, plan, earlier)
            outcomes = [
                batch.add(*each, ranking, fingerprint)
                for each, ranking, fingerprint in zip(scored, batch.rankings(scored), fingerprints, strict=True)
            ]
            batch.record()
        return outcomes


class _Batch:
    """The decisions of one transaction, made one at a time and then recorded together."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        guards: Mapping[str, ExpertGuard],
        transaction: Transaction,
        current: PolicyVersion,
        plan: Plan | None,
        earlier: list[Decision],
    ) -> None:
        self._dispatcher, self._transaction, self._team = dispatcher, transaction, dispatcher.team
        self._policy, self._policy_version, self._plan = current.policy, current.version, plan
        self._dispatch = Dispatch(dispatcher, transaction, current, in_reply=True)
        self._router, self._observed, self._guards = self._dispatch.router, self._dispatch.observed, guards
        self._names, self._has_audits = self._team.names, bool(plan or current.policy.audit_rate)
        self._rankers: dict[int, Ranker] = {}
        self._made: list[Decision] = []
        self._kept: defaultdict[str, dict[str, Input]] = defaultdict(dict)  # By client.
        self._keyed = {(each.client, each.idempotency_key): each for each in earlier}

    def rankings(self, scored: list[tuple[Question, Score]]) -> Iterator[ExpertRanking]:
        for version, group in groupby(scored, lambda each: each[1].model_version):
            self._rankers[version] = ranker = self._dispatcher.usable_ranker(version, self._policy)
            questions, scores = zip(*group, strict=True)
            yield from ranker.rank(scores, self._policy, [each.c0 for each in questions])

    def add(
        self, question: Question, score: Score, ranking: ExpertRanking, fingerprint: str | None
    ) -> Outcome | Exception:
        if call := question.call:
            if call.ended.done():  # Recorded, it would pass for a saving.
                return UnavailableError("the request has been relayed meanwhile")
            if call.task.id != self._rankers[score.model_version].task_id:
                return UnavailableError("another task was adopted while the request waited")
        if question.dry_run:
            return Outcome(self._dry_run(question, score, ranking), dry_run=True)
        if question.idempotency_key is None:
            return self._new(question, score, ranking, None)
        key = (question.client, question.idempotency_key)
        earlier = self._keyed.get(key)
        if earlier is None:
            outcome = self._new(question, score, ranking, fingerprint)
            if isinstance(outcome, Outcome):
                self._keyed[key] = outcome.decision
            return outcome
        if earlier.request_hash != fingerprint:
            return InvalidError("this Idempotency-Key was already used, with another input, c0, reference or context")
        return Outcome(earlier, replayed=True)

    def record(self) -> None:
        made = list(self._made)
        if self._keyed:  # In one order on every replica, so that two batches with the same keys can't deadlock.
            made.sort(key=lambda decision: (decision.client, decision.idempotency_key or ""))
        decisions.insert(self._transaction, made)
        cases.open_for(self._transaction, [decision for decision in self._made if decision.has_open_case])
        for client, kept in self._kept.items():
            inputs.insert(self._transaction, kept, client)

    def _new(
        self, question: Question, score: Score, ranking: ExpertRanking, fingerprint: str | None
    ) -> Outcome | Exception:
        observed_before = len(self._observed)
        decision, route, deciding, capacity = self._routed(question, score, ranking, fingerprint)
        if _gets_no_answer(decision, route):
            decision = decision.given_up(route.reason, self._transaction.now)
        elif route.deferred:
            if self._is_busy(name := self._names[route.member]):
                self._router.forget(self._observed, keeping=observed_before)
                return UnavailableError(f"the service is busy: too many inputs are waiting for the expert {name}")
            decision = self._open_consultation(decision, capacity, route.member, "deferral", deciding, score)
        elif self._has_audits:
            decision = self._maybe_audit(decision, deciding, route, capacity, score)
        self._made.append(decision)
        dropped = self._dispatcher.needs_input(decision) and not self._keep(decision, question)
        return Outcome(decision, ranking=ranking, input_dropped=dropped)

    def _routed(
        self, question: Question, score: Score, ranking: ExpertRanking, fingerprint: str | None
    ) -> tuple[Decision, Route, ExpertRanking, Capacity]:
        """Returns the decision as the model would answer it, its route, and the ranking and capacity that gave that."""
        goal, deciding = self._policy.goal, ranking
        # A blank bundle has the whole gain. A request's own c0 decides that request, which the goal then only counts.
        must_ask = goal is not None and (score.unfamiliar or score.gain == 1)
        if goal and self._plan and question.c0 is None:
            deciding = for_goal(ranking, goal.measure, self._plan.threshold, must_ask=must_ask)
        capacity = self._capacity_for(question, deciding)
        route = self._router.first(deciding, self._policy, capacity, self._observed)
        decision = self._answered_by_model(question, score, deciding, route, fingerprint)
        if goal:
            decision.c0, decision.plain_gain = ranking.c0s[route.member], score.gain
            decision.disagreement = 1.0 if must_ask else disagreement(decision.confidence, decision.expert_accuracy)
            if score.unfamiliar and route.deferred and deciding is not ranking:
                decision.reason = "unfamiliar"
        return decision, route, deciding, capacity

    def _capacity_for(self, question: Question, ranking: ExpertRanking) -> Capacity:
        capacity = self._dispatch.capacity
        if question.quota and (usage := self._dispatch.usage(question.client, question.quota)):
            capacity = self._dispatch.capacity_for(usage, inputs.size(question.input))
        # Most inputs go to nobody, and needn't be priced. An audit under no cap is priced when its call is sent.
        needs_price = ranking.worth[ranking.order[0]] or (capacity.spend_caps and self._has_audits)
        return self._dispatch.priced_for(capacity, question.input) if needs_price else capacity

    def _is_busy(self, expert: str) -> bool:
        return expert in self._guards and not self._guards[expert].has_room()

    def _keep(self, decision: Decision, question: Question) -> bool:
        if question.quota and (usage := self._dispatch.usage(question.client, question.quota)):
            if not usage.has_room(size := inputs.size(question.input)):
                return False
            usage.store(size)
        self._kept[decision.client][decision.id] = question.input
        return True

    def _dry_run(self, question: Question, score: Score, ranking: ExpertRanking) -> Decision:
        observed_before = len(self._observed)
        decision, route, _, _ = self._routed(question, score, ranking, None)
        self._router.forget(self._observed, keeping=observed_before)
        if _gets_no_answer(decision, route):
            return decision.given_up(route.reason, self._transaction.now)
        if not route.deferred:
            return decision
        decision.decision, decision.status = "defer", "unanswered"
        decision.label = decision.answered_by = decision.answered_at = None
        decision.cost_consultation, decision.cost_expected_error = decision.c0, ranking.risks[route.member]
        return decision

    def _answered_by_model(
        self, question: Question, score: Score, ranking: ExpertRanking, route: Route, fingerprint: str | None
    ) -> Decision:
        now, member = self._transaction.now, self._team.members[route.member]
        decision = Decision(
            id=new_id(now),
            created_at=now,
            client=question.client,
            idempotency_key=question.idempotency_key,
            request_hash=fingerprint,
            reference=question.reference,
            decision="predict",
            status="answered",
            reason=route.reason,
            label=ranking.label,
            answered_by="model",
            answered_at=now,
            model_version=score.model_version,
            task=self._rankers[score.model_version].task_id,
            model_label=ranking.label,
            confidence=ranking.confidence,
            expert_accuracy=ranking.accuracies[route.member],
            gain=ranking.gains[route.member],
            truncated=score.truncated,
            c0=ranking.c0s[route.member],
            c0_override=question.c0,
            threshold=route.threshold,
            price=self._policy.price_of(member.name),
            policy_version=self._policy_version,
            expert_kind=member.kind,
            expert_name=member.shown_name,
            cost_consultation=0.0,
            cost_expected_error=ranking.risk,
        )
        if ranking.from_channels:
            decision.risk, decision.plain_gain = ranking.risk, score.gain
        if self._names != [DEFAULT_EXPERT]:
            decision.gains = orjson.dumps(dict(zip(self._names, ranking.gains, strict=True))).decode()
        if score.belief and is_sampled(decision.id, score.belief):
            decision.belief = score.belief
        return decision

    def _maybe_audit(
        self, decision: Decision, ranking: ExpertRanking, route: Route, capacity: Capacity, score: Score
    ) -> Decision:
        may_defer = decision.c0_override is None
        audits = self._router.audits(ranking, route, self._policy, capacity, self._plan, may_defer=may_defer)
        audits = [each for each in audits if not self._is_busy(self._names[each.member])]
        chances = [each.chance for each in audits]
        decision.audit_probability = math.fsum(chances)
        if random.random() >= decision.audit_probability:
            return decision
        ((member, _, defers),) = random.choices(audits, chances)
        if defers:
            decision.reason = "audit"
        return self._open_consultation(decision, capacity, member, "deferral" if defers else "audit", ranking, score)

    def _open_consultation(
        self,
        decision: Decision,
        capacity: Capacity,
        member: int,
        purpose: Purpose,
        ranking: ExpertRanking,
        score: Score,
    ) -> Decision:
        if purpose == "deferral" and (len(self._names) > 1 or self._policy.combine):
            decision.belief = score.belief
        if guard := self._guards.get(self._names[member]):  # Now, so that the next input sees it in the line.
            guard.line.accept(decision.id)
            self._transaction.undo.callback(guard.line.leave, decision.id)
        expert = ranked_expert(self._team, self._rankers[decision.model_version], ranking, member, purpose)
        return self._dispatch.open_consultation(decision, capacity, expert)


def _gets_no_answer(decision: Decision, route: Route) -> bool:
    """Returns whether nobody has room for the input, or it is left to a blank bundle, which never answers."""
    return route.reason == "queue_full" or (not route.deferred and (decision.is_guess or not decision.model_label))
