"""Holds the lease to learn, and starts a round when one is due.

The rounds run in a process of the lowest priority. That may be kept waiting at any moment, so it only ever reads the
database. The worker writes the lease and the record for it.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from model_store.errors import DeferralError
from model_store.store import Store
from service.errors import UnavailableError
from service.ledger import Ledger, learning
from service.ledger.learning import LearnerLease
from service.monitoring.learning import LastRound, LearnerRecord, answer_count
from service.scheduling.child import ChildError, ChildProcess
from service.scheduling.clock import SECOND, to_text

log = logging.getLogger(__name__)

# By name, since the service imports nothing of training's.
_PROGRAM = "deferral.learning.process"
_LEASE, _RENEWAL = 15 * SECOND, 5 * SECOND
# Both double with each failure in a row. So a round that is only slow gets its time in the end.
_RETRY_SECONDS, _ROUND_SECONDS = 2, 3600
_MOST_DOUBLINGS = 10
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS", "LOKY_MAX_CPU_COUNT")


class RoundRequest(NamedTuple):
    store: Path
    name: str
    database_url: str
    experts_bundles: tuple[str, ...]  # References that mustn't be deleted.


class RoundResult(NamedTuple):
    outcome: Literal["promoted", "kept", "failed"]
    message: str
    cases: int = 0
    version: int | None = None
    answers: int = 0  # Their count when it read the cases, which may be well after it was asked to.


class _Begun(NamedTuple):
    """The promoted version, and the time, when a round began."""

    promoted: int | None
    at: int


class Learner:
    """One replica's part in learning. It has a process only while it holds the lease."""

    def __init__(self, ledger: Ledger, request: RoundRequest, threads: int) -> None:
        self._ledger, self._request, self._store = ledger, request, Store(request.store)
        self._variables = dict.fromkeys(_THREAD_VARIABLES, str(threads)) | {"CUDA_VISIBLE_DEVICES": ""}
        self._holder = secrets.token_hex(8)
        self._record: LearnerRecord | None = None  # While it holds the lease.
        self._child: ChildProcess[RoundRequest, RoundResult] | None = None
        self._begun: _Begun | None = None
        self._retry_at, self._closed = 0.0, False
        self._lock = threading.Lock()  # A step that was cancelled may still be running when it closes.

    def step(self) -> None:
        with self._lock:
            if self._closed:
                return
            with self._ledger.read() as transaction:
                lease, answers, now = learning.lease(transaction), answer_count(transaction), transaction.now
            if lease and lease.holder != self._holder:
                self._stand_down()
                if lease.expires_at > now:
                    return
            if self._record is None:
                self._hold(_LEASE)
            if record := self._record:
                self._advance(record, answers, now)
                if lease and (lease.record != record.model_dump_json() or lease.expires_at < now + _LEASE - _RENEWAL):
                    self._hold(_LEASE)

    def close(self) -> None:
        """Ends any round, and hands the lease back, so that another replica needn't wait for it to expire."""
        with self._lock:
            self._closed = True
            self._end_process()
            if self._record:
                with suppress(UnavailableError):
                    self._hold(0)

    def _hold(self, length: int) -> None:
        """Takes or renews the lease, and stores the record, unless another replica has it."""
        with self._ledger.write(alone=True) as transaction:
            lease, record, now = learning.lease(transaction), self._record, transaction.now
            if lease and lease.holder != self._holder and (record or lease.expires_at > now):
                self._stand_down()
                return
            if record is None:
                record = LearnerRecord.model_validate_json(lease.record) if lease else LearnerRecord(counted_at=now)
                record.refitting = False
            learning.set_lease(transaction, LearnerLease(self._holder, now + length, record.model_dump_json()))
        if self._record is None:
            log.info("this replica refits as answers come in")
        self._record = record

    def _advance(self, record: LearnerRecord, answers: int, now: int) -> None:
        try:
            if self._child is None and time.monotonic() >= self._retry_at:
                self._child = ChildProcess(_PROGRAM, self._variables, str(self._request.store), self._request.name)
            if self._child and (result := self._child.reply_within(_doubled(_ROUND_SECONDS, record.failures))):
                self._finish(record, result, now)
        except (ChildError, OSError) as error:
            self._finish(record, RoundResult("failed", f"The learner stopped: {error}."), now)
            self._end_process()
        if self._begun is None:
            promoted = self._read_store(record)
            # Someone else's version may have earlier answers to learn, and a blank one defers everything until it has.
            is_due = record.failures or record.is_due(answers, now) or promoted != record.promoted
            if self._child and time.monotonic() >= self._retry_at and is_due:
                self._begun, record.refitting = _Begun(promoted, now), True
                self._child.send(self._request)
                if record.last_round is None:
                    log.info("the first round of learning has begun. It takes longer if it must download an encoder")

    def _finish(self, record: LearnerRecord, result: RoundResult, now: int) -> None:
        begun, self._begun, record.refitting = self._begun, None, False
        seconds = (now - begun.at) / SECOND if begun else 0
        record.last_round = LastRound.model_validate(result._asdict() | {"ended_at": to_text(now), "seconds": seconds})
        if begun and result.outcome != "failed":
            record.answers, record.counted_at, record.cases, record.failures = result.answers, begun.at, result.cases, 0
            record.promoted = result.version or begun.promoted
            log.info("a round on %d cases took %.0f s. %s", result.cases, seconds, result.message)
            return
        wait = _doubled(_RETRY_SECONDS, record.failures)
        self._retry_at, record.failures = time.monotonic() + wait, record.failures + 1
        log.error("learning failed, and will be tried again in %d s. %s", wait, result.message)

    def _read_store(self, record: LearnerRecord) -> int | None:
        """Returns the promoted version, and notes a rollback to it."""
        try:
            promoted, rollbacks = self._store.promoted(self._request.name), self._store.rollbacks(self._request.name)
        except (DeferralError, OSError):  # A round will say what is wrong with the store.
            return record.promoted
        record.rollback = next((each for each in reversed(rollbacks) if each.restored == promoted), None)
        record.promoted = record.promoted or promoted
        return promoted

    def _stand_down(self) -> None:
        if self._record:
            log.warning("another replica has taken over the refitting")
        self._record = None
        self._end_process()

    def _end_process(self) -> None:
        if self._child:
            self._child.close()
        self._child = self._begun = None


def _doubled(seconds: int, times: int) -> int:
    return seconds << min(times, _MOST_DOUBLINGS)
