"""A table of features, from a messy file to a running service."""

import json

import numpy as np
import pandas as pd
import pytest

from model_store.store import Store
from tests.kit.in_process import InProcess
from tests.training.test_replay import replay
from training.config import FitConfig
from training.data import DataOptions
from training.fit import main
from training.fitting.pipeline import fit, refit

ROW = {"Amount": 1.5, "plan": "basic", "shop": "s1"}


@pytest.fixture(scope="module")
def table():
    """The class is plain from the amount, but a toss-up on the custom plan."""
    random = np.random.default_rng(0)
    amount, plan = random.normal(size=1500), random.choice(["basic", "None", "custom"], 1500)
    label = np.where(np.where(plan == "custom", random.random(1500) < 0.5, amount > 0), "yes", "no")
    amount[::50], amount[1] = np.nan, 1e12
    shop = [f"s{n}" for n in random.integers(40, size=1500)]
    expert = np.where(random.random(1500) < 0.7, label, "")
    return pd.DataFrame({"Amount": amount, "plan": plan, "shop": shop, "label": label, "expert": expert})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFERRAL_CACHE", str(folder / "cache"))
        yield folder


@pytest.fixture(scope="module")
def server(table, folder):
    table.to_csv(folder / "rows.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    flags = ["--arch", "mlp", "--c0", "0.2", "--folds", "2"]
    main(["--data", str(folder / "rows.csv"), "--store", str(folder / "models"), *flags])
    with InProcess(folder) as server:
        yield server


def test_it_answers_plain_rows_and_defers_the_toss_ups(server):
    assert server.predict({"features": ROW})["label"] == "yes"
    assert server.predict({"features": ROW | {"Amount": -1.5, "plan": " none"}})["label"] == "no"
    assert server.predict({"features": ROW | {"plan": "custom", "Amount": 0.2}})["decision"] == "defer"


@pytest.mark.parametrize(
    "change", [{"Amount": None}, {"Amount": -3e38}, {"plan": "new", "shop": "new"}, {"shop": None}]
)
def test_gaps_wild_values_and_unseen_categories_get_a_decision(server, change):
    assert -1 <= server.predict({"features": ROW | change})["gain"] <= 1


def test_a_misspelt_feature_is_named(server):
    reply = server.http.post("/predict", json={"features": {"amuont": 1, "plan": "basic", "shop": "s1"}})
    assert "did you mean 'Amount'" in reply.json()["detail"]


def test_a_replay_defers_what_the_fit_did_and_saves_a_row_that_is_deferred(server, folder):
    status, output = replay(server.url, "--save-sample", str(folder / "row.json"))
    assert status == 0, output
    assert f"deferral rate {Store(folder / 'models').open('default').manifest.held_out.deferral_rate:.1%}" in output
    assert server.predict(json.loads((folder / "row.json").read_text()))["decision"] == "defer"


@pytest.mark.parametrize("only_hard", [False, True])
def test_answers_on_only_the_hard_rows_get_a_warning(table, folder, only_hard):
    expert = table.label.where(table.plan == "custom") if only_hard else table.expert
    table.assign(expert=expert).to_csv(folder / "some.csv", index=False)
    notices = []
    model = fit(
        FitConfig(data=DataOptions(data=str(folder / "some.csv")), epochs=5, folds=2), Store("unused"), notices.append
    )
    assert any("unlike the rest" in notice for notice in notices) == only_hard
    # The expert is never wrong, so only an empty cell counted as an error could pull this down.
    assert model.score(np.arange(200)).expert_accuracy.mean() > 0.95


def test_a_refit_under_another_rule_equals_a_fit_with_it(folder):
    settings = {"data": DataOptions(data="synthetic"), "epochs": 1}
    first, config = fit(FitConfig(**settings), Store("unused")), FitConfig(rule="expert_confidence", **settings)
    again, afresh, test = refit(first, config), fit(config, Store("unused")), first.rows.dataset.rows("test")
    assert again.held_out(0.2) == afresh.held_out(0.2)
    np.testing.assert_array_equal(again.score(test).expert_accuracy, afresh.score(test).expert_accuracy)
    assert (again.score(test).expert_accuracy != first.score(test).expert_accuracy).any()
