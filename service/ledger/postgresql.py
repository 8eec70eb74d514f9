"""What is particular to PostgreSQL: one writer at a time across replicas, and one clock for all of them.

Nothing here outlives a transaction, so it also suits a pooler in transaction mode.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from model_store.errors import DeferralError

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
_NOW = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# The number is arbitrary. With the schema in the key, services that share a database don't wait for each other.
_LOCK = "1684366962, hashtext(coalesce(current_schema(), ''))"
_LOCK_THEN_NOW = f"{_NOW} FROM pg_advisory_xact_lock({_LOCK})"
# A replica that freezes while it holds the lock loses it before those who wait for it give up.
_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '10s'"
_LOCK_TIMED_OUT = "55P03"
# One that froze in the middle of sending is not idle, and no setting of PostgreSQL's ends it.
_END_FROZEN_HOLDER = f"""SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND (classid, objid) = ({_LOCK}) AND datname = current_database()
    AND state = 'active' AND wait_event = 'ClientRead' AND state_change < clock_timestamp() - interval '5s'"""
# Longer than the wait for the lock. A server that hangs still answers keepalives, and so needs a limit on our side.
_SILENT_SECONDS = 15


class Postgresql:
    def __init__(self, url: sa.URL, *, time_limits: bool) -> None:
        try:
            self.engine = sa.create_engine(
                url.set(drivername="postgresql+psycopg", query={**_NETWORK, **url.query}),
                connect_args={"prepare_threshold": None, "client_encoding": "utf8"},
                # A writer must see what was committed while it waited for the lock.
                isolation_level="READ COMMITTED",
                hide_parameters=True,
                pool_size=_CONNECTIONS,
                max_overflow=0,
                pool_timeout=_POOL_SECONDS,
                pool_pre_ping=True,
            )
        except ImportError:
            raise DeferralError("PostgreSQL needs the postgres extra: `pip install '.[postgres]'`") from None
        sa.event.listen(self.engine, "first_connect", _require_unicode)
        if time_limits:
            sa.event.listen(self.engine, "connect", _limit_silence, insert=True)
        self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._time_limits = time_limits

    @contextmanager
    def reading(self) -> Iterator[tuple[sa.Connection, int]]:
        with self._snapshots.begin() as connection:
            yield connection, connection.exec_driver_sql(_NOW).scalar_one()

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        try:
            with self.engine.begin() as connection:
                if self._time_limits:
                    connection.exec_driver_sql(_LIMITS)
                yield connection, connection.exec_driver_sql(_LOCK_THEN_NOW).scalar_one()
        except sa.exc.OperationalError as error:
            if getattr(error.orig, "sqlstate", None) == _LOCK_TIMED_OUT:
                with self.engine.begin() as connection:
                    connection.exec_driver_sql(_END_FROZEN_HOLDER)
            raise

    def close(self) -> None:
        self.engine.dispose()


def _require_unicode(connection: Any, _record: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise DeferralError(f"the database's encoding is {encoding}, which can't hold every name; create it as UTF8")


def _limit_silence(connection: Any, _record: object) -> None:
    """Every exchange of psycopg's with the server goes through `wait`."""
    wait = connection.wait

    def limited(exchange: Any, **options: Any) -> Any:
        try:
            return wait(exchange, **options | {"timeout": _SILENT_SECONDS})
        except connection.OperationalError:
            if connection.info.transaction_status.name == "ACTIVE":
                connection.close()  # Its reply may yet come, and would be taken for the next statement's.
            raise

    connection.wait = limited
