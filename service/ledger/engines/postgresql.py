"""What is particular to PostgreSQL: writers that don't wait for each other, in few round trips, on one clock.

Connections are in autocommit, so that a transaction's BEGIN and COMMIT can share a message with its statements.
Nothing here outlives a transaction, so it also suits a pooler in transaction mode.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import chain, count, islice, repeat, zip_longest
from typing import Any

import orjson
import psycopg
import sqlalchemy as sa
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from model_store.errors import DeferralError
from service.errors import OvertakenError
from service.ledger.engines import CommitConditions, Engine, TransactionStart, driver
from service.ledger.engines.driver import BulkInsert, Query

_CONNECTIONS = 5
_POOL_SECONDS = 5
# Unless the URL says otherwise. Without the last four, a server that vanished would be waited for for many minutes.
_NETWORK = {
    "application_name": "deferral",
    "connect_timeout": "3",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}
_NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# The number is arbitrary. With the schema in the key, services that share a database don't wait for each other.
_LOCK = "pg_advisory_xact_lock(1684366962, hashtext(coalesce(current_schema(), '')))"
# A replica that freezes while it holds a lock loses it before those who wait for it give up.
_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '10s'"
_LOCK_TIMED_OUT, _CONDITION_FAILED, _DEADLOCK = "55P03", "40001", "40P01"
# One that froze in the middle of sending is not idle, and no setting of PostgreSQL's ends it.
_END_FROZEN_HOLDERS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND application_name = current_setting('application_name')
    AND pid IN (SELECT pid FROM pg_locks WHERE granted AND locktype IN ('advisory', 'transactionid'))
    AND state = 'active' AND wait_event = 'ClientRead' AND state_change < clock_timestamp() - interval '5s'"""
# Longer than the wait for the lock.
_SILENT_SECONDS = 15
_TYPES = {str: "text", int: "bigint", float: "float8", bool: "boolean", bytes: "bytea"}


