"""Rounds of learning for a version whose classifier the fit chose."""

import json

import numpy as np
import pandas as pd
import pytest

from model_store.rule import Pricing
from model_store.store import Store
from training import fit
from training.fitting.retraining import refit_flags
from training.learning.proposal import Incumbent
from training.learning.refit import learn


def rows(count, seed, *shops):
    """Each shop has its own class for a positive x."""
    random = np.random.default_rng(seed)
    x, shop = random.normal(size=count), random.choice(shops, count)
    label = np.where(x > 0, np.char.add("sale at ", shop), "nothing")
    return pd.DataFrame({"x": x, "shop": shop, "label": label, "expert": label})


@pytest.mark.slow
def test_refits_keep_the_winner_until_the_rows_have_doubled(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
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
    assert "were compared for default@1, so only the winner is fitted" in said
    assert (second.version, second.manifest.classes[-1]) == (2, "sale at Carlow")
    assert second.manifest.recipe["comparison"] == first.recipe["comparison"]
    # The sample is of the original rows alone. A fifth of the cases are held back.
    assert second.manifest.fitted_rows.learnt == first.fitted_rows.learnt + 240

    said, third = after(pd.concat([cases, rows(300, 2, "Derby")]), 300)
    assert "Comparing candidates, for up to 500 s" in said
    record = third.manifest.recipe["comparison"]
    assert (third.version, record["rows"]) == (3, first.recipe["comparison"]["rows"] + 480)
    assert record["given"] == first.recipe["comparison"]["given"]
    assert record["given"]["max_latency_ms"] == 900
    assert refit_flags(third.manifest) == refit_flags(first)
    assert [word for word in ("Alton", "Derby", "nothing", "shop") if word in json.dumps(record)] == []
