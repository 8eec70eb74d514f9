"""Inserts many rows in few statements.

The driver gives up Python's lock for each statement, and each row of an executemany. On a busy worker it then has to
wait to get it back, while holding the writers' lock.
"""

from collections.abc import Sequence
from functools import cache
from itertools import chain

import sqlalchemy as sa

# Powers of two up to this, so that there are few statements to prepare and keep.
_MOST_ROWS = 32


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
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(rows[:count])))
        rows = rows[count:]


@cache
def _statement(paramstyle: str, table: sa.Table, columns: tuple[str, ...], count: int, on_conflict: str) -> str:
    names = columns or table.c.keys()
    row = f"({', '.join(['?' if paramstyle == 'qmark' else '%s'] * len(names))})"
    return f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * count)} {on_conflict}"
