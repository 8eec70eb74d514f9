"""What is particular to SQLite: durable settings, and one writer at a time across threads and processes."""

import fcntl
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntFlag
from pathlib import Path
from typing import IO, Any, TypeVar

import sqlalchemy as sa

from model_store.errors import DeferralError
from model_store.private import PRIVATE_FILE, close_to_others, create_private
from service.errors import OvertakenError, WouldWaitError
from service.ledger import meters, policies
from service.ledger.engines import direct
from service.ledger.engines.direct import Rows
from service.ledger.transaction import Transaction
from service.scheduling import clock

_QUICK_SECONDS = 0.002
_STALLED_SECONDS = 0.1
# For its turn, on the event loop. That is enough for another worker's commit, and the checkpoint that may follow it.
_PATIENCE_SECONDS = 0.025
_LOOK_SECONDS = 0.0001
_KEY_IS_TAKEN = "decisions.client, decisions.idempotency_key"
# For readers to leave the WAL. Writers wait meanwhile, so it is short, and another try follows.
_READERS_MILLISECONDS = 50

Opened = TypeVar("Opened")


class Leftovers(IntFlag):
    """Where copies of deleted rows may be. It is kept in the file's `user_version`, so it commits with the deletion."""

    IN_WAL = 1
    # `secure_delete` zeroes a row, but not the copy that about 1 in 1,000 left when it was moved to another page.
    IN_FILE = 2
    ANYWHERE = IN_WAL | IN_FILE


class Sqlite:
    NOW = "0"  # It has no clock of its own, so the machine's is used.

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
            self._processes = _private_files(url.database).open("a")  # Held until close().
        except OSError as error:
            raise DeferralError(f"can't open the database {url.database}: {error.strerror}") from error

    @contextmanager
    def reading(self) -> Iterator[tuple[sa.Connection, int]]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection, clock.now()

    @contextmanager
    def writing(self, _alone: bool = True) -> Iterator[tuple[sa.Connection, int]]:
        with self._turn():
            with self.engine.begin() as connection:
                self._begin(connection)
                yield connection, clock.now()
                committing = time.perf_counter()
            self._commit_seconds.append(time.perf_counter() - committing)

    stepwise = writing

    @contextmanager
    def deciding(self, first: Callable[[sa.Connection], Opened]) -> Iterator[tuple[sa.Connection, Opened]]:
        """It has its turn throughout, and so can't be overtaken."""
        with self.writing() as (connection, _):
            yield connection, first(connection)

    @contextmanager
    def deciding_at_once(self, first: Callable[[sa.Connection], Opened]) -> Iterator[tuple[sa.Connection, Opened]]:
        """It takes its turn only in `finish`, so that workers apply the rule side by side."""
        with self.engine.connect() as connection:
            yield connection, first(connection)

    @contextmanager
    def snapshot(self, connection: sa.Connection) -> Iterator[None]:
        """Within either way of deciding, which rolls it back on a failure."""
        direct.execute(connection, "SAVEPOINT snapshot")  # Unlike BEGIN, it may stand inside a transaction.
        yield
        direct.execute(connection, "RELEASE snapshot")

    def finish(self, transaction: Transaction, sums: Sequence[Rows]) -> None:
        connection, tables = transaction.connection, [*transaction.take_gathered(), *sums]
        if not transaction.at_once:  # It has had its turn since it began, so what it counted on still holds.
            _insert(connection, tables)
        elif tables:
            driver: Any = connection.connection.driver_connection
            with self._turn(at_once=True):
                self._begin(connection)
                with driver:  # It commits, or rolls back.
                    _check(transaction)
                    _insert(connection, tables)
                    committing = time.perf_counter()
                self._commit_seconds.append(time.perf_counter() - committing)

    def note_leftovers(self, connection: sa.Connection, where: Leftovers) -> None:
        _set_leftovers(connection, _leftovers(connection) | where)

    def rewrite_file(self) -> None:
        with self.engine.connect() as connection, self._turn():
            if Leftovers.IN_FILE in _leftovers(connection):
                direct.execute(connection, "VACUUM")
                _set_leftovers(connection, Leftovers.IN_WAL)

    def empty_wal(self) -> Leftovers:
        with self.engine.connect() as connection:
            if Leftovers.IN_WAL in _leftovers(connection):
                with self._turn():
                    if _emptied_wal(connection):
                        _set_leftovers(connection, _leftovers(connection) & ~Leftovers.IN_WAL)
            return _leftovers(connection)

    def would_write_quickly(self) -> bool:
        # The quickest shows what the disk can do, since the others may include a checkpoint or a busy CPU.
        recent = self._commit_seconds.copy()
        return min(recent) < _QUICK_SECONDS and max(recent) < _STALLED_SECONDS

    @contextmanager
    def _turn(self, *, at_once: bool = False) -> Iterator[None]:
        # SQLite's own lock makes a waiting writer sleep and retry, and doesn't cover the checkpoint after a commit:
        # before 3.51.3, one that overlaps another's write can corrupt the file.
        deadline = time.monotonic() + _PATIENCE_SECONDS
        try:
            if not self._threads.acquire(timeout=_PATIENCE_SECONDS if at_once else -1):
                raise WouldWaitError
            try:
                _lock(self._processes, deadline if at_once else None)
                yield
            finally:
                fcntl.flock(self._processes, fcntl.LOCK_UN)
                self._threads.release()
        except WouldWaitError:
            self._commit_seconds.append(_STALLED_SECONDS)
            raise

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


