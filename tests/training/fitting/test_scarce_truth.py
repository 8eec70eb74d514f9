"""Logs with few checked answers, or none."""

import numpy as np
import pandas as pd
import pytest

from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.fitting.pipeline import fit


def fitted(tmp_path, table, **settings):
    table.to_csv(path := tmp_path / "log.csv", index=False)
    config = FitConfig(data=DataOptions(data=str(path)), arch="linear", epochs=8, learning_rate=0.05, **settings)
    return fit(config, Store("unused"), lambda _: None)


def log(count):
    """The expert slips at random on a fifth of the rows, which a model that it teaches doesn't copy."""
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    answers = (x > 0) ^ (random.random(count) < 0.2)
    return pd.DataFrame({"x": x, "label": np.where(x > 0, "yes", "no"), "expert": np.where(answers, "yes", "no")})


@pytest.mark.parametrize("folds", [1, 3])
def test_checked_rows_show_that_a_disagreement_is_not_worth_settling(tmp_path, folds):
    table, rows = log(1500), np.arange(1500)
    agreeing = fitted(tmp_path, table.assign(label=""), folds=folds)
    assert agreeing.score(rows).gain.mean() == pytest.approx(0.2, abs=0.06)
    model = fitted(tmp_path, table.assign(label=table.label[:350]), folds=folds)
    assert model.score(rows).gain.mean() < 0.03
    tested = np.where(rows < 350, "test", "train")
    unchecked = fitted(tmp_path, table.assign(label=table.label[:350], split=tested), folds=folds)
    assert unchecked.score(rows).gain.mean() == pytest.approx(0.2, abs=0.06)


def test_truth_on_the_test_rows_alone_measures_a_model_that_learnt_to_agree(tmp_path):
    table = log(600)
    table = table.assign(label=table.label[:100], split=np.where(table.index < 100, "test", "train"))
    held_out = fitted(tmp_path, table).publish(Store(tmp_path / "models"), "default").manifest.held_out
    assert (held_out.measure, held_out.rows) == ("accuracy", 100)
    assert held_out.model_accuracy > held_out.expert_accuracy


def test_an_audit_counts_for_the_requests_that_it_stands_for(tmp_path):
    """The inputs all look alike. The expert says yes to the 50 audits, and to half of the 500 deferrals."""
    answers, x = ["yes"] * 50 + ["yes", "no"] * 250, np.random.default_rng(0).normal(size=550)
    table = pd.DataFrame({"x": x, "label": answers, "expert": answers, "label_source": "expert"})
    model = fitted(tmp_path, table.assign(sampling_probability=[0.01] * 50 + [1] * 500), folds=3)
    unweighted = fitted(tmp_path, table.assign(sampling_probability=1), folds=3)
    yes = model.classes.index("yes")
    assert model.score(np.arange(550)).probabilities[:, yes].mean() > 0.75
    assert unweighted.score(np.arange(550)).probabilities[:, yes].mean() < 0.65
