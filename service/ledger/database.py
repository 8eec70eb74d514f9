"""The connection to the database, and its transactions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from model_store.errors import DeferralError
from service.errors import UnavailableError
from service.ledger import totals
from service.ledger.sqlite import Sqlite
from service.ledger.tables import identity
from service.ledger.transaction import Transaction
from service.tally import Tally

log = logging.getLogger(__name__)


class Ledger:
    """Writers take turns, so code in `write()` can read, decide and write with no race."""

    def __init__(self, url: str, on_commit: Callable[[Tally], None] = lambda change: None) -> None:
        try:
            self.url = sa.make_url(url)
        except (sa.exc.ArgumentError, ValueError):
            raise DeferralError("--database must be a URL, such as sqlite:///deferral.db") from None
        if self.url.get_backend_name() != "sqlite":
            raise DeferralError("--database must start with sqlite:///")
        self._backend = Sqlite(self.url)
        self._on_commit = on_commit
        self._last_write_failed = False

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with _unavailable_on_failure(), self._backend.reading() as (connection, now):
            yield Transaction(connection, now)

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        try:
            with _unavailable_on_failure(), self._backend.writing() as (connection, now):
                transaction = Transaction(connection, now)
                yield transaction
                totals.apply_changes(transaction)
        except UnavailableError:
            self._last_write_failed = True
            raise
        self._last_write_failed = False
        for change in transaction.changes.values():
            self._on_commit(change)

    def check(self) -> None:
        """Raises unless a write would work. A full disk can still be read, so after a failure it tries one."""
        writing = self._last_write_failed
        with self.write() if writing else self.read() as transaction:
            name = transaction.connection.scalar(sa.select(identity))
            if writing:  # SQLite skips an update that changes nothing.
                transaction.connection.execute(identity.delete())
                transaction.connection.execute(identity.insert().values(model_name=name))

    def close(self) -> None:
        self._backend.close()


@contextmanager
def _unavailable_on_failure() -> Iterator[None]:
    try:
        yield
    except (sa.exc.IntegrityError, sa.exc.ProgrammingError):
        raise  # These are bugs of ours, which a retry won't cure.
    except sa.exc.DBAPIError as error:
        raise UnavailableError(f"the database can't be used: {error.orig}") from error
