"""Turns scores into decisions and records them, a batch to a transaction."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from service.accounting.decision import Decision
from service.errors import InvalidError, OvertakenError, UnavailableError, WouldWaitError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.experts.guard import ExpertGuard
from service.goal.steering import Steering
from service.ledger import Ledger, decisions, retried
from service.models.scoring import Scored
from service.monitoring import metrics
from service.prediction.columns import NewDecisions
from service.prediction.outcome import Outcome
from service.prediction.question import Question

MAX_COMMIT = 1024
# Inputs may have to be hashed and stored.
_QUICK_BYTES = 2**20

Results = list[Outcome | Exception]
_Key = tuple[str, str]  # A client and an idempotency key.


class ScoredGroup(NamedTuple):
    """Questions that one version of the model has scored, with no failure."""

    questions: list[Question]
    model_version: int
    scored: Scored


def next_commit(waiting: Sequence[ScoredGroup]) -> range:
    """Returns the groups to decide together: the oldest, and as many after it as fit and are of the same version."""
    rows = 0
    for count, group in enumerate(waiting):
        rows += len(group.questions)
        if count and (rows > MAX_COMMIT or group.model_version != waiting[0].model_version):
            return range(count)
    return range(len(waiting))


class Decider:
    """Decides batches. Each reads the policy and the budget afresh, so a change holds for every later one.

    A batch whose consultations no longer fit when it commits, or whose key another worker has just used, starts again.
    So no number of workers can overshoot a cap, or decide one request twice.
    """

    def __init__(self, ledger: Ledger, dispatcher: Dispatcher, guards: Mapping[str, ExpertGuard]) -> None:
        self._ledger, self._dispatcher = ledger, dispatcher
        self._guards = guards  # Of the experts that a worker asks.
        self._steering = Steering()

    def decide_at_once(self, groups: list[ScoredGroup]) -> list[Results] | None:
        """Tries once to decide on the event loop. Returns None if the batch needs a thread."""
        size = sum([len(question.input.raw) for group in groups for question in group.questions])
        if size <= _QUICK_BYTES and self._ledger.would_write_quickly():
            with suppress(WouldWaitError, OvertakenError):
                return self._decide(groups, at_once=True)
        return None

    @retried
    def decide(self, groups: list[ScoredGroup]) -> list[Results]:
        return self._decide(groups, at_once=False)

    def _decide(self, groups: list[ScoredGroup], *, at_once: bool) -> list[Results]:
        questions = list(chain.from_iterable(group.questions for group in groups))
        version, scored = groups[0].model_version, Scored.joined([group.scored for group in groups])
        retries = _Retries(questions)
        prefetch = decisions.batch_prefetch(retries.keys)
        with metrics.LEDGER_SECONDS.time(), self._ledger.optimistic(prefetch, at_once=at_once) as transaction:
            current, earlier = decisions.batch_start(transaction)
            plan = self._steering.plan(transaction, current, len(questions))
            ranker = self._dispatcher.usable_ranker(version, current.policy)
            known = _lapsed(questions, ranker.task_id)
            retries.find(earlier, known)
            hashes = retries.hashes
            if known:
                rows = [row for row in range(len(questions)) if row not in known]
                questions, scored = [questions[row] for row in rows], scored.of_rows(rows)
                hashes = hashes and [hashes[row] for row in rows]
            new, results = None, Results()
            if questions:
                dispatch = Dispatch(self._dispatcher, transaction, current, in_reply=True)
                new = NewDecisions(dispatch, self._guards, ranker, plan, questions, scored)
                results = new.record(hashes)
        if new:
            new.committed()
        for row, result in sorted(known.items()):  # In order, so that each goes to its own place.
            results.insert(row, _again(results[result]) if isinstance(result, int) else result)
        remaining = iter(results)
        return [list(islice(remaining, len(group.questions))) for group in groups]


def _lapsed(questions: list[Question], task_id: str | None) -> dict[int, Outcome | Exception | int]:
    """Returns an error, by its row, for each request to a proxy that is no longer to be decided."""
    found: dict[int, Outcome | Exception | int] = {}
    for row, call in [(row, each.terms.call) for row, each in enumerate(questions) if each.terms.call]:
        if call.ended.done():  # Recorded, it would pass for a saving.
            found[row] = UnavailableError("the request has been relayed meanwhile")
        elif call.task.id != task_id:
            found[row] = UnavailableError("another task was adopted while the request waited")
    return found


def _again(first: Outcome | Exception) -> Outcome | Exception:
    return first if isinstance(first, Exception) else replace(first, replayed=True, input_dropped=False)


class _Retries:
    """A batch's idempotency keys, with the hash of what each was sent with."""

    def __init__(self, questions: list[Question]) -> None:
        self._keys: dict[int, _Key] = {
            row: (each.terms.client, each.idempotency_key)
            for row, each in enumerate(questions)
            if each.idempotency_key is not None and not each.terms.dry_run
        }
        self.keys = set(self._keys.values())
        self.hashes: list[str | None] = []  # For each row, or empty if none has a key.
        if self.keys:
            self.hashes = [each.fingerprint() if row in self._keys else None for row, each in enumerate(questions)]

    def find(self, earlier: list[Decision], known: dict[int, Outcome | Exception | int]) -> None:
        """Adds to `known` each row whose key is taken, with its result or else the row that will have it."""
        recorded = {(each.client, each.idempotency_key): each for each in earlier}
        first_rows: dict[_Key, int] = {}
        for row, key in self._keys.items():
            if decision := recorded.get(key):
                first_hash, known[row] = decision.request_hash, Outcome.of(decision, replayed=True)
            elif (first := first_rows.setdefault(key, row)) != row:
                first_hash, known[row] = self.hashes[first], first
            else:
                continue
            if first_hash != self.hashes[row]:
                known[row] = InvalidError(
                    "this Idempotency-Key was already used, with another input, c0, reference or context"
                )
