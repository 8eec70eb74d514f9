"""What a reviewer does. Each step can be sent again, since a reply may be lost on its way back.

A lease only keeps two reviewers from doing the same work. While a case is open, the first answer to arrive counts,
under any lease that the case has had.
"""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from model_store.remote.answers import Answer
from model_store.spelling import same
from service.accounting.consultation import Consultation
from service.accounting.decision import Decision
from service.errors import ConflictError, ForbiddenError, InvalidError, NotFoundError
from service.experts.dispatch import Dispatch
from service.experts.dispatcher import Dispatcher
from service.ledger import Ledger, Transaction, cases, decisions, inputs, retried, totals
from service.ledger.cases import Case, Lease
from service.monitoring import metrics
from service.scheduling.clock import SECOND


class PresentedLease(NamedTuple):
    """The lease that a reviewer's request names. `reviewer` is known only from a key."""

    case_id: str
    lease: str
    reviewer: str | None = None


class Claim(NamedTuple):
    case: Case
    input: inputs.Outline
    model_label: str | None
    model_version: int


class EndedCase(NamedTuple):
    id: str
    consultation: Consultation
    at: int  # Of the reviewer's last step, which may be a correction.


class QueueCounts(NamedTuple):
    open: int
    taken: int
    skipped: int
    for_others: int
    held: list[str]


class Reviews:
    """The review queue, as reviewers use it."""

    def __init__(
        self,
        ledger: Ledger,
        dispatcher: Dispatcher,
        *,
        lease_seconds: float,
        order: cases.Order,
        show_model_label: bool,
    ) -> None:
        self.lease_seconds, self.queues = lease_seconds, dispatcher.team.queues
        self._ledger, self._dispatcher = ledger, dispatcher
        self._order, self._show_model_label = order, show_model_label
        self._lease_length = round(lease_seconds * SECOND)

    def state(self, expert: str | None, reviewer: str | None) -> QueueCounts:
        """Counts the open cases. Those that this reviewer can never take count only in `for_others`."""
        with self._ledger.read() as transaction:
            waiting, taken = self._open_by_expert(transaction, expert), cases.taken_by_expert(transaction, reviewer)
            held = cases.held_by(transaction, reviewer, waiting) if reviewer else []
            skipped = cases.skipped_by_expert(transaction, reviewer) if reviewer else Counter()
            for_others = cases.for_others_by_expert(transaction, reviewer) if reviewer else Counter()
        return QueueCounts(
            open=sum(count - for_others[name] for name, count in waiting.items()),
            taken=sum(taken[name] for name in waiting),
            skipped=sum(skipped[name] for name in waiting),
            for_others=sum(for_others[name] for name in waiting),
            held=held,
        )

    def claim(
        self,
        reviewer: str,
        *,
        expert: str | None = None,
        only: str | None = None,
        skipped: bool = False,
        preload: bool = False,
    ) -> Claim | None:
        """Leases the next free case from the queue of the team `expert`, or else from any.

        A `preload` is for a case that nobody will look at yet, so it leaves others a lease's time to undo a skip.
        """
        with self._ledger.write() as transaction:
            experts = self._open_by_expert(transaction, expert)
            since = transaction.now - self._lease_length if preload else None
            case = cases.next_free(
                transaction, experts, self._order, reviewer, only=only, skipped=skipped, unless_skipped_since=since
            )
            if case is None:
                return None
            lease = Lease(case.number, secrets.token_hex(16), reviewer)
            expires_at = transaction.now + self._lease_length
            cases.add_lease(transaction, lease)
            cases.set_holder(transaction, lease, expires_at)
            case = case._replace(
                lease=lease.lease, reviewer=reviewer, leased_at=transaction.now, lease_expires_at=expires_at
            )
            # Others lock a decision before its case, so to lock it now could deadlock.
            decision = decisions.get(transaction, case.id, lock=False)
            # The ledger holds "" for a model that has no label to give.
            label = (decision.model_label or None) if self._show_model_label else None
            outline = inputs.outline(transaction, case.id)
            assert outline is not None, "an open case keeps its input"
            return Claim(case, outline, label, decision.model_version)

    def renew(self, presented: PresentedLease) -> int:
        """Starts the lease's time again, and returns when it will now run out."""
        with self._lock_case(presented) as (transaction, case, lease):
            _require_holder(transaction, case, lease)
            _require_new_reviewer(case, lease)
            if not case.lease_expires_at:
                raise ConflictError(
                    "this lease doesn't hold the case: it was handed back", case=case.id, reason="handed_back"
                )
            cases.set_holder(transaction, lease, expires_at := transaction.now + self._lease_length)
        return expires_at

    def release(self, presented: PresentedLease) -> None:
        with self._lock_case(presented) as (transaction, case, lease):
            _require_holder(transaction, case, lease)
            cases.set_holder(transaction, lease, 0)

    def skip(self, presented: PresentedLease, note: str | None = None) -> None:
        with self._lock_case(presented) as (transaction, case, lease):
            _require_holder(transaction, case, lease)
            if case.lease_expires_at:
                cases.set_holder(transaction, lease, 0)
                cases.add_action(transaction, case.id, case.step, "skipped", lease.reviewer, note=note)

    @retried
    def answer(self, presented: PresentedLease, given: str | int, note: str | None = None) -> EndedCase:
        label = self._resolve_label(presented, given)
        with self._lock_case(presented) as (transaction, case, lease):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is not None:
                if not same(_own_answer(decision, case, lease), label):
                    raise ConflictError(
                        "you have already given the case another answer; change it through /correct",
                        case=case.id,
                        reason="answered",
                    )
                return _ended_case(transaction, decision, case)
            _require_new_reviewer(case, lease)
            cases.set_holder(transaction, lease, 0)
            cases.add_action(transaction, case.id, case.step, "answered", lease.reviewer, label, note=note)
            decision = Dispatch(self._dispatcher, transaction).answer(decision, Answer(label), lease.reviewer)
        metrics.REVIEW_SECONDS.observe((transaction.now - case.opened_at) / SECOND)
        return EndedCase(case.id, decision.consultations[case.step], transaction.now)

    def correct(self, presented: PresentedLease, given: str | int, note: str | None = None) -> EndedCase:
        label = self._resolve_label(presented, given)
        with self._lock_case(presented) as (transaction, case, lease):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is None:
                raise ConflictError("the case has no answer to correct yet", case=case.id, reason="not_answered")
            if not same(_own_answer(decision, case, lease), label):
                cases.add_action(transaction, case.id, case.step, "corrected", case.reviewer, label, note=note)
                decision = Dispatch(self._dispatcher, transaction).correct(decision, case.step, label)
            elif note:
                cases.annotate_last_action(transaction, case.id, case.step, note)
            return _ended_case(transaction, decision, case)

    @retried
    def mark_unanswerable(self, presented: PresentedLease, note: str | None = None) -> EndedCase:
        with self._lock_case(presented) as (transaction, case, lease):
            decision = decisions.get(transaction, case.id)
            if case.closed_at is None:
                _require_new_reviewer(case, lease)
                cases.set_holder(transaction, lease, 0)
                cases.add_action(transaction, case.id, case.step, "unanswerable", lease.reviewer, note=note)
                decision = Dispatch(self._dispatcher, transaction).give_up(decision, "unanswerable")
            elif decision.consultations[case.step].status != "unanswerable" or not same(case.reviewer, lease.reviewer):
                raise _too_late(decision, case, lease)
            return _ended_case(transaction, decision, case)

    def _resolve_label(self, presented: PresentedLease, given: str | int) -> str:
        try:
            return self._dispatcher.resolve_label(self._ledger, presented.case_id, given)
        except InvalidError as error:
            raise InvalidError(str(error), case=presented.case_id, reason="unknown_class") from None

    def _open_by_expert(self, transaction: Transaction, expert: str | None) -> dict[str, int]:
        """Counts the open cases that a team may take, by expert. Those of a team that is gone are anyone's."""
        if expert is not None and not any(same(expert, name) for name in self.queues):
            teams = ", ".join(self.queues) or "none"
            raise InvalidError(f"no team is named {expert!r}; those with a queue are: {teams}", reason="unknown_team")
        return {
            name: each.open_cases
            for name, each in totals.by_expert(transaction).items()
            if each.open_cases and (expert is None or same(name, expert) or name not in self.queues)
        }

    @contextmanager
    def _lock_case(self, presented: PresentedLease) -> Iterator[tuple[Transaction, Case, Lease]]:
        """Locks the case that a lease was given for, whether or not that lease still holds it."""
        with self._ledger.write() as transaction:
            decisions.lock(transaction, [presented.case_id])
            try:
                steps = {each.number: each for each in cases.of_decision(transaction, presented.case_id)}
            except NotFoundError as error:
                raise NotFoundError(str(error), case=presented.case_id, reason="unknown_case") from None
            given_out = cases.leases_of(transaction, steps.values())
            if (lease := next((each for each in given_out if each.lease == presented.lease), None)) is None:
                raise ConflictError("the case has no record of this lease", case=presented.case_id, reason="replaced")
            if presented.reviewer not in (None, lease.reviewer):
                raise ForbiddenError("this lease is another reviewer's", case=presented.case_id, reason="not_yours")
            yield transaction, steps[lease.case_number], lease


