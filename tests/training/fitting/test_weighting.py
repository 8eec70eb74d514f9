"""Audits stand for the requests that they were drawn from, where that is sound."""

import numpy as np
import pandas as pd
import pytest

from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions, load_dataset
from training.fitting.pipeline import fit
from training.fitting.weighting import calibration_weights, weighting_note


def traffic(count, random):
    """A fifth is hard for both model and expert, in a way that only the version that deferred it can see."""
    x, hard = random.normal(size=count), random.random(count) < 0.2
    truth = (x > 0) ^ (random.random(count) < np.where(hard, 0.35, 0.02))
    answer = truth ^ (random.random(count) < np.where(hard, 0.15, 0.02))
    label, expert = (np.where(each, "yes", "no") for each in (truth, answer))
    chance = np.where(hard, 1, 0.1)
    return pd.DataFrame({"x": x, "label": label, "expert": expert}).assign(
        label_source="truth", sampling_probability=chance
    )


def saved(table, folder):
    table.to_csv(folder / "cases.csv", index=False)
    return DataOptions(data=str(folder / "cases.csv"))


def test_weights_take_the_bias_out_of_the_model_s_and_the_expert_s_accuracy(tmp_path, capsys):
    random = np.random.default_rng(0)
    cases = traffic(6000, random).loc[lambda table: random.random(6000) < table.sampling_probability]
    fair = traffic(4000, random).assign(split="test", sampling_probability=1)

    def biases(cases):
        data = saved(pd.concat([cases.assign(split="train"), fair]), tmp_path)
        config = FitConfig(data=data, arch="linear", epochs=8, learning_rate=0.05, folds=2, device="cpu")
        test = fit(config, Store("unused")).test
        return np.mean(test.confidence - test.model_right), np.mean(test.expert_accuracy - test.expert_right)

    model, expert = biases(cases)
    assert "Calibration weights" in capsys.readouterr().out
    assert abs(model) < 0.04
    assert abs(expert) < 0.02
    model, expert = biases(cases.assign(sampling_probability=1))
    assert "The cases aren't weighted: no audit" in capsys.readouterr().out
    assert model < -0.12
    assert expert < -0.04


def test_truth_that_came_for_only_some_audits_is_not_weighted(tmp_path):
    table = traffic(400, np.random.default_rng(0))
    table.loc[(table.sampling_probability < 1) & (table.x > 0), "label_source"] = "expert"
    dataset = load_dataset(saved(table, tmp_path))
    assert calibration_weights(dataset, dataset.untested_truth()) is None
    assert "nothing says how those were chosen" in weighting_note(dataset, dataset.untested_truth())


@pytest.mark.parametrize(("unasked", "weights"), [(20, {0, 1, 10}), (370, None)])
def test_an_answer_that_was_not_audited_is_never_counted_twice(tmp_path, unasked, weights):
    table = traffic(400, np.random.default_rng(0))
    table.loc[(table.index < unasked) & (table.sampling_probability < 1), "expert"] = ""
    found = load_dataset(saved(table, tmp_path)).weights
    assert (found if found is None else set(found)) == weights


def test_one_rare_audit_does_not_outweigh_the_rest_without_limit(tmp_path):
    table = traffic(400, np.random.default_rng(0)).assign(sampling_probability=[1e-300, 0.5] + [1] * 398)
    weights = calibration_weights(load_dataset(saved(table, tmp_path)), np.arange(400))
    assert weights[:3] / weights[2] == pytest.approx([100, 2, 1])
