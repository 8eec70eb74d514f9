"""Fits whose data includes exported cases."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from model_store.inputs import Feature, RowSpec
from model_store.store import Store
from tests.kit.bundles import publish
from training import evaluate
from training.config import FitConfig
from training.data import DataError, DataOptions, load_dataset
from training.fit import main
from training.fitting.pipeline import fit
from training.fitting.retraining import refit_config, refit_flags
from training.fitting.row_division import divide_rows


def rows(count, seed):
    """The expert is right on 70%."""
    random = np.random.default_rng(seed)
    x = random.normal(size=count).round(8)
    label = np.where(x + random.normal(size=count) > 0, "yes", "no")
    expert = np.where(random.random(count) < 0.7, label, np.where(label == "yes", "no", "yes"))
    return pd.DataFrame({"x": x, "shop": random.choice(["a", "b"], count), "label": label, "expert": expert})


def cases(table, true=0):
    """As exported, with the truth of the first `true`."""
    known = np.arange(len(table)) < true
    return table.assign(
        decision_id=[f"case {x}" for x in table.x],
        label=table.label.where(known, table.expert),
        label_source=np.where(known, "truth", "expert"),
        sampling_probability=1.0,
    )


@pytest.fixture
def data(tmp_path):
    """Saves the tables, and gives the options that name them."""

    def save(*tables, **options):
        names = [each if isinstance(each, str) else str(tmp_path / f"{n}.csv") for n, each in enumerate(tables)]
        for name, table in zip(names, tables, strict=True):
            if not isinstance(table, str):
                table.to_csv(name, index=False)
        return DataOptions(data=names[0], more_data=names[1:], **options)

    return save


def fitted(options, **settings):
    return fit(FitConfig(data=options, arch="linear", epochs=4, device="cpu", **settings), Store("unused"), print)


@pytest.mark.parametrize(
    "method",
    [
        {"loss": "asm_plus"},
        {"loss": "ova_plus", "calibration": "none"},
        {"loss": "plain", "rule": "expert_confidence"},
        {"loss": "plain", "rule": "rejector"},
    ],
)
def test_an_expert_that_agrees_with_its_own_labels_earns_nothing_by_it(data, method):
    export = cases(rows(1500, 1))
    agreeing, silent = (fitted(data(rows(500, 0), each), **method) for each in (export, export.assign(expert="")))
    np.testing.assert_array_equal(agreeing.score(np.arange(500)).gain, silent.score(np.arange(500)).gain)
    assert agreeing.rows.tuning.max() < 500
    assert set(range(500, 2000)) <= set(agreeing.rows.dataset.rows("train"))


def test_the_expert_is_not_learnt_to_be_perfect_as_it_is_when_its_labels_pass_for_truth(data):
    export = cases(rows(3000, 1))
    honest, fooled = (fitted(data(rows(600, 0), each)) for each in (export, export.assign(label_source="truth")))
    assert honest.score(np.arange(600)).expert_accuracy.mean() == pytest.approx(0.7, abs=0.08)
    assert fooled.score(np.arange(600)).expert_accuracy.mean() > 0.85


def test_the_experts_labels_train_the_classifier(data):
    export = cases(rows(1500, 1).assign(shop="new", expert="yes"))
    model = fitted(data(rows(300, 0), export), learning_rate=0.05)
    assert [(each.name, each.categories) for each in model.network.spec.features] == [
        ("x", None),
        ("shop", ("a", "b", "new")),
    ]
    assert (model.score(np.arange(300, 1800)).labels == model.classes.index("yes")).mean() > 0.95


def test_a_base_is_calibrated_on_the_truth_alone(data):
    options = data(rows(100, 0), cases(rows(100, 1), true=10))
    dataset = load_dataset(options)
    _, tuning = divide_rows(FitConfig(data=options, base="own.onnx"), dataset)
    assert tuning.tolist() == np.setdiff1d(np.arange(110), dataset.rows("test")).tolist()


def test_a_split_column_cannot_hold_out_the_experts_labels(data):
    dataset = load_dataset(data(cases(rows(90, 1), true=30).assign(split=["train", "validation", "test"] * 30)))
    assert max(*dataset.rows("validation"), *dataset.rows("test")) < 30


def test_a_retyped_header_still_marks_the_experts_labels(data):
    export = cases(rows(50, 1), true=30).rename(columns=lambda name: name.replace("_", " ").title())
    dataset = load_dataset(data(export))
    assert dataset.expert_labelled.sum() == 20
    assert [feature.name for feature in dataset.inputs.default_spec().features] == ["X", "Shop"]


@pytest.mark.parametrize("export_first", [False, True])
def test_the_original_rows_keep_their_splits_and_their_test_rows_are_not_learnt_from_an_export(data, export_first):
    original = rows(200, 0)
    alone = load_dataset(data(original))
    tables = [original, cases(pd.concat([original.iloc[alone.rows("test")], rows(100, 1)]), true=90)]
    both = load_dataset(data(*tables[:: -1 if export_first else 1]))
    np.testing.assert_array_equal(both.splits[:200], alone.splits)
    np.testing.assert_array_equal(both.rows("test"), alone.rows("test"))
    used = np.union1d(both.rows("train"), both.rows("validation"))
    assert used[used >= 200].tolist() == list(range(240, 340))
    assert any(notice.startswith("40 exported cases repeat") for notice in both.notices)


def test_a_case_in_two_exports_counts_once_as_the_later_has_it(data):
    dataset = load_dataset(data(cases(rows(50, 1)), cases(rows(50, 1), true=50)))
    assert sorted([*dataset.untested_truth(), *dataset.rows("test")]) == list(range(50, 100))
    assert dataset.rows("train").min() >= 50


def test_an_export_of_images_joins_digits_or_class_folders_and_keeps_its_real_answers(data, tmp_path):
    for n in range(40):
        (folder := tmp_path / "folders" / str(n % 2)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), n).save(folder / f"{n}.png")
    Image.new("L", (20, 20), 200).save(tmp_path / "case.png")
    export = pd.DataFrame({"image": ["case.png"] * 10, "label": "1", "expert": "0", "label_source": "truth"})
    dataset = fitted(data("digits", export)).rows.dataset
    assert dataset.expert_right[:-10].mean() > 0.95
    assert not dataset.expert_right[-10:].any()
    dataset = load_dataset(data(str(tmp_path / "folders"), export))
    assert (len(dataset.labels), dataset.inputs.default_spec().width) == (50, 8)
    assert dataset.inputs.describe(40).startswith("line 2 of")


def test_an_export_alone_keeps_the_served_classes_and_says_its_figures_are_biased(data, tmp_path, capsys):
    spec = RowSpec(features=(Feature(name="x"), Feature(name="shop", categories=("1", "9"))))
    publish(tmp_path / "models", classes=("yes", "no", "rare"), spec=spec)
    store = ["--store", str(tmp_path / "models")]
    main(["--data", data(cases(rows(300, 1).assign(shop=[1, 2] * 150), true=100)).data, "--epochs", "1", *store])
    manifest = Store(tmp_path / "models").open("default@2").manifest
    assert manifest.classes == ("yes", "no", "rare")
    assert (manifest.held_out.gain_percentiles, manifest.takes_expert_as_right) == ((), False)
    assert manifest.input.features == (Feature(name="x"), Feature(name="shop", categories=("1", "2", "9")))
    said = capsys.readouterr().out
    assert "20 of the 20 test rows are exported cases" in said
    assert "no training row is of 'rare'" in said

    later = data("unused", cases(rows(200, 2), true=50)).more_data[0]
    evaluate.main(["--model", "default@2", "--data", later, "--html", str(tmp_path / "report.html"), *store])
    assert "35 of the 35 test rows are exported cases" in " ".join(capsys.readouterr().out.split())


def test_cases_may_add_a_class_unless_the_classes_are_stated(data):
    tables = rows(50, 0), cases(rows(9, 1).assign(expert="maybe"))
    dataset = load_dataset(data(*tables))
    assert dataset.classes == ("no", "yes", "maybe")
    assert "The exported cases add to the classes: 'maybe'." in dataset.notices
    with pytest.raises(DataError, match=r"line 2 of .* the label 'maybe'"):
        load_dataset(data(*tables, classes=("no", "yes")))


def test_a_refit_keeps_flags_that_only_limit_a_fit():
    config = FitConfig(arch="mlp", precision="int8", max_accuracy_loss=7, folds=1)
    flags = refit_flags(SimpleNamespace(recipe=config.recipe(), costs=None, precision="int8"))
    again = refit_config(flags, Path("cases.csv"), "cpu")
    assert (again.max_accuracy_loss, again.folds) == (7, 1)
    assert config.run_identity() == FitConfig(arch="mlp", precision="int8").run_identity()


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ([rows(50, 0), cases(rows(9, 1)).drop(columns="shop")], "lacks the feature 'shop'"),
        ([cases(rows(9, 1)).assign(label_source="guess")], "write truth or expert"),
        (["digits", cases(rows(9, 1))], "holds images, but .* holds rows"),
        (["digits", "digits"], "same data twice"),
    ],
)
def test_data_that_cannot_be_used_is_explained(data, tables, message):
    with pytest.raises(DataError, match=message):
        fitted(data(*tables))
