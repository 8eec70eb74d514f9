"""A round for a version that was fitted on data of its own."""

import numpy as np
import pandas as pd
import pytest

from model_store.rule import Pricing
from model_store.store import Store
from training import fit
from training.fitting.retraining import refit_flags
from training.learning.incumbent import Incumbent
from training.learning.refit import learn


def rows(count, seed, shop):
    """In the new shop, the classes are the other way round."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count)
    truth = (x > 0) ^ (shop == "new")
    label, expert = (np.where(each, "yes", "no") for each in (truth, truth ^ (random.random(count) < 0.05)))
    return pd.DataFrame({"x": x, "shop": shop or random.choice(["a", "b"], count), "label": label, "expert": expert})


@pytest.mark.slow
def test_a_refit_keeps_the_original_data_and_is_judged_on_its_test_rows_and_new_cases(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    store = Store("models")
    rows(300, 0, None).to_csv("original.csv", index=False)
    flags = ["--keep-column", "x", "--folds", "1", "--epochs", "40", "--costs", '{"yes": {"no": 2}}']
    fit.main(["--data", "original.csv", *flags])
    cases = rows(400, 1, "new")
    cases.loc[cases.x > 2, "expert"] = "added"
    cases.assign(label=cases.expert, label_source="expert").to_csv("cases.csv", index=False)
    first = store.open("default")
    learn(store, Incumbent(first), tmp_path / "cases.csv", [True] * 400, Pricing(0.3, first.manifest.costs), "cpu")

    said, second = capsys.readouterr().out, store.open("default")
    assert "On 140 rows that neither has learnt" in said
    assert "with no audits" in said
    assert (second.version, second.manifest.classes) == (2, ("no", "yes", "added"))
    assert second.manifest.fitted_rows.tested == first.manifest.fitted_rows.tested
    assert second.manifest.fitted_rows.learnt == 240 + 320
    assert (second.manifest.costs, second.manifest.held_out.measure) == (first.manifest.costs, "accuracy")
    assert refit_flags(second.manifest) == refit_flags(first.manifest)
