"""Rows with an answer and no truth."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from model_store import __main__ as models
from model_store.store import Store
from training import evaluate, fit
from training.data import DataError, DataOptions, load_dataset


def log(count, true=0):
    random = np.random.default_rng(0)
    x = random.normal(size=count)
    label = np.where(x > 0, "yes", "no")
    expert = np.where(x + random.normal(0, 0.5, count) > 0, "yes", "no")
    return pd.DataFrame({"x": x, "label": np.where(np.arange(count) < true, label, ""), "expert": expert})


@pytest.fixture
def saved(tmp_path):
    def save(table):
        table.to_csv(path := tmp_path / "log.csv", index=False)
        return DataOptions(data=str(path))

    return save


def test_beside_enough_truth_an_answer_only_trains(saved):
    table = log(300, true=100)
    dataset = load_dataset(saved(table))
    assert [dataset.classes[each] for each in dataset.labels] == [*table.label[:100], *table.expert[100:]]
    assert set(range(100, 300)) <= set(dataset.rows("train"))
    assert np.isnan(dataset.expert_right[100:]).all()
    assert not dataset.labels_are_answers
    assert not dataset.exported.any()


@pytest.mark.parametrize("table", [log(300), log(300).drop(columns="label"), log(300, true=24)])
def test_with_too_little_truth_the_answers_are_the_measure(saved, table):
    dataset = load_dataset(saved(table))
    assert dataset.labels_are_answers
    test = dataset.rows("test")
    assert len(test) > 50
    np.testing.assert_array_equal(dataset.labels[test], dataset.expert_answers[test])


def test_a_team_is_learnt_by_its_commonest_answer(saved):
    table = log(60).drop(columns="expert").assign(**{"expert:a": "no", "expert:b": ["YES", ""] * 30, "expert:c": "yes"})
    dataset = load_dataset(saved(table))
    assert [dataset.classes[each].lower() for each in dataset.labels[:2]] == ["yes", "no"]


def test_a_row_with_neither_is_refused(saved):
    with pytest.raises(DataError, match=r"line 3 of .* has no label"):
        load_dataset(saved(log(60).assign(expert=["yes", "", "no"] * 20)))


@pytest.mark.slow
def test_every_output_says_agreement(saved, tmp_path, capsys):
    store = ["--store", str(tmp_path / "models")]
    fit.main(["--data", saved(log(400)).data, "--arch", "linear", "--epochs", "5", "--folds", "1", *store])
    goals = ["--accuracy", "0.95", "--current-threshold", "0.7"]
    evaluate.main(["--html", str(tmp_path / "report.html"), *goals, *store])
    models.main(["list", *store])
    page = re.sub(r"<style.*?</style>|data:[^\"]+", "", (tmp_path / "report.html").read_text(), flags=re.DOTALL)
    held_out = Store(store[1]).open("default").manifest.held_out
    for said in (" ".join(capsys.readouterr().out.split()), page):
        assert "agreement" in said
        assert not re.findall(r".{30}(?:accura|right on|% right|right answer|wrong answer)", said, re.IGNORECASE)
    assert json.loads((tmp_path / "report.json").read_text())["measure"] == held_out.measure == "agreement"
    assert Store(store[1]).open("default").manifest.takes_expert_as_right


def test_stated_classes_replace_those_of_the_last_version(saved, tmp_path):
    store = Store(tmp_path / "models")
    fit.main(["--classes", "no", "yes", "--input", "text", "--store", str(tmp_path / "models")])
    cases = log(60).assign(label=lambda table: table.expert, label_source="expert")
    options = saved(cases).model_copy(update={"classes": ("no", "yes", "maybe")})
    assert load_dataset(options, predecessor=lambda: store.open("default")).classes == ("no", "yes", "maybe")
