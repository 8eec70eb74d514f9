import sys

import pytest

from model_store.store import Store
from service.learning import requirements, rounds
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
    with pytest.raises(StartError, match=r"--learn needs torch; .*\[train\]"):
        serve("--learn")


@pytest.mark.slow
def test_the_built_in_data_is_trainings():
    from training.data.sources import _BUILT_IN

    assert set(requirements.BUILT_IN_DATA) == set(_BUILT_IN)


def test_audits_are_turned_on_once(serve):
    first = serve("--learn")
    assert first.get("/policy")["audit_rate"] == 0.05
    first.set_policy(audit_rate=0)
    assert serve("--learn").get("/policy")["audit_rate"] == 0
