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
_LOCK_THEN_NOW = f"{_NOW} FROM pg_advisory_xact_lock(1684366962, hashtext(coalesce(current_schema(), '')))"
# A replica that freezes while it holds the lock loses it before those who wait for it give up.
_LIMITS = "SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL lock_timeout = '10s'"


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
        self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._time_limits = time_limits

    @contextmanager
    def reading(self) -> Iterator[tuple[sa.Connection, int]]:
        with self._snapshots.begin() as connection:
            yield connection, connection.exec_driver_sql(_NOW).scalar_one()

    @contextmanager
    def writing(self) -> Iterator[tuple[sa.Connection, int]]:
        with self.engine.begin() as connection:
            if self._time_limits:
                connection.exec_driver_sql(_LIMITS)
            yield connection, connection.exec_driver_sql(_LOCK_THEN_NOW).scalar_one()

    def close(self) -> None:
        self.engine.dispose()


def _require_unicode(connection: Any, _record: object) -> None:
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise DeferralError(f"the database's encoding is {encoding}, which can't hold every name; create it as UTF8")
