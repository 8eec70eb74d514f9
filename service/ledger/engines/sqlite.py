"""What is particular to SQLite: durable settings, and one writer at a time across threads and processes."""

import fcntl
import os
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import sqlalchemy as sa

from model_store.errors import DeferralError
from model_store.files import PRIVATE_FILE, close_to_others, create_private
from service.errors import OvertakenError, WouldWaitError
from service.ledger.engines import CommitConditions, Engine, Leftovers, TransactionStart, driver
from service.ledger.engines.driver import BulkInsert, Query
from service.scheduling import clock

_QUICK_SECONDS = 0.002
_STALLED_SECONDS = 0.1
# For its turn, on the event loop. That is enough for another worker's commit, and the checkpoint that may follow it.
_PATIENCE_SECONDS = 0.025
_LOOK_SECONDS = 0.0001
_KEY_IS_TAKEN = "decisions.client, decisions.idempotency_key"
# For readers to leave the WAL. Writers wait meanwhile, so it is short, and another try follows.
_READERS_MILLISECONDS = 50


class Sqlite(Engine):
    """The engine for a SQLite file. It has no clock of its own, so the machine's is used."""

    def __init__(self, text: str) -> None:
        try:
            url = sa.make_url(text)
        except (sa.exc.ArgumentError, ValueError):
            raise DeferralError("--database must be a URL, such as sqlite:///deferral.db") from None
        if url.database in (None, "", ":memory:"):
            raise DeferralError("--database needs a file, such as sqlite:///deferral.db: memory would lose every case")
        self.name = str(url.set(query={}))
        self.dbapi: Any = sqlite3
        # The driver's own transaction handling is off, since it can't begin an IMMEDIATE one.
        options = {"isolation_level": None, "cached_statements": driver.STATEMENTS_KEPT}
        self._pool = sa.create_engine(url, connect_args=options, hide_parameters=True, max_overflow=-1)
        sa.event.listen(self._pool, "connect", _configure)
        self._threads = threading.Lock()
        self._commit_seconds = deque([_QUICK_SECONDS], maxlen=8)
        try:
            self._processes = _private_files(url.database).open("a")  # Held until close().
        except OSError as error:
            raise DeferralError(f"can't open the database {url.database}: {error.strerror}") from error

    @contextmanager
    def read(self) -> Iterator[TransactionStart]:
        with self._pool.begin() as connection:
            driver.execute(connection, "BEGIN")
            yield TransactionStart(connection, clock.now())

    @contextmanager
    def write(self, *, alone: bool = True) -> Iterator[TransactionStart]:
        """Holds the turn throughout, so every write is alone."""
        with self._turn(), self._pool.begin() as connection, self._writing(connection):
            yield TransactionStart(connection, clock.now())

    @contextmanager
    def optimistic(self, prefetch: Query | None, *, at_once: bool) -> Iterator[TransactionStart]:
        """Takes the turn only in `finish` if `at_once`, so that workers apply the rule side by side.

        Otherwise it holds the turn throughout, and so can't be overtaken.
        """
        with ExitStack() as stack:
            if at_once:
                connection = stack.enter_context(self._pool.connect())
            else:
                connection = stack.enter_context(self.write()).connection
            rows = driver.execute(connection, *prefetch).fetchall() if prefetch else ()
            yield TransactionStart(connection, clock.now(), rows)

    def finish(
        self, connection: sa.Connection, rows: list[BulkInsert], sums: list[BulkInsert], conditions: CommitConditions
    ) -> None:
        if driver.unwrapped(connection).in_transaction:  # Nobody has written since it began, so the conditions hold.
            _insert(connection, [*rows, *sums])
        elif rows or sums:
            # The driver's connection rolls back a failure, before the turn ends.
            with self._turn(at_once=True), driver.unwrapped(connection), self._writing(connection):
                _check(connection, conditions)
                _insert(connection, [*rows, *sums])

    def note_leftovers(self, connection: sa.Connection, where: Leftovers) -> None:
        _set_leftovers(connection, _leftovers(connection) | where)

    def rewrite_file(self) -> None:
        with self._pool.connect() as connection, self._turn():
            if Leftovers.IN_FILE in _leftovers(connection):
                driver.execute(connection, "VACUUM")
                _set_leftovers(connection, Leftovers.IN_WAL)

    def empty_wal(self) -> Leftovers:
        with self._pool.connect() as connection:
            if Leftovers.IN_WAL in _leftovers(connection):
                with self._turn():
                    if _truncate_wal(connection):
                        _set_leftovers(connection, _leftovers(connection) & ~Leftovers.IN_WAL)
            return _leftovers(connection)

    def would_write_quickly(self) -> bool:
        # The quickest shows what the disk can do, since the others may include a checkpoint or a busy CPU.
        recent = self._commit_seconds.copy()
        return min(recent) < _QUICK_SECONDS and max(recent) < _STALLED_SECONDS

    def close(self) -> None:
        self._pool.dispose()
        self._processes.close()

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

    @contextmanager
    def _writing(self, connection: sa.Connection) -> Iterator[None]:
        """Begins a write, commits it unless the block fails, and notes how long the disk took."""
        started = time.perf_counter()
        try:
            driver.execute(connection, "BEGIN IMMEDIATE")
        finally:
            # Another program, which knows nothing of our lock, may be holding SQLite's.
            if (waited := time.perf_counter() - started) > _STALLED_SECONDS:
                self._commit_seconds.append(waited)
        yield
        committing = time.perf_counter()
        driver.unwrapped(connection).commit()
        self._commit_seconds.append(time.perf_counter() - committing)