def _ended_case(transaction: Transaction, decision: Decision, case: Case) -> EndedCase:
    return EndedCase(case.id, decision.consultations[case.step], cases.history(transaction, case.id, case.step)[-1].at)


def _require_holder(transaction: Transaction, case: Case, lease: Lease) -> None:
    """Raises unless this lease holds the case. One that ran out still does, until the case is claimed again."""
    if case.closed_at is not None:
        raise _too_late(decisions.get(transaction, case.id), case, lease)
    if case.lease != lease.lease:
        raise ConflictError(
            "this lease doesn't hold the case: another has replaced it", case=case.id, reason="replaced"
        )


def _require_new_reviewer(case: Case, lease: Lease) -> None:
    """Raises if this reviewer answered an earlier step. Only a lease from before an upgrade can be such."""
    if case.follows_answer_by(lease.reviewer):
        raise ConflictError(
            "you answered this input at an earlier step, so this step needs another reviewer",
            case=case.id,
            reason="needs_another",
        )


def _own_answer(decision: Decision, case: Case, lease: Lease) -> str:
    """Returns the label that this lease's reviewer gave to a case that has ended."""
    label = decision.consultations[case.step].label
    if label is None or not same(case.reviewer, lease.reviewer):
        raise _too_late(decision, case, lease)
    return label


def _too_late(decision: Decision, case: Case, lease: Lease) -> ConflictError:
    """Returns why a case that has ended takes no more from this lease."""
    if decision.consultations[case.step].label is None:
        return ConflictError(
            "the case has already ended with no answer: it expired, or was cancelled or marked unanswerable",
            case=case.id,
            reason="ended",
        )
    if same(case.reviewer, lease.reviewer):
        return ConflictError("the case has already ended with your answer", case=case.id, reason="ended")
    return ConflictError(
        "another reviewer answered the case first, and their answer stands", case=case.id, reason="answered_by_another"
    )