class Postgresql(Engine):
    """The engine for a PostgreSQL server. With `time_limits`, it gives up on one that is stuck."""

    def __init__(self, url: str, *, time_limits: bool) -> None:
        parameters, self.name = parse_url(url)
        self.dbapi: Any = psycopg
        self._pool = _pool(parameters, _CONNECTIONS, time_limits)
        # A connection apart, so that no flood of reviews, truth or reports can keep decisions waiting for one.
        self._pool_for_decisions = _pool(parameters, 1, time_limits)
        self._time_limits = time_limits

    def read(self) -> AbstractContextManager[TransactionStart]:
        return self._begin(self._pool, Query(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT {_NOW}"))

    def write(self, *, alone: bool) -> AbstractContextManager[TransactionStart]:
        # A writer must see what was committed while it waited for a lock.
        begin = ["BEGIN ISOLATION LEVEL READ COMMITTED", *([_LIMITS] if self._time_limits else [])]
        now = f"SELECT {_NOW} FROM {_LOCK}" if alone else f"SELECT {_NOW}"
        return self._begin(self._pool, Query("; ".join([*begin, now])))

    def optimistic(self, prefetch: Query | None, *, at_once: bool) -> AbstractContextManager[TransactionStart]:
        if prefetch is None:
            return self._begin(self._pool, Query(f"SELECT {_NOW}"))
        with_time = Query(f"SELECT {_NOW}, * FROM ({prefetch.sql}) AS prefetched", prefetch.values)
        return self._begin(self._pool_for_decisions, with_time)

    def finish(
        self, connection: sa.Connection, rows: list[BulkInsert], sums: list[BulkInsert], conditions: CommitConditions
    ) -> None:
        """Takes and frees the totals' locks within one message, so that they are never held over a wait for us."""
        own = driver.unwrapped(connection)
        # Numbered values travel apart from the statement, which keeps inputs out of the server's log.
        numbered = (f"${number}" for number in count(1))
        if own.info.transaction_status == TransactionStatus.IDLE:  # An optimistic one: the statement commits itself.
            if rows or sums:
                psycopg.RawCursor(own).execute(*_one_statement(numbered, rows, sums, conditions))
            return
        if rows:
            psycopg.RawCursor(own).execute(*_one_statement(numbered, rows, (), conditions))
        if sums:  # Only a statement with its values written in can share a message with the COMMIT.
            statement, values = _one_statement(repeat("%s"), (), sums, conditions)
            psycopg.ClientCursor(own).execute(f"{statement}; COMMIT", values)

    def close(self) -> None:
        self._pool.dispose()
        self._pool_for_decisions.dispose()

    @contextmanager
    def _begin(self, pool: sa.Engine, first: Query) -> Iterator[TransactionStart]:
        """Runs `first`, whose last result starts with the time. It also checks that a pooled connection still works."""
        try:
            for may_retry in (True, False):
                with pool.begin() as connection, _dropped_if_broken(connection):
                    try:
                        rows = driver.execute(connection, *first).set_result(-1).fetchall()
                    except psycopg.OperationalError:
                        if may_retry and _is_broken(connection):
                            connection.invalidate()
                            connection.rollback()
                            pool.dispose()  # The others have most likely met the same end.
                            continue
                        raise
                    yield TransactionStart(connection, rows[0][0], [row[1:] for row in rows])
                    return
        except (sa.exc.DBAPIError, psycopg.Error) as error:
            cause: Any = getattr(error, "orig", error)
            if cause.sqlstate in (_CONDITION_FAILED, _DEADLOCK) or cause.diag.constraint_name == "ix_decisions_retry":
                raise OvertakenError from None
            if cause.sqlstate == _LOCK_TIMED_OUT:
                with self._pool.begin() as connection:
                    driver.execute(connection, _END_FROZEN_HOLDERS)
            raise


def parse_url(url: str) -> tuple[dict[str, str], str]:
    """Returns libpq's parameters, and a name to show the database by. Neither that nor an error holds a password."""
    # Such a password would be split, and its end shown as the name of the host or of the database.
    if re.match(r"\w+://[^/@]*[/@][^?]*@", url):
        raise DeferralError("in --database, write a password's @ as %40 and its / as %2F, or give it in PGPASSWORD")
    try:
        given = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except psycopg.ProgrammingError as error:
        cause = re.sub(r'".*"', '"…"', str(error).strip(), flags=re.DOTALL)  # What it quotes may be the password.
        raise DeferralError(f"--database isn't a valid URL ({cause})") from None
    if not re.fullmatch(r"[0-9,]*", given.get("port", "")):
        raise DeferralError("in --database, write a host as HOST:PORT, and several hosts as HOST:PORT,HOST:PORT")
    hosts = [f"[{each}]" if ":" in each else each for each in given.get("host", "").split(",")]
    places = zip_longest(hosts, given.get("port", "").split(","), fillvalue="")
    user = f"{given['user']}{':***' * ('password' in given)}@" if "user" in given else ""
    name = f"postgresql://{user}{','.join(':'.join(filter(None, each)) for each in places)}/{given.get('dbname', '')}"
    # libpq's own default would settle on a standby that is listed first.
    failover = {"target_session_attrs": "read-write"} if len(hosts) > 1 else {}
    return _NETWORK | failover | given, name


def _pool(parameters: dict[str, str], connections: int, time_limits: bool) -> sa.Engine:
    pool = sa.create_engine(
        "postgresql+psycopg://",
        connect_args={**parameters, "prepare_threshold": None, "client_encoding": "utf8"},
        isolation_level="AUTOCOMMIT",
        hide_parameters=True,
        pool_size=connections,
        max_overflow=0,
        pool_timeout=_POOL_SECONDS,
    )
    sa.event.listen(pool, "first_connect", _require_unicode)
    if time_limits:
        sa.event.listen(pool, "connect", _limit_silence, insert=True)
    return pool


def _one_statement(
    marks: Iterator[str], rows: Sequence[BulkInsert], sums: Sequence[BulkInsert], conditions: CommitConditions
) -> tuple[str, list[object]]:
    """Returns one statement that writes to several tables, and its values. `marks` are the values' placeholders.

    The server runs it with no wait for its client, so a replica that is slow, far away or frozen holds no lock that
    another's decisions need. `sums` go last, into the shard that `take_shard` gives: see the migration to schema 2.
    """
    values: list[object] = []

    def inserting(each: BulkInsert, *last: str) -> str:
        if each.shared:
            return each.statement(_from_columns(each, marks, values))
        values.extend(chain.from_iterable(each.values))
        listed = (f"({', '.join([*islice(marks, len(row)), *last])})" for row in each.values)
        return each.statement(f"VALUES {', '.join(listed)}")

    parts = [f"rows_{at} AS ({inserting(each)} RETURNING 1)" for at, each in enumerate(rows)]
    if sums:
        # Counting makes those inserts run first, so that the locks aren't held while a large input is stored.
        stored = " + ".join(["0", *(f"(SELECT count(*) FROM rows_{at})" for at in range(len(rows)))])
        parts.append(f"own AS MATERIALIZED (SELECT take_shard({next(marks)}, {next(marks)}) WHERE {stored} >= 0)")
        ceilings = [meter._asdict() | {"ceiling": most} for meter, most in conditions.ceilings.items()]
        values += [conditions.policy_version, json.dumps(ceilings) if ceilings else None]
        for at, each in enumerate(sums):
            parts.append(f"sums_{at} AS ({inserting(each._replace(columns=(*each.columns, 'shard')), '(TABLE own)')})")
    return f"WITH {', '.join(parts)} SELECT 1", values


def _from_columns(rows: BulkInsert, marks: Iterator[str], values: list[object]) -> str:
    """Returns a query that gives the rows, and adds its values: those that they share, and each column as JSON.

    Both the driver and the server spend far longer on a value of a statement than on an element of JSON.
    """

    def typed(value: str, column: str) -> str:
        return f"{value}::{_TYPES[rows.table.c[column].type.python_type]}"

    selected = [typed(next(marks), name) for name, _ in rows.shared] + [typed(name, name) for name in rows.columns]
    values += [value for _, value in rows.shared]
    values += [orjson.dumps(each, lambda blob: f"\\x{blob.hex()}").decode() for each in zip(*rows.values, strict=True)]
    sources = ", ".join(f"json_array_elements_text({mark}::json)" for mark in islice(marks, len(rows.columns)))
    return f"SELECT {', '.join(selected)} FROM ROWS FROM ({sources}) AS sent ({', '.join(rows.columns)})"


def _is_broken(connection: sa.Connection) -> bool:
    return not connection.invalidated and driver.unwrapped(connection).closed


@contextmanager
def _dropped_if_broken(connection: sa.Connection) -> Iterator[None]:
    """Takes a broken connection out of the pool. SQLAlchemy doesn't see failures of the driver's own statements."""
    try:
        yield
    except Exception:
        if _is_broken(connection):
            connection.invalidate()
        raise


def _require_unicode(connection: Any, _record: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise DeferralError(f"the database's encoding is {encoding}, which can't hold every name; create it as UTF8")


def _limit_silence(connection: Any, _record: object) -> None:
    """Puts a time limit on `wait`, through which every exchange of psycopg's with the server goes.

    No setting does that. The machine of a server that hangs still acknowledges keepalives and data, so
    `tcp_user_timeout` never runs out, and `statement_timeout` is kept by the very process that hangs.
    """
    wait = connection.wait

    def limited(exchange: Any, **options: Any) -> Any:
        try:
            return wait(exchange, **options | {"timeout": _SILENT_SECONDS})
        except psycopg.OperationalError:
            if connection.info.transaction_status == TransactionStatus.ACTIVE:
                connection.close()  # Its reply may yet come, and would be taken for the next statement's.
            raise

    connection.wait = limited
