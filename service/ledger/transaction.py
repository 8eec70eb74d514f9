"""One transaction: its connection, its time, and what it has yet to write."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Table

from service.accounting.totals import TotalsDelta
from service.ledger.engines import CommitConditions, driver
from service.ledger.engines.driver import BulkInsert, Shared
from service.scheduling.clock_steps import FormerClock


@dataclass
class Transaction:
    connection: Connection
    now: int  # By the database's clock, when it began.
    prefetched: Sequence[Sequence[Any]] = ()  # See `Ledger.optimistic`.
    locks_rows: bool = False  # The decisions and cases that it reads, so that it can change them.
    former_clocks: Sequence[FormerClock] = ()
    delta: TotalsDelta = field(default_factory=TotalsDelta)  # Added to the totals just before the commit.
    conditions: CommitConditions = field(default_factory=CommitConditions)
    # Its callbacks take back what the transaction changed in this worker's memory, unless it commits.
    undo: ExitStack = field(default_factory=ExitStack)
    buffers_inserts: bool = False  # They then go to the database together at the end, and no read sees them before.
    _buffer: defaultdict[tuple[Table, tuple[str, ...], str, Shared], list[Sequence[object]]] = field(
        default_factory=lambda: defaultdict(list)
    )

    def insert(
        self,
        table: Table,
        values: Sequence[Sequence[object]],
        *,
        columns: tuple[str, ...] = (),
        on_conflict: str = "",
        shared: Shared = (),
    ) -> None:
        if not self.buffers_inserts:
            driver.insert(self.connection, BulkInsert(table, values, columns, on_conflict, shared))
        elif values:
            self._buffer[table, columns, on_conflict, shared] += values

    def buffered(self) -> list[BulkInsert]:
        """Returns the buffered inserts. Those of one shape are joined, in the order in which each shape first came."""
        return [BulkInsert(shape[0], values, *shape[1:]) for shape, values in self._buffer.items()]
