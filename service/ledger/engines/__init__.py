"""The protocol that SQLite and PostgreSQL both follow, so that a transaction is written once for both."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import IntFlag
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from service.ledger.engines.driver import BulkInsert, Meter, Query


class TransactionStart(NamedTuple):
    """A transaction as its engine began it."""

    connection: sa.Connection
    now: int
    prefetched: Sequence[Sequence[Any]] = ()


@dataclass(slots=True)
class CommitConditions:
    """What must still hold at the commit for a transaction's new consultations to fit under the caps."""

    readings: dict[Meter, float] = field(default_factory=dict)  # What each meter showed when it was read.
    ceilings: dict[Meter, float] = field(default_factory=dict)  # How far other writers may since have raised it.
    policy_version: int | None = None  # The version that set the caps. It must still be the newest.

    def require_room(self, meter: Meter, slack: float) -> None:
        """Allows the commit only if others have added no more than `slack` to the meter since it was read."""
        ceiling = self.readings[meter] + max(slack, 0)
        self.ceilings[meter] = min(ceiling, self.ceilings.get(meter, ceiling))


class Leftovers(IntFlag):
    """Where a database's files may still hold copies of deleted rows."""

    IN_WAL = 1
    # `secure_delete` zeroes a row, but not the copy that about 1 in 1,000 left when it was moved to another page.
    IN_FILE = 2
    ANYWHERE = IN_WAL | IN_FILE


class Engine(Protocol):
    """One kind of database. `Ledger` describes the three kinds of transaction, and the methods that it passes on."""

    name: str  # The URL, with no password.
    dbapi: Any  # The driver's module, for its errors.

    def read(self) -> AbstractContextManager[TransactionStart]: ...

    def write(self, *, alone: bool) -> AbstractContextManager[TransactionStart]: ...

    def optimistic(self, prefetch: Query | None, *, at_once: bool) -> AbstractContextManager[TransactionStart]: ...

    def finish(
        self, connection: sa.Connection, rows: list[BulkInsert], sums: list[BulkInsert], conditions: CommitConditions
    ) -> None:
        """Inserts `rows` and adds `sums` to the totals, as the last step of any transaction.

        Raises OvertakenError, having written nothing, if the conditions fail or an idempotency key has been taken.
        """

    def close(self) -> None: ...

    # The rest concern a local file. A server is never that quick, and its copies of deleted rows are beyond our reach.

    def would_write_quickly(self) -> bool:
        return False

    def note_leftovers(self, connection: sa.Connection, where: Leftovers) -> None:
        return None

    def rewrite_file(self) -> None:
        return None

    def empty_wal(self) -> Leftovers:
        return Leftovers(0)
