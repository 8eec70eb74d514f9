import pytest

from tests.kit.server import eventually


@pytest.fixture
def stored(ledger):
    """Gives the label of each decision in the database, by id."""

    def read():
        with ledger.read() as transaction:
            return dict(transaction.connection.exec_driver_sql("SELECT id, label FROM decisions").all())

    return read


@pytest.fixture
def some_more():
    """Waits until a list of replies has grown."""

    def wait(replies, count=20):
        wanted = len(replies) + count
        eventually(lambda: len(replies) >= wanted)

    return wait
