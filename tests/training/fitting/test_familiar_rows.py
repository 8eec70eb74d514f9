import numpy as np
import pandas as pd
import pytest

from model_store.store import Store
from service.models.pace import RuntimeOptions
from service.models.scoring import Scorer
from tests.kit import bundles
from tests.kit.score_logs import score_log
from training.config import FitConfig
from training.data import DataOptions
from training.fitting.pipeline import fit


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))

    def fitted(table, **flags):
        table.to_csv(path := tmp_path / "table.csv", index=False)
        return fit(FitConfig(data=DataOptions(data=str(path)), **flags), Store("unused"), lambda _: None)

    return fitted


def orders(count=600):
    random = np.random.default_rng(0)
    width, amount = random.normal(size=count), random.lognormal(0, 1.5, count)
    label = np.where(width + random.normal(0, 0.5, count) > 0, "wide", "narrow")
    return pd.DataFrame({"width": width, "depth": random.normal(size=count), "amount": amount, "label": label})


def served(bundle, rows):
    return Scorer(bundle, RuntimeOptions("cpu", 1, 32), "score").score_batch(np.float32(rows))


@pytest.mark.parametrize(
    ("flags", "sees_a_long_tail"),
    [({"head": ("linear",)}, True), ({"arch": "mlp", "loss": "plain", "rule": "chow", "calibration": "none"}, False)],
)
def test_the_service_is_told_of_a_far_row_that_the_classifier_is_sure_of(fitted, tmp_path, flags, sees_a_long_tail):
    model = fitted(orders(), **flags)
    assert model.score(model.rows.dataset.rows("test")).unfamiliar.mean() < 0.04
    bundle = model.publish(Store(tmp_path / "store"), "orders")
    scored = served(bundle, [[1, 0, 1], [50, 0, 1], [0, 0, 3e38]])
    assert scored.probabilities[1].max() > 0.95
    assert scored.unfamiliar[:2].tolist() == [False, True]
    assert scored.unfamiliar[2] or not sees_a_long_tail


def test_a_test_row_never_becomes_familiar(fitted):
    table = orders().assign(split=["train"] * 500 + ["test"] * 100)
    table.loc[500:, "depth"] += 50
    assert fitted(table, head=("linear",)).score(np.arange(500, 600)).unfamiliar.all()


def test_a_log_of_scores_has_no_embedding_to_tell_by(fitted):
    scores = fitted(score_log(400), base="scores").score(np.arange(400))
    assert scores.unfamiliarity is None
    assert not scores.unfamiliar.any()


def test_nothing_is_unfamiliar_to_a_graph_without_the_output(tmp_path):
    bundle = bundles.publish(tmp_path, spec=bundles.ROW)
    assert served(bundle, [[0.9, 0.9, 0], [0.9, 0.9, 1e6]]).unfamiliar.tolist() == [False, False]
