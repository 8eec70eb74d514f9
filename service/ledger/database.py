"""The connection to the database, and its transactions."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import ParamSpec, TypeVar

import sqlalchemy as sa

from model_store.errors import DeferralError
from service.accounting.totals import TotalsDelta
from service.errors import OvertakenError, UnavailableError
from service.ledger import totals
from service.ledger.engines import Engine, Leftovers, TransactionStart
from service.ledger.engines.driver import Query
from service.ledger.engines.sqlite import Sqlite
from service.ledger.tables import identity
from service.ledger.transaction import Transaction
from service.scheduling.clock_steps import ClockSteps, steady

log = logging.getLogger(__name__)

DATABASE_AWAY = "the database can't be used; the service's log says why"
# Anyone may ask for a check, so one that passed stands for this long.
_CHECK_SECONDS = 1
_LOG_AGAIN_SECONDS = 10
# Each try that fails has let another writer's succeed.
_MOST_TRIES = 20

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def retried(write: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes a function of one transaction start again when another writer took what it counted on."""

    @wraps(write)
    def retrying(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        for _ in range(_MOST_TRIES - 1):
            with suppress(OvertakenError):
                return write(*arguments, **named)
        return write(*arguments, **named)

    return retrying


class Ledger:
    """The database, with its three kinds of transaction: `read`, `write` and `optimistic`.

    A ledger that is `serving` gives up on a stuck database, and tells the log why rather than the caller.
    """

    def __init__(
        self, url: str, *, serving: bool = False, on_commit: Callable[[TotalsDelta], None] = lambda _: None
    ) -> None:
        self._engine = _engine_for(url, serving)
        self.name = self._engine.name
        self._serving, self._on_commit = serving, on_commit
        self._checked_at = self._logged_at = -math.inf
        self._steps = ClockSteps()

    def read(self) -> AbstractContextManager[Transaction]:
        """Begins a transaction that sees one snapshot, and waits for no writer."""
        return self._transaction(self._engine.read())

    def write(self, *, alone: bool = False) -> AbstractContextManager[Transaction]:
        """Begins a transaction that locks what it will change: those rows on PostgreSQL, and everything on SQLite.

        Those that are `alone` take turns with each other, across replicas. That suits rare changes, as of the policy.
        """
        return self._transaction(self._engine.write(alone=alone), locks_rows=True)

    def optimistic(
        self, prefetch: Query | None = None, *, at_once: bool = False
    ) -> AbstractContextManager[Transaction]:
        """Begins a transaction that holds no lock for another replica to wait on, and so may be overtaken.

        Its inserts commit together at the end, if its conditions still hold. Any other statement may commit by itself.
        `prefetch` is for a batch of new decisions: it is read in the same round trip as the time, on the connection
        that is kept for them, and must give a row. One that is `at_once` is on the event loop, and raises
        WouldWaitError rather than wait long to commit.
        """
        return self._transaction(self._engine.optimistic(prefetch, at_once=at_once), buffers_inserts=True)

    def would_write_quickly(self) -> bool:
        """Returns whether there is no network to wait for, the disk is quick, and no recent write was held up."""
        return self._engine.would_write_quickly()

    def note_leftovers(self, transaction: Transaction, where: Leftovers) -> None:
        """Records that the transaction deletes people's data, for `rewrite_file` and `empty_wal` to finish the job."""
        self._engine.note_leftovers(transaction.connection, where)

    def empty_wal(self) -> Leftovers:
        """Empties the WAL if it holds deleted data, and returns where some may remain. Otherwise it takes no lock."""
        with self._unavailable_on_failure():
            return self._engine.empty_wal()

    def rewrite_file(self) -> None:
        """Rewrites the file if it may hold erased data. A failure changes nothing, and leaves it for next time."""
        try:
            self._engine.rewrite_file()
        except (self._engine.dbapi.Error, sa.exc.DBAPIError) as error:
            log.error("%s couldn't be rewritten, so it may hold copies of deleted data: %s", self.name, error)

    def check(self) -> None:
        """Raises unless a write works. A full disk, or a standby, can still be read."""
        if time.monotonic() < self._checked_at + _CHECK_SECONDS:
            return
        with self.write() as transaction:  # A row of its own, so that it waits for no other replica's check.
            name = secrets.token_hex()
            transaction.connection.execute(identity.insert().values(name=name))
            transaction.connection.execute(identity.delete().where(identity.c.name == name))
        self._checked_at = time.monotonic()

    def close(self) -> None:
        self._engine.close()

    @contextmanager
    def _transaction(
        self,
        beginning: AbstractContextManager[TransactionStart],
        *,
        locks_rows: bool = False,
        buffers_inserts: bool = False,
    ) -> Iterator[Transaction]:
        asked_at = steady()
        with ExitStack() as undo:
            with self._unavailable_on_failure(), beginning as (connection, now, prefetched):
                former_clocks = self._steps.note(now, asked_at)
                transaction = Transaction(
                    connection, now, prefetched, locks_rows, former_clocks, undo=undo, buffers_inserts=buffers_inserts
                )
                yield transaction
                sums = totals.additions(transaction.delta)
                self._engine.finish(connection, transaction.buffered(), sums, transaction.conditions)
            undo.pop_all()
        self._on_commit(transaction.delta)

    @contextmanager
    def _unavailable_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, self._engine.dbapi.IntegrityError):
            raise  # A bug of ours, which a retry won't cure.
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, self._engine.dbapi.Error) as error:
            self._checked_at = -math.inf
            # PostgreSQL's further lines may quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            if not self._serving:
                raise UnavailableError(f"the database can't be used: {cause}") from error
            if time.monotonic() > self._logged_at + _LOG_AGAIN_SECONDS:
                self._logged_at = time.monotonic()
                log.error("the database can't be used: %s", cause)
            raise UnavailableError(DATABASE_AWAY) from None


def _engine_for(url: str, serving: bool) -> Engine:
    if url.startswith("sqlite:"):
        return Sqlite(url)
    if not url.startswith(("postgresql://", "postgres://")):
        raise DeferralError("--database must be a URL, and must start with sqlite:/// or postgresql://")
    try:
        from service.ledger.engines.postgresql import Postgresql
    except ImportError:
        raise DeferralError("PostgreSQL needs the postgres extra: `pip install '.[postgres]'`") from None
    return Postgresql(url, time_limits=serving)