def _private_files(database: str) -> Path:
    """Closes the database's files to other users, and returns the lock file's path.

    SQLite gives a new -wal or -shm the mode of the database, and puts it by the real file.
    """
    file, lock = Path(os.path.realpath(database)), Path(f"{database}-lock")
    create_private(file)
    for suffix in ("-wal", "-shm"):
        close_to_others(Path(f"{file}{suffix}"))
    create_private(lock)
    with suppress(OSError):  # So that a group which shares the database can take its turn.
        lock.chmod(file.stat().st_mode & 0o060 | PRIVATE_FILE)
    return lock


def _leftovers(connection: sa.Connection) -> Leftovers:
    """Reads the note from the file's `user_version`, where it commits together with the deletion."""
    return Leftovers(driver.execute(connection, "PRAGMA user_version").fetchone()[0])


def _set_leftovers(connection: sa.Connection, where: Leftovers) -> None:
    driver.execute(connection, f"PRAGMA user_version = {int(where)}")


def _truncate_wal(connection: sa.Connection) -> bool:
    """Returns whether the WAL could be emptied. It can't while a reader, such as an export, is on an older snapshot."""
    (usual,) = driver.execute(connection, "PRAGMA busy_timeout").fetchone()
    driver.execute(connection, f"PRAGMA busy_timeout = {_READERS_MILLISECONDS}")
    try:
        return not driver.execute(connection, "PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    finally:
        driver.execute(connection, f"PRAGMA busy_timeout = {usual}")


def _lock(file: IO[str], deadline: float | None) -> None:
    while True:
        try:
            return fcntl.flock(file, fcntl.LOCK_EX if deadline is None else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if deadline is not None and time.monotonic() > deadline:
                raise WouldWaitError from None
            time.sleep(_LOOK_SECONDS)  # flock has no time limit of its own.


def _check(connection: sa.Connection, conditions: CommitConditions) -> None:
    """Raises unless the room that new consultations counted on is still there, under the same policy."""
    used, version = driver.read_meters(connection, list(conditions.ceilings)), conditions.policy_version
    if any(used[meter] > most for meter, most in conditions.ceilings.items()):
        raise OvertakenError
    if version is not None and version < driver.execute(connection, "SELECT max(version) FROM policies").fetchone()[0]:
        raise OvertakenError


def _insert(connection: sa.Connection, tables: Sequence[BulkInsert]) -> None:
    try:
        for rows in tables:
            driver.insert(connection, rows)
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
