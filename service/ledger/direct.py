"""The statements that every batch of decisions makes, sent straight to the driver and with many rows in each.

SQLAlchemy's own work on them, and the wait for Python's lock after each, would all be spent holding the writers' lock.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

# Powers of two up to this, so that there are few statements to prepare and keep.
_MOST_ROWS = 32


def execute(connection: sa.Connection, statement: str, values: tuple[object, ...] = ()) -> Any:
    """The driver's cursor. A failure is the driver's too, with no wrapper of SQLAlchemy's."""
    driver: Any = connection.connection.driver_connection
    return driver.execute(statement, values)


def insert(
    connection: sa.Connection,
    table: sa.Table,
    rows: Sequence[Sequence[object]],
    *,
    columns: tuple[str, ...] = (),
    on_conflict: str = "",
) -> None:
    """Each row has a value for each of `columns`, or else for each of the table's."""
    while rows:
        count = len(rows) if len(rows) < 4 else min(_MOST_ROWS, 1 << len(rows).bit_length() - 1)
        statement = _statement(connection.dialect.paramstyle, table, columns, count, on_conflict)
        execute(connection, statement, tuple(chain.from_iterable(rows[:count])))
        rows = rows[count:]


@cache
def _statement(paramstyle: str, table: sa.Table, columns: tuple[str, ...], count: int, on_conflict: str) -> str:
    names = columns or table.c.keys()
    row = f"({', '.join(['?' if paramstyle == 'qmark' else '%s'] * len(names))})"
    return f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * count)} {on_conflict}"
