"""One candidate on one worker: the requests that wait for it, its process, and what is yet to be written."""

import logging
import threading
import time
from collections.abc import Sequence

from service.accounting.shadow import ShadowTotals
from service.ledger import Ledger, policies, shadows
from service.models.lineage import Lineage
from service.monitoring import metrics
from service.scheduling.child import ChildError
from service.shadow.child import Child
from service.shadow.scoring import ShadowBatch, ShadowRequest, ShadowResults, ShadowSetup

log = logging.getLogger(__name__)

MAX_WAITING = 4096
_MAX_WAITING_BYTES = 16 * 2**20
# The worker itself copies and records each one, which replies wait behind. So a step hands over only this many.
_MOST_IN_A_STEP = 64
# A step also takes its turn at the ledger, so a busy worker takes fewer.
_BUSY_STEP_SECONDS = 1
_RETRY_SECONDS = 30
_LOG_AGAIN_SECONDS = 60
# A priority does nothing about a container's CPU quota. So the worker and its shadow together stay under this share of
# the worker's CPUs, and the shadow can save up only a little.
_CPU_SHARE = 0.9
_MOST_SAVED_SECONDS = 0.5
# Even at the lowest priority it slows replies, since cores share caches and may be two threads of one.
_OF_WHAT_IS_UNUSED = 0.2
_BUSY_SHARE = 0.25
# Handing a batch over costs the worker the same however little of it is scored. What this overdraws is paid back.
_LEAST_BATCH_SECONDS = 0.1


class SpareTime:
    """How much CPU time a shadow may have, going by what its worker has lately left unused.

    `now` is a steady clock's reading, and `used` the CPU seconds that the worker has had so far.
    """

    def __init__(self, cpus: int, now: float, used: float) -> None:
        self._cpus, self._looked = cpus, (now, used)
        self._seconds = _MOST_SAVED_SECONDS
        self.worker_is_busy = False

    def earn(self, now: float, used: float) -> None:
        (then, used_then), self._looked = self._looked, (now, used)
        available, taken = self._cpus * (now - then), used - used_then
        earned = _OF_WHAT_IS_UNUSED * max(0, _CPU_SHARE * available - taken)
        self.worker_is_busy = taken > _BUSY_SHARE * available
        # What a quiet spell saved would otherwise be spent just when the traffic returns.
        self._seconds = min(self._seconds + earned, earned if self.worker_is_busy else _MOST_SAVED_SECONDS)

    def spend(self, seconds: float) -> None:
        self._seconds -= seconds

    @property
    def for_a_batch(self) -> float:
        """The CPU seconds that the next batch may take, which are 0 while the shadow is overdrawn."""
        return max(self._seconds, _LEAST_BATCH_SECONDS) if self._seconds > 0 else 0


class ShadowTrial:
    """One candidate's run on one worker. `offer` is for the event loop, and the rest for one thread at a time."""

    def __init__(self, number: int, setup: ShadowSetup, lineage: Lineage, ledger: Ledger, cpus: int) -> None:
        self.number, self.reference = number, setup.reference
        self._setup, self._lineage, self._ledger = setup, lineage, ledger
        self._lock = threading.Lock()  # For the next three.
        self._waiting: list[ShadowRequest] = []
        self._waiting_bytes = 0
        self._unwritten = ShadowResults()
        self._child: Child | None = None
        self._sent: list[ShadowRequest] = []
        self._broken, self._retry_at, self._log_at = "", 0.0, 0.0
        self._spare, self._stepped_at = SpareTime(cpus, time.monotonic(), time.process_time()), 0.0

    def offer(self, requests: Sequence[ShadowRequest]) -> None:
        with self._lock:
            for index, request in enumerate(requests):
                # Its own size isn't held against it, or the figures would lean to small inputs.
                if len(self._waiting) >= MAX_WAITING or self._waiting_bytes >= _MAX_WAITING_BYTES:
                    self._unwritten.drop(requests[index:])
                    break
                self._waiting.append(request)
                self._waiting_bytes += len(request[1])

    def step(self, *, is_served: bool) -> None:
        """Collects what was scored, hands over what has come since, and writes. It waits for no score."""
        self._spare.earn(now := time.monotonic(), time.process_time())
        if self._spare.worker_is_busy and now < self._stepped_at + _BUSY_STEP_SECONDS:
            return
        self._stepped_at = now
        if is_served and not self._waiting and not self._sent:
            self._close_child()
        elif now >= self._retry_at:
            try:
                self._exchange()
            except (ChildError, OSError) as error:
                self._broken, self._retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                self._fail(self._close_child())
        elif self._waiting:
            self._fail(self._take())
        self._write()

    def interrupt(self) -> None:
        """Stops the candidate's process for good, from any thread."""
        self._retry_at, self._broken = float("inf"), "it was stopped"
        if child := self._child:
            child.kill()

    def close(self) -> None:
        unscored = self._close_child() + self._take()
        with self._lock:
            self._unwritten.drop(unscored)
        self._write()

    def _exchange(self) -> None:
        self._child = child = self._child or Child(self._setup)
        if results := child.reply():
            self._sent = []
            self._spare.spend(results.cpu_seconds)
            with self._lock:
                self._unwritten.add(results)
        if child.is_free and self._waiting and (seconds := self._spare.for_a_batch):
            with self._lock:
                waiting = self._waiting[:_MOST_IN_A_STEP]
            with self._ledger.read() as transaction:  # Afresh, since a version's call costs move.
                in_force = {each: policies.get(transaction, each).policy for each in {each[3] for each in waiting}}
            self._sent = self._take(len(waiting))
            child.send(ShadowBatch(self._sent, in_force, seconds, self._lineage.last.related))

    def _take(self, count: int = MAX_WAITING) -> list[ShadowRequest]:
        with self._lock:
            taken, self._waiting = self._waiting[:count], self._waiting[count:]
            self._waiting_bytes -= sum(len(each[1]) for each in taken)
        return taken

    def _close_child(self) -> list[ShadowRequest]:
        """Closes the process, and returns the requests that it hadn't finished."""
        if self._child:
            self._child.close()
        lost, self._sent, self._child = self._sent, [], None
        return lost

    def _fail(self, requests: list[ShadowRequest]) -> None:
        with self._lock:
            self._unwritten.fail(requests, self._broken)

    def _write(self) -> None:
        with self._lock:
            results, self._unwritten = self._unwritten, ShadowResults()
        if not results.totals_by_version and not results.problem:
            return
        if results.problem and time.monotonic() >= self._log_at:
            self._log_at = time.monotonic() + _LOG_AGAIN_SECONDS
            log.warning("the shadow %s can't score: %s", self.reference, results.problem)
        try:
            with self._ledger.write() as transaction:
                shadows.append(transaction, self.number, results.pairs, results.totals_by_version)
                if results.problem:
                    shadows.note_problem(transaction, self.number, results.problem)
        except Exception:
            self._keep_counts(results)
            raise
        for totals in results.totals_by_version.values():
            metrics.count_shadowed(totals.scored, totals.dropped, totals.failed)

    def _keep_counts(self, results: ShadowResults) -> None:
        """Counts unwritten scores as dropped, since they would pile up for as long as the database is away."""
        kept = ShadowResults(problem=results.problem)
        for version, totals in results.totals_by_version.items():
            kept.totals_by_version[version] = ShadowTotals(dropped=totals.dropped + totals.scored, failed=totals.failed)
        with self._lock:
            self._unwritten.add(kept)
