"""A fit's summary and the report are two views of one scorer."""

import csv

import numpy as np
import pytest

from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.evaluation.fitted_rows import record
from training.fitting.pipeline import fit
from training.report.c0_advice import Goals
from training.report.evaluation import evaluate
from training.report.row_choice import prepare


def table(path, only_hard):
    random = np.random.default_rng(0)
    x = random.normal(size=1500)
    labels = x + random.normal(0, 0.6, len(x)) > 0
    answers = labels ^ (random.random(len(x)) < 0.15)
    asked = np.abs(x) < 0.7 if only_hard else random.random(len(x)) < 0.6
    with path.open("w", newline="") as file:
        rows = zip(x, labels, np.where(asked, answers.astype(str), ""), strict=True)
        csv.writer(file).writerows([("x", "label", "expert"), *rows])
    return str(path)


@pytest.mark.parametrize(("only_hard", "most_tuning_rows"), [(True, 20_000), (False, 40)])
@pytest.mark.slow
def test_a_fit_and_its_report_give_the_same_costs_and_warning(tmp_path, monkeypatch, only_hard, most_tuning_rows):
    monkeypatch.setattr("training.data.splits._MOST_TUNING_ROWS", most_tuning_rows)
    monkeypatch.setattr("training.data.splits._WANTED_ANSWERS", 10)
    store, notices = Store(tmp_path / "models"), []
    config = FitConfig(data=DataOptions(data=table(tmp_path / "rows.csv", only_hard)), arch="linear", epochs=5)
    fitted = fit(config, store, notices.append)
    bundle = fitted.publish(store, "default")
    trial = prepare(bundle, store, {}, None, "cpu")
    report = evaluate(trial, Goals(config.c0))

    held_out = bundle.manifest.held_out
    assert len(held_out.system_cost) == 4
    reported = {name: report.comparison.results[name].system_cost.value for name in held_out.system_cost}
    assert reported == pytest.approx(held_out.system_cost, abs=1e-5)
    assert report.model_accuracy.value == pytest.approx(100 * held_out.model_accuracy, abs=1e-5)
    warnings = [notice for notice in notices if "unlike the rest" in notice]
    assert warnings == [f"Warning: {caution}" for caution in report.cautions if "unlike the rest" in caution]
    assert len(warnings) == only_hard
    assert ("expert_alone" in fitted.unsettled_rivals()) == only_hard
    assert bundle.manifest.fitted_rows == record(trial.dataset, bundle.manifest.input)


@pytest.mark.slow
def test_so_do_a_teams_under_unequal_costs_with_one_answer_a_row(tmp_path):
    random = np.random.default_rng(0)
    x, side = random.normal(size=(2, 900))
    labels, who = x + random.normal(0, 1, len(x)) > 0, random.choice(["left", "right"], len(x))
    answers = labels ^ (random.random(len(x)) < np.where((side > 0) == (who == "right"), 0.02, 0.4))
    with (tmp_path / "log.csv").open("w", newline="") as file:
        rows = zip(x, side, labels, answers, who, strict=True)
        csv.writer(file).writerows([("x", "side", "label", "expert", "who"), *rows])
    data, store = DataOptions(data=str(tmp_path / "log.csv"), expert_name_column="who"), Store(tmp_path / "models")
    fitted = fit(FitConfig(data=data, arch="linear", epochs=5, costs={"True": {"False": 5}}), store, print)
    bundle = fitted.publish(store, "default")
    report = evaluate(prepare(bundle, store, {}, None, "cpu"), Goals(fitted.config.c0))

    costs = bundle.manifest.held_out.system_cost
    assert {name: report.comparison.results[name].system_cost.value for name in costs} == pytest.approx(costs, abs=1e-4)
    assert "simple_rule" in costs
    assert len(report.estimation) == 1
    assert {*report.rivals, *report.estimation} < set(fitted.explanations())
