import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from service.errors import UnavailableError, WouldWaitError
from service.ledger import Ledger
from service.ledger.engines.sqlite import Sqlite
from service.ledger.schema import prepare
from service.ledger.tables import identity
from service.prediction.decide import Decider
from tests.kit.bundles import HARD


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("holder", ["a thread", "another worker"])
def test_the_event_loop_gives_up_its_turn_behind_a_long_write(ledger, database, monkeypatch, holder):
    def decide():
        with ledger.optimistic(at_once=True) as transaction:
            transaction.insert(identity, [("ours",)])

    monkeypatch.setattr("service.ledger.engines.sqlite._QUICK_SECONDS", 60)
    with closing(Ledger(database)) as other, (ledger if holder == "a thread" else other).write():
        with pytest.raises(WouldWaitError):
            decide()
        assert not ledger.would_write_quickly()
    decide()  # The first left nothing behind, or this would be a duplicate.
    with ledger.read() as transaction:
        assert transaction.connection.execute(identity.select().filter_by(name="ours")).all() == [("ours",)]


@pytest.mark.databases("sqlite")
def test_a_worker_stays_alive_behind_a_long_write_and_then_decides_once(serve, ledger, monkeypatch):
    tried, decide = threading.Event(), Decider.decide_at_once
    monkeypatch.setattr(Sqlite, "would_write_quickly", lambda _: True)
    monkeypatch.setattr(Decider, "decide_at_once", lambda *given: tried.set() or decide(*given))
    server = serve()
    with ThreadPoolExecutor(1) as thread:
        with ledger.write():
            waiting = thread.submit(server.predict, HARD)
            assert tried.wait(20)
            assert server.http.get("/healthz").status_code == 200
            assert not waiting.done()
        assert waiting.result()["status"] == "pending"
    assert (server.get("/stats")["requests"], server.get("/stats")["pending"]) == (1, 1)


@pytest.mark.databases("sqlite")
def test_writes_leave_the_event_loop_once_another_program_has_held_one_up(ledger, database, monkeypatch):
    file = database.removeprefix("sqlite:///")
    with closing(Ledger(f"{database}?timeout=0.2")) as ours, closing(sqlite3.connect(file)) as theirs:
        monkeypatch.setattr("service.ledger.engines.sqlite._QUICK_SECONDS", 60)
        assert ours.would_write_quickly()
        theirs.execute("BEGIN IMMEDIATE")
        with pytest.raises(UnavailableError, match="locked"), ours.write():
            pass
        assert not ours.would_write_quickly()


@pytest.mark.databases("sqlite")
def test_a_commit_is_synced_past_the_drives_cache(ledger):
    with ledger.write() as transaction:
        read = transaction.connection.exec_driver_sql
        assert (read("PRAGMA synchronous").scalar(), read("PRAGMA fullfsync").scalar()) == (2, 1)


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o660, 0o660)])
def test_the_files_are_their_owners_alone_unless_they_were_shared_with_a_group(tmp_path, before, after):
    if before:
        Path(tmp_path, "ledger.db").touch()
        Path(tmp_path, "ledger.db").chmod(before)
    with closing(Ledger(f"sqlite:///{tmp_path}/ledger.db")) as ledger:
        prepare(ledger)
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [after] * 4
