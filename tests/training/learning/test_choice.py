"""Rounds of learning for a version whose classifier the fit chose."""

import json

import numpy as np
import pandas as pd
import pytest

from model_store.rule import Pricing
from model_store.store import Store
from training import fit
from training.fitting.retraining import refit_flags
from training.learning.incumbent import Incumbent
from training.learning.refit import learn


def rows(count, seed, *shops):
    """Each shop has its own class for a positive x."""
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=count), random.choice(shops, count)
    label = np.where(x > 0, np.char.add("sale at ", shop), "nothing")
    return pd.DataFrame({"x": x, "shop": shop, "label": label, "expert": label})


@pytest.mark.slow
def test_refits_keep_the_winner_and_its_settings_until_the_rows_have_doubled(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("training.trainer.recipes._FEWEST_STEPS", 40)
    monkeypatch.setattr("training.heads.trees._MOST_ROUNDS", 40)
    monkeypatch.setattr("training.fitting.choosing.judging.latency_ms", lambda *_: 1.0)  # Or load could decide.
    store = Store("models")
    rows(400, 0, "Alton", "Bexley").to_csv("original.csv", index=False)
    given = ["--time-limit", "500", "--max-latency-ms", "900", "--max-rows", "100", "--keep-column", "x", "shop"]
    fit.main(["--data", "original.csv", *given])
    first = store.open("default").manifest

    def after(cases, new):
        cases.assign(label_source="truth").to_csv("cases.csv", index=False)
        capsys.readouterr()
        is_new = [False] * (len(cases) - new) + [True] * new
        learn(store, Incumbent(store.open("default")), tmp_path / "cases.csv", is_new, Pricing(0.3), "cpu")
        return capsys.readouterr().out, store.open("default")

    said, second = after(cases := rows(300, 1, "Carlow"), 300)
    assert "Comparing candidates" not in said
    assert (second.version, second.manifest.classes[-1]) == (2, "sale at Carlow")
    assert second.manifest.recipe["head"] == first.recipe["head"]
    # The sample is of the original rows alone.
    assert second.manifest.fitted_rows.learnt == first.fitted_rows.learnt + 300

    _, third = after(cases := pd.concat([cases, rows(100, 2, "Derby")]), 100)
    assert (third.version, third.manifest.recipe["head_settings"]) == (3, second.manifest.recipe["head_settings"])

    _, last = after(pd.concat([cases, rows(900, 3, "Ely")]), 900)
    record = {name: last.manifest.recipe[name] for name in ("comparison", "head_settings")}
    assert record["comparison"] == first.recipe["comparison"]
    assert record["head_settings"]["rows"] == second.manifest.recipe["head_settings"]["rows"] + 1000
    assert refit_flags(last.manifest) == refit_flags(first)
    assert [word for word in ("Alton", "Derby", "nothing", "shop") if word in json.dumps(record)] == []
