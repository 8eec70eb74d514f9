import errno
import os
import sys

import pytest

from model_store.store import Store
from service.learning import rounds
from tests.kit.bundles import publish
from tests.kit.server import StartError

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture(autouse=True)
def _no_fitting(monkeypatch):
    monkeypatch.setattr(rounds, "_PROGRAM", "tests.kit.learner")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "default@1"], "follows no promotion"),
        (["--keep-inputs", "cases", "--expert", "model:default"], "stores only reviewers'"),
        (["--keep-inputs-days", "0"], "deletes at once"),
    ],
)
def test_flags_that_leave_nothing_to_learn_are_refused(serve, flags, cause):
    with pytest.raises(StartError, match=cause):
        serve("--learn", *flags)


def test_what_a_refit_lacks_is_named_at_the_start(serve, store, tmp_path, monkeypatch):
    publish(store, recipe={"data": {"data": "digits", "more_data": [str(tmp_path / "gone.csv")]}})
    Store(store).promote("default", 2)
    with pytest.raises(StartError, match=r"default@2 on its original data .* no '.*gone\.csv'"):
        serve("--learn")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(StartError, match=r"learning needs torch; .*\[train\]"):
        serve("--learn")


def test_a_store_that_cannot_be_written_to_is_refused_at_the_start(serve, store, monkeypatch):
    def read_only(path):  # No mode would stop root, whom tests may run as.
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr("model_store.store.flush_to_disk", read_only)
    with pytest.raises(StartError, match=r"can't publish to .*Read-only file system"):
        serve("--learn")


def test_audits_are_turned_on_once(serve):
    first = serve("--learn")
    assert first.get("/policy")["audit_rate"] == 0.05
    first.set_policy(audit_rate=0)
    assert serve("--learn").get("/policy")["audit_rate"] == 0
