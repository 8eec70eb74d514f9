import os
import signal
from contextlib import closing

import psycopg
import pytest

from service.errors import UnavailableError
from service.ledger import Ledger
from service.ledger.engines import postgresql

pytestmark = pytest.mark.databases("postgresql")


def backend(transaction):
    return transaction.connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()


def test_a_server_that_hangs_is_given_up_on(ledger, database, monkeypatch):
    monkeypatch.setattr(postgresql, "_SILENT_SECONDS", 1)
    hung = []

    def hang(pid):
        hung.append(pid)
        os.kill(pid, signal.SIGSTOP)

    try:
        with closing(Ledger(database, serving=True)) as serving:
            with pytest.raises(UnavailableError), serving.read() as transaction:
                hang(backend(transaction))  # So the commit gets no answer.
            with serving.read() as transaction:
                idle = backend(transaction)
            hang(idle)
            with serving.write() as transaction:
                assert backend(transaction) not in hung
    finally:
        for pid in hung:
            os.kill(pid, signal.SIGCONT)


def test_a_writer_frozen_in_the_middle_of_sending_loses_its_turn(ledger, database, monkeypatch):
    monkeypatch.setattr(postgresql, "_LIMITS", "SET LOCAL lock_timeout = '700ms'")
    monkeypatch.setattr(postgresql, "_END_FROZEN_HOLDERS", postgresql._END_FROZEN_HOLDERS.replace("'5s'", "'200ms'"))

    with (
        closing(psycopg.connect(database, application_name="deferral")) as frozen,
        closing(Ledger(database, serving=True)) as other,
    ):
        frozen.execute(f"SELECT {postgresql._LOCK}")
        frozen.pgconn.enter_pipeline_mode()
        frozen.pgconn.send_query_params(b"SELECT 1", None)  # With no Sync after it, the server waits for more.
        frozen.pgconn.send_flush_request()
        frozen.pgconn.flush()
        with pytest.raises(UnavailableError), other.write(alone=True):
            pass
        with other.write(alone=True) as transaction:
            assert backend(transaction)
