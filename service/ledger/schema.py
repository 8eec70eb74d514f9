"""Whole databases: opening one, migrating it, tying it to one model, and copying it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from model_store.errors import DeferralError
from service.errors import UnavailableError
from service.ledger import Ledger, Leftovers, Transaction
from service.ledger.engines import driver
from service.ledger.tables import identity, inputs, metadata

_ROWS_HELD = 1024


def require_database(url: str, advice: str = "") -> None:
    """Raises if a SQLite file is missing, since SQLite would make an empty one out of a misspelt name."""
    file = url.removeprefix("sqlite:///")
    if file != url and not Path(file).exists():
        raise DeferralError(f"there is no database {file}{advice}")


@contextmanager
def open_ledger(url: str, *, create: bool = False) -> Iterator[Ledger]:
    """Opens and migrates a database, for a command that works beside a service."""
    if not create:
        require_database(url, "; give the service's --model or --database")
    with closing(Ledger(url)) as ledger:
        prepare(ledger)
        yield ledger


def prepare(ledger: Ledger, model_name: str | None = None) -> None:
    """Migrates the database, and ties it to the model.

    That is one transaction, taken alone, so a failed migration changes nothing and two starts can't collide.
    """
    with ledger.write(alone=True) as transaction:
        if _migrate(transaction):  # Whatever wrote it may have deleted rows without overwriting them.
            ledger.note_leftovers(transaction, Leftovers.ANYWHERE)
        if model_name is None:
            return
        owner = served_model(transaction)
        if owner is None:
            transaction.connection.execute(identity.insert().values(name=model_name))
        elif owner != model_name:
            raise DeferralError(
                f"the database {ledger.name} belongs to the model {owner!r}, not {model_name!r};"
                f" give --model {owner} or another --database"
            )
    # Before a service starts, nobody is kept waiting. This also finishes an erasure that a kill cut short.
    ledger.rewrite_file()
    ledger.empty_wal()


def served_model(transaction: Transaction) -> str | None:
    """Returns the model's name, or None until a service has started on this database."""
    name: str | None = transaction.connection.scalar(sa.select(identity.c.name))
    return name


def copy_whole(source: Ledger, target: Ledger) -> dict[str, int]:
    """Copies a SQLite database into an empty PostgreSQL one, in one transaction. Returns each table's row count."""
    _lock_exclusively(source)
    prepare(source)
    prepare(target)
    with source.read() as old, target.write(alone=True) as new:
        if any(new.connection.scalar(sa.select(table.select().exists())) for table in metadata.sorted_tables):
            raise DeferralError(
                f"{target.name} is already in use; give a new database, on which no service has started"
            )
        return {table.name: _copy(table, old.connection, new.connection) for table in metadata.sorted_tables}


def _migrate(transaction: Transaction) -> bool:
    """Migrates the database, and returns whether it had an older schema."""
    config = Config(attributes={"connection": transaction.connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]  # Newest first.
    found = MigrationContext.configure(transaction.connection).get_current_revision()
    if found is not None and found not in known:
        raise DeferralError(f"the database has schema {found}, newer than this Deferral's; upgrade Deferral")
    command.upgrade(config, "head")
    return found in known[1:]


def _lock_exclusively(source: Ledger) -> None:
    """Locks the old database, since a service that went on using it would take cases that the new one never sees."""
    with source.read() as transaction:
        transaction.connection.exec_driver_sql("PRAGMA busy_timeout = 0")
        transaction.connection.exec_driver_sql("PRAGMA locking_mode = EXCLUSIVE")
    try:
        with source.write():  # It takes the lock, which this connection then keeps.
            pass
    except UnavailableError as error:
        raise DeferralError(f"stop the service that uses {source.name} first ({error})") from error


def _copy(table: sa.Table, old: sa.Connection, new: sa.Connection) -> int:
    copied = 0
    # Inputs go one at a time, since each may be as large as a request.
    for rows in old.execute(table.select()).partitions(1 if table is inputs else _ROWS_HELD):
        driver.insert(new, driver.BulkInsert(table, rows))
        copied += len(rows)
    if (serial := table.autoincrement_column) is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
        new.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    new.exec_driver_sql(f"ANALYZE {table.name}")
    return copied
