import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from model_store.errors import DeferralError
from service.ledger.schema import prepare
from service.ledger.tables import metadata


def test_the_migrations_build_the_schema_in_the_code(ledger):
    with ledger.read() as transaction:
        assert compare_metadata(MigrationContext.configure(transaction.connection), metadata) == []


def test_a_newer_database_is_refused(ledger):
    with ledger.write() as transaction:
        transaction.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    with pytest.raises(DeferralError, match="schema 999, newer"):
        prepare(ledger, "default")
