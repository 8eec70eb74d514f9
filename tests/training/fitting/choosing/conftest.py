import pytest


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.trainer.recipes._FEWEST_STEPS", 40)
        patch.setattr("training.fitting.choosing.candidates.FOLDS", 2)
        patch.setattr("training.fitting.cross_fitting.FOLDS", 2)
        yield


@pytest.fixture
def untimed(monkeypatch):
    """Gives every candidate one latency, which saves exporting each, and keeps a busy machine out of the choice."""
    monkeypatch.setattr("training.fitting.choosing.judging.latency_ms", lambda *_: 1.0)
