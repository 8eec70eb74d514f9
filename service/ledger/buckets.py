"""Sums kept by minute, by hour and for all time, so that any window of time costs about the same to read."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from service.clock import HOUR, MINUTE

_FOREVER = 2**62


class Window(NamedTuple):
    """From the start of one minute up to, but not including, the start of another."""

    since: int = 0
    until: int = _FOREVER


ALL_TIME = Window()


def buckets_of(moment: int) -> Iterator[dict[str, int]]:
    for span in (MINUTE, HOUR):
        yield {"span": span, "start": moment - moment % span}
    yield {"span": 0, "start": 0}


def covering(table: sa.Table, window: Window) -> sa.ColumnElement[bool]:
    """The fewest rows that make up the window: whole hours, and minutes at its two ends."""
    if window == ALL_TIME:
        return table.c.span == 0
    first_hour, last_hour = window.since + -window.since % HOUR, window.until - window.until % HOUR
    pieces = [(MINUTE, window.since, window.until)]
    if first_hour < last_hour:
        pieces = [(MINUTE, window.since, first_hour), (HOUR, first_hour, last_hour), (MINUTE, last_hour, window.until)]
    return sa.or_(sa.false(), *(between(table, *piece) for piece in pieces if piece[1] < piece[2]))


def between(table: sa.Table, span: int, since: int, until: int) -> sa.ColumnElement[bool]:
    return sa.and_(table.c.span == span, table.c.start >= since, table.c.start < until)


def sums(table: sa.Table, names: Sequence[str] = ()) -> list[sa.Cast[Any]]:
    """Of the named columns, or of all but the key. The cast is for PostgreSQL, which sums integers to decimals."""
    columns = [table.c[name] for name in names] or [column for column in table.c if not column.primary_key]
    return [sa.cast(sa.func.coalesce(sa.func.sum(column), 0), column.type) for column in columns]


def adding_to(table: sa.Table) -> sa.TextClause:
    """Inserts a row, or adds it to the one with its key. As text, since SQLite and PostgreSQL write this alike."""
    names, key = table.c.keys(), table.primary_key.columns.keys()
    additions = (f"{name} = {table.name}.{name} + excluded.{name}" for name in names if name not in key)
    return sa.text(
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(f':{name}' for name in names)})"
        f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(additions)}"
    )
