"""The statements that every batch of decisions makes, sent straight to the driver. All others use SQLAlchemy Core.

Through Core, recording a batch takes 1.4 to 1.7 times the CPU, and PostgreSQL would need a round trip for each table.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa

# A statement has a power of two of rows, up to this, so that there are few statements to prepare and keep.
_MOST_ROWS = 64
STATEMENTS_KEPT = 256

Shared = tuple[tuple[str, object], ...]  # Columns with the value that every row has.


class Query(NamedTuple):
    """SQL that both databases understand, with a `?` for each value."""

    sql: str
    values: Sequence[object] = ()


class BulkInsert(NamedTuple):
    """Rows to insert into one table. Each has a value for each of `columns`, or else for each of the table's."""

    table: sa.Table
    values: Sequence[Sequence[object]]
    columns: tuple[str, ...] = ()
    on_conflict: str = ""
    shared: Shared = ()

    def statement(self, source: str) -> str:
        """Returns the SQL. Its `source` gives the shared columns first."""
        names = ", ".join([*(name for name, _ in self.shared), *(self.columns or self.table.c.keys())])
        return f"INSERT INTO {self.table.name} ({names}) {source} {self.on_conflict}"


class Meter(NamedTuple):
    """A sum over one of the tables of totals, which shows how much of a limit is used."""

    table_name: str
    amount: str  # The column that is summed,
    owner: str  # the one that says whose a row is,
    name: str | None  # and whose rows count. None is everyone's.
    span: int
    since: int
    until: int


def unwrapped(connection: sa.Connection) -> Any:
    """Returns the driver's own connection."""
    return connection.connection.driver_connection


def execute(connection: sa.Connection, sql: str, values: Sequence[object] = ()) -> Any:
    """Returns the driver's cursor. A failure is the driver's too, with no wrapper of SQLAlchemy's."""
    return unwrapped(connection).execute(sql if connection.dialect.name == "sqlite" else sql.replace("?", "%s"), values)


@lru_cache
def upsert(table: sa.Table, added: tuple[str, ...] = ()) -> str:
    """Returns the `on_conflict` clause that adds to an existing row's `added` columns, and replaces its others."""
    changes = (
        f"{name} = {table.name}.{name} + excluded.{name}" if name in added else f"{name} = excluded.{name}"
        for name in (column.name for column in table.c if not column.primary_key)
    )
    return f"ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE SET {', '.join(changes)}"


def insert(connection: sa.Connection, rows: BulkInsert) -> None:
    names, shared = zip(*rows.shared, strict=True) if rows.shared else ((), ())
    if shared and connection.dialect.name != "sqlite":  # Its `?` can't be used twice.
        whole = [(*shared, *each) for each in rows.values]
        rows, names, shared = BulkInsert(rows.table, whole, (*names, *rows.columns), rows.on_conflict), (), ()
    start = 0
    while left := len(rows.values) - start:
        count = left if left < 4 else min(_MOST_ROWS, 1 << left.bit_length() - 1)
        statement = _insert_statement(rows.table, rows.columns, rows.on_conflict, names, count)
        execute(connection, statement, tuple(chain(shared, *rows.values[start : start + count])))
        start += count


def read_meters(connection: sa.Connection, meters: Sequence[Meter]) -> dict[Meter, float]:
    """Returns each meter's sum, in one round trip."""
    if not meters:
        return {}
    sums, values = [], list[object]()
    for each in meters:
        whose = "" if each.name is None else f" AND {each.owner} = ?"
        sums.append(
            f"(SELECT CAST(coalesce(sum({each.amount}), 0) AS double precision) FROM {each.table_name}"
            f" WHERE span = ? AND start >= ? AND start < ?{whose})"
        )
        values += [each.span, each.since, each.until] + ([] if each.name is None else [each.name])
    return dict(zip(meters, execute(connection, f"SELECT {', '.join(sums)}", values).fetchone(), strict=True))


@lru_cache(STATEMENTS_KEPT)
def _insert_statement(
    table: sa.Table, columns: tuple[str, ...], on_conflict: str, shared: tuple[str, ...], count: int
) -> str:
    row = ", ".join([*(f"?{number + 1}" for number in range(len(shared))), *"?" * len(columns or table.c)])
    shape = BulkInsert(table, (), columns, on_conflict, tuple((name, None) for name in shared))
    return shape.statement("VALUES " + ", ".join([f"({row})"] * count))