def _private_files(database: str) -> Path:
    """Returns the lock's. SQLite gives a new -wal or -shm the mode of the database, and puts it by the real file."""
    file, lock = Path(os.path.realpath(database)), Path(f"{database}-lock")
    create_private(file)
    for suffix in ("-wal", "-shm"):
        close_to_others(Path(f"{file}{suffix}"))
    create_private(lock)
    with suppress(OSError):  # So that a group which shares the database can take its turn.
        lock.chmod(file.stat().st_mode & 0o060 | PRIVATE_FILE)
    return lock


def _leftovers(connection: sa.Connection) -> Leftovers:
    return Leftovers(direct.execute(connection, "PRAGMA user_version").fetchone()[0])


def _set_leftovers(connection: sa.Connection, where: Leftovers) -> None:
    direct.execute(connection, f"PRAGMA user_version = {int(where)}")


def _emptied_wal(connection: sa.Connection) -> bool:
    """It can't while a reader, such as an export, is still on an older snapshot."""
    (usual,) = direct.execute(connection, "PRAGMA busy_timeout").fetchone()
    direct.execute(connection, f"PRAGMA busy_timeout = {_READERS_MILLISECONDS}")
    try:
        return not direct.execute(connection, "PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        direct.execute(connection, f"PRAGMA busy_timeout = {usual}")


def _lock(file: IO[str], deadline: float | None) -> None:
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX if deadline is None else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if deadline is not None and time.monotonic() > deadline:
                raise WouldWaitError from None
            time.sleep(_LOOK_SECONDS)  # flock has no time limit of its own.


def _check(transaction: Transaction) -> None:
    """That the room which its new consultations counted on is still there, under the same policy."""
    used, version = meters.read(transaction.connection, list(transaction.ceilings)), transaction.policy_version
    if any(used[meter] > most for meter, most in transaction.ceilings.items()):
        raise OvertakenError
    if version is not None and version < policies.current(transaction).version:
        raise OvertakenError


def _insert(connection: sa.Connection, tables: Sequence[Rows]) -> None:
    try:
        for rows in tables:
            direct.insert(connection, rows)
    except sqlite3.IntegrityError as error:
        if _KEY_IS_TAKEN in str(error):
            raise OvertakenError from None
        raise


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    # FULL syncs each commit. NORMAL would survive a killed process, but not a power cut.
    # On macOS a sync stops at the drive's own cache without fullfsync, which other systems ignore.
    # Only some builds of SQLite zero what is deleted unless they are asked to.
    durable = ("fullfsync = ON", "journal_mode = WAL", "synchronous = FULL")
    for pragma in (*durable, "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
