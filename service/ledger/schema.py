"""Brings a database to this version's schema, and ties it to one model."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from model_store.errors import DeferralError
from service.ledger import Ledger, Leftovers, Transaction
from service.ledger.tables import identity


def require_database(url: str, advice: str = "") -> None:
    """SQLite would make an empty one out of a misspelt name."""
    file = url.removeprefix("sqlite:///")
    if file != url and not Path(file).exists():
        raise DeferralError(f"there is no database {file}{advice}")


@contextmanager
def open_ledger(url: str, *, create: bool = False) -> Iterator[Ledger]:
    """For a command that works beside a service."""
    if not create:
        require_database(url, "; give the service's --model or --database")
    with closing(Ledger(url)) as ledger:
        prepare(ledger)
        yield ledger


def prepare(ledger: Ledger, model_name: str | None = None) -> None:
    """One transaction, taken alone, so a failed migration changes nothing and two starts can't collide."""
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
    """None until a service has started on this database."""
    name: str | None = transaction.connection.scalar(sa.select(identity.c.name))
    return name


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config


def _migrate(transaction: Transaction) -> bool:
    """Whether it had an older schema."""
    config = alembic_config(transaction.connection)
    known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]  # Newest first.
    found = MigrationContext.configure(transaction.connection).get_current_revision()
    if found is not None and found not in known:
        raise DeferralError(f"the database has schema {found}, newer than this Deferral's; upgrade Deferral")
    command.upgrade(config, "head")
    return found in known[1:]
