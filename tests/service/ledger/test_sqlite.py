from contextlib import closing

import pytest

from service.ledger import Ledger


@pytest.mark.databases("sqlite")
def test_a_write_is_not_called_quick_while_another_has_the_lock(ledger, database, monkeypatch):
    monkeypatch.setattr("service.ledger.sqlite._QUICK_SECONDS", 60)
    monkeypatch.setattr("service.ledger.sqlite._STALLED_SECONDS", 60)
    assert ledger.would_write_quickly()
    with closing(Ledger(database)) as other:
        for holder in (ledger, other):
            with holder.write():
                assert not ledger.would_write_quickly()
    assert ledger.would_write_quickly()
