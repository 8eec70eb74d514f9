"""The connection to the database, and its transactions."""

import logging
import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import sqlalchemy as sa

from model_store.errors import DeferralError
from service.accounting.decision import Decision
from service.errors import OvertakenError, UnavailableError
from service.ledger import decisions, opening, totals, urls
from service.ledger.clock_steps import ClockSteps, steady
from service.ledger.engines.postgresql import Postgresql
from service.ledger.engines.sqlite import Leftovers, Sqlite
from service.ledger.opening import Opening
from service.ledger.tables import identity
from service.ledger.transaction import Transaction
from service.scheduling import clock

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
    """For a function of one transaction, which starts again when another writer took what it counted on."""

    @wraps(write)
    def retrying(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        for _ in range(_MOST_TRIES - 1):
            with suppress(OvertakenError):
                return write(*arguments, **named)
        return write(*arguments, **named)

    return retrying


@contextmanager
def _undone_on_failure() -> Iterator[ExitStack]:
    with ExitStack() as undo:
        yield undo
        undo.pop_all()


class Ledger:
    """On SQLite writers take turns. On PostgreSQL they run side by side, and lock the rows that they will change.

    One that is `serving` gives up on a stuck database, and tells the log why rather than the caller.
    """

    def __init__(
        self, url: str, *, serving: bool = False, on_commit: Callable[[Transaction], None] = lambda _: None
    ) -> None:
        parsed, self.name = urls.parse(url)
        self._backend: Sqlite | Postgresql
        match parsed.get_backend_name():
            case "sqlite":
                self._backend = Sqlite(parsed)
            # Such a password would be split, and its end shown as the host's name.
            case "postgresql" | "postgres" if "@" in (parsed.host or ""):
                raise DeferralError("in --database, write a password's @ as %40, or give the password in PGPASSWORD")
            case "postgresql" | "postgres":
                self._backend = Postgresql(parsed, time_limits=serving)
            case _:
                raise DeferralError("--database must start with sqlite:/// or postgresql://")
        self._driver = self._backend.engine.dialect.loaded_dbapi
        self._serving, self._on_commit = serving, on_commit
        self._checked_at = self._logged_at = -math.inf
        self._steps = ClockSteps()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        asked_at = steady()
        with self._unavailable_on_failure(), self._backend.reading() as (connection, now):
            yield Transaction(connection, now, former_clocks=self._steps.note(now, asked_at))

    @contextmanager
    def write(self, *, alone: bool = False) -> Iterator[Transaction]:
        """Those that are `alone` take turns with each other, across replicas: for rare changes, as of policy."""
        asked_at = steady()
        with _undone_on_failure() as undo, self._unavailable_on_failure(), self._backend.writing(alone) as opened:
            connection, now = opened
            former_clocks = self._steps.note(now, asked_at)
            transaction = Transaction(connection, now, writes=True, former_clocks=former_clocks, undo=undo)
            yield transaction
            self._backend.finish(transaction, totals.changes(transaction))
        self._on_commit(transaction)

    @contextmanager
    def stepwise(self) -> Iterator[Transaction]:
        """For a row that every replica wants. On PostgreSQL each statement commits alone, so no lock waits for us."""
        with self._unavailable_on_failure(), self._backend.stepwise() as (connection, now):
            yield Transaction(connection, now)

    @contextmanager
    def decide(self, keys: Collection[tuple[str, str]], *, at_once: bool) -> Iterator[tuple[Transaction, Opening]]:
        """For new decisions, by one thread at a time. It may only insert.

        On PostgreSQL, and `at_once` on SQLite, it holds no lock until it commits, and so may be overtaken.
        """
        backend, asked_at = self._backend, steady()
        deciding = backend.deciding_at_once if at_once and isinstance(backend, Sqlite) else backend.deciding
        first = partial(opening.read, now=backend.NOW, keys=keys)
        with _undone_on_failure() as undo, self._unavailable_on_failure(), deciding(first) as (connection, opened):
            now = opened.now or clock.now()
            former_clocks = self._steps.note(now, asked_at)
            transaction = Transaction(
                connection, now, at_once=at_once, former_clocks=former_clocks, gathered=[], undo=undo
            )
            yield transaction, opened
            self._backend.finish(transaction, totals.changes(transaction))
        self._on_commit(transaction)

    def earlier(self, transaction: Transaction, opened: Opening) -> list[Decision]:
        """Within `decide`: those that already have its keys. On its connection, since every other may be busy."""
        if not opened.earlier:
            return []
        with self._backend.snapshot(transaction.connection):  # In which a decision and its consultations agree.
            return decisions.get_many(transaction, opened.earlier)

    def would_write_quickly(self) -> bool:
        """Whether there is no network to wait for, the disk is quick, and no recent write was held up for long."""
        return isinstance(self._backend, Sqlite) and self._backend.would_write_quickly()

    def note_leftovers(self, transaction: Transaction, where: Leftovers) -> None:
        """For a transaction that deletes people's data. PostgreSQL's copies are beyond our reach."""
        if isinstance(self._backend, Sqlite):
            self._backend.note_leftovers(transaction.connection, where)

    def empty_wal(self) -> Leftovers:
        """If it holds deleted data. Returns where some may still be. With nothing to do, it takes no lock."""
        with self._unavailable_on_failure():
            return self._backend.empty_wal() if isinstance(self._backend, Sqlite) else Leftovers(0)

    def rewrite_file(self) -> None:
        """If it may hold erased data. A failure changes nothing, and leaves it to be done next time."""
        try:
            if isinstance(self._backend, Sqlite):
                self._backend.rewrite_file()
        except (self._driver.Error, sa.exc.DBAPIError) as error:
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
        self._backend.close()

    @contextmanager
    def _unavailable_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.IntegrityError, self._driver.IntegrityError):
            raise  # A bug of ours, which a retry won't cure.
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, self._driver.Error) as error:
            self._checked_at = -math.inf
            # PostgreSQL's further lines may quote a row.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            if not self._serving:
                raise UnavailableError(f"the database can't be used: {cause}") from error
            if time.monotonic() > self._logged_at + _LOG_AGAIN_SECONDS:
                self._logged_at = time.monotonic()
                log.error("the database can't be used: %s", cause)
            raise UnavailableError(DATABASE_AWAY) from None
