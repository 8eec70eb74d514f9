"""What is particular to SQLite: durable settings, and one writer at a time across threads and processes."""

import fcntl
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from model_store.errors import DeferralError
from service import clock
from service.ledger import direct

_QUICK_SECONDS = 0.002
_STALLED_SECONDS = 0.1


class Sqlite:
    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise DeferralError("--database needs a file, such as sqlite:///deferral.db: memory would lose every case")
        # The driver's own transaction handling is off, since it can't begin an IMMEDIATE one.
        self.engine = sa.create_engine(
            url, connect_args={"isolation_level": None}, hide_parameters=True, max_overflow=-1
        )
        sa.event.listen(self.engine, "connect", _configure)
        self._threads = threading.Lock()
        self._commit_seconds = deque([_QUICK_SECONDS], maxlen=8)
        try:
            self._processes = Path(f"{url.database}-lock").open("a")  # noqa: SIM115  Held until close().
        except OSError as error:
            raise DeferralError(f"can't open the database {url.database}: {error.strerror}") from error

    @contextmanager
    def reading(self) -> Iterator[tuple[sa.Connection, int]]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection, clock.now()

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        # SQLite's own lock makes a waiting writer sleep and retry, and doesn't cover the checkpoint after a commit:
        # before 3.51.3, one that overlaps another's write can corrupt the file.
        with self._threads:
            fcntl.flock(self._processes, fcntl.LOCK_EX)
            try:
                with self.engine.begin() as connection:
                    self._begin(connection)
                    yield connection, clock.now()
                    committing = time.perf_counter()
                self._commit_seconds.append(time.perf_counter() - committing)
            finally:
                fcntl.flock(self._processes, fcntl.LOCK_UN)

    def would_write_quickly(self) -> bool:
        if not self._threads.acquire(blocking=False):
            return False
        try:
            fcntl.flock(self._processes, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(self._processes, fcntl.LOCK_UN)
            # The quickest shows what the disk can do, since the others may include a checkpoint or a busy CPU.
            return min(self._commit_seconds) < _QUICK_SECONDS and max(self._commit_seconds) < _STALLED_SECONDS
        except BlockingIOError:
            return False
        finally:
            self._threads.release()

    def _begin(self, connection: sa.Connection) -> None:
        started = time.perf_counter()
        try:
            direct.execute(connection, "BEGIN IMMEDIATE")
        finally:
            # Another program, which knows nothing of our lock, may be holding SQLite's.
            if (waited := time.perf_counter() - started) > _STALLED_SECONDS:
                self._commit_seconds.append(waited)

    def close(self) -> None:
        self.engine.dispose()
        self._processes.close()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # FULL syncs each commit. NORMAL would survive a killed process, but not a power cut.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
