"""The connection to the database, and its transactions."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from model_store.errors import DeferralError
from service.errors import UnavailableError
from service.ledger import totals
from service.ledger.postgresql import Postgresql
from service.ledger.sqlite import Sqlite
from service.ledger.tables import identity
from service.ledger.transaction import Transaction

log = logging.getLogger(__name__)

DATABASE_AWAY = "the database can't be used; the service's log says why"
# Anyone may ask for a check, so one that passed stands for this long.
_CHECK_SECONDS = 1
_LOG_AGAIN_SECONDS = 10


class Ledger:
    """Writers take turns, so code in `write()` can read, decide and write with no race.

    One that is `serving` gives up on a stuck database, and tells the log why rather than the caller.
    """

    def __init__(
        self, url: str, *, serving: bool = False, on_commit: Callable[[Transaction], None] = lambda _: None
    ) -> None:
        try:
            parsed = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise DeferralError("--database must be a URL, such as sqlite:///deferral.db") from None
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
        self.name = str(parsed.set(query={}))  # With no password, which the query too may hold.
        self._driver = self._backend.engine.dialect.loaded_dbapi
        self._serving, self._on_commit = serving, on_commit
        self._checked_at = self._logged_at = -math.inf

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._unavailable_on_failure(), self._backend.reading() as (connection, now):
            yield Transaction(connection, now)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self._unavailable_on_failure(), self._backend.writing() as (connection, now):
            transaction = Transaction(connection, now)
            yield transaction
            totals.apply_changes(transaction)
        self._on_commit(transaction)

    def would_write_quickly(self) -> bool:
        """Whether a write now would probably wait neither for its turn, nor for a slow disk or a network."""
        return isinstance(self._backend, Sqlite) and self._backend.would_write_quickly()

    def check(self) -> None:
        """Raises unless a write works. A full disk, or a standby, can still be read."""
        if time.monotonic() < self._checked_at + _CHECK_SECONDS:
            return
        with self.write() as transaction:  # Not an update, which SQLite skips when it changes nothing.
            name = transaction.connection.scalar(identity.delete().returning(identity.c.model_name))
            transaction.connection.execute(identity.insert().values(model_name=name))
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
