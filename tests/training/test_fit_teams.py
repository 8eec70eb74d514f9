"""Several experts and unequal costs, from a table to a bundle."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression

from model_store.rule import NOBODY, assess, choose
from model_store.rule.costs import cost_matrix
from model_store.runtime import Runtime
from model_store.store import Store
from training.fit import main


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """`ann` knows the north, and `bo` the south, which has no bearing on the label. One of them answers each row."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))
    random = np.random.default_rng(0)
    risk, north = random.normal(size=(2, 1200))
    high, asked = 2 * risk - 2 > random.logistic(size=1200), random.random(1200) < 0.5
    table = pd.DataFrame({"risk": risk, "north": north, "label": np.where(high, "high", "low")})
    for name, rows, knows in [("ann", asked, north > 0), ("bo", ~asked, north < 0)]:
        right = random.random(1200) < np.where(knows, 0.98, 0.55)
        table[f"expert:{name}"] = np.where(rows, np.where(right == high, "high", "low"), "")
    table.to_csv("rows.csv", index=False)
    return table


@pytest.mark.usual_export
def test_each_row_goes_to_the_expert_who_knows_it(capsys):
    main(["--data", "rows.csv", "--epochs", "10", "--folds", "2", "--costs", '{"HIGH": {"low": 10}}'])
    said, bundle = capsys.readouterr().out, Store("models").open("default")
    assert (bundle.manifest.experts, bundle.manifest.costs) == (("ann", "bo"), {"HIGH": {"low": 10}})
    assert "the input" in said.partition("Their answers depend on")[2].splitlines()[0]
    assert "No row has two answers" in said
    beliefs = Runtime(bundle.model_path, "cpu").score(np.float32([[0.5, 1.5], [0.5, -1.5], [-3, 0]])).beliefs
    costs = cost_matrix(bundle.manifest.costs, bundle.manifest.classes)
    assert choose(assess(beliefs, bundle.channels, costs, combine=False).gains, 0.1).tolist() == [0, 1, NOBODY]


def test_with_costs_a_base_that_was_trained_on_balanced_classes_is_given_the_true_rate(table, tmp_path):
    x = table[["risk", "north"]].to_numpy(np.float32)
    base = LogisticRegression(class_weight="balanced").fit(x, table.label)
    (tmp_path / "base.onnx").write_bytes(to_onnx(base, x[:1], options={"zipmap": False}).SerializeToString())
    main(["--data", "rows.csv", "--base", "base.onnx", "--costs", '{"high": {"low": 10}}'])
    found = Runtime(Store("models").open("default").model_path, "cpu").score(x).probabilities[:, 0]
    truth = 1 / (1 + np.exp(2 - 2 * x[:, 0]))
    assert np.abs(found - truth).mean() < 0.03 < 0.1 < np.abs(base.predict_proba(x)[:, 0] - truth).mean()


def test_the_order_of_distance_is_printed(table, capsys):
    table.replace({"high": "10 stars", "low": "9 stars"}).to_csv("rows.csv", index=False)
    with pytest.raises(SystemExit, match="augmentation"):
        main(["--data", "rows.csv", "--costs", "distance", "--augment"])
    assert "A mistake costs its distance in this order: 9 stars, 10 stars." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--costs", '{"hihg": {"low": 10}}'], "'hihg' is not one of the model's classes: high, low"),
        (["--costs", "costs.json"], "can't read costs.json"),
        (["--costs", "distance", "--calibration", "none"], "--costs needs .* leave out --calibration none"),
        (["--calibration", "none"], "--calibration none knows of one expert, and the data has 2"),
        (["--folds", "0"], "--folds"),
    ],
)
def test_a_bad_request_is_refused_before_any_training(flags, message, capsys):
    with pytest.raises(SystemExit, match=message):
        main(["--data", "rows.csv", *flags])
    assert "Cross-fitting" not in capsys.readouterr().out
