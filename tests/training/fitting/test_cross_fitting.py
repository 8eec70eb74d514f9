import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from model_store.errors import BundleError, DeferralError
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.evaluation.fitted_rows import OUT_OF_FOLD_FILE, out_of_fold
from training.fitting.pipeline import fit
from training.report.row_choice import prepare
from training.trainer.checkpoint import Checkpoint


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The labels are noise, which a network can only memorise. Each group is two rows that are nearly the same."""
    folder, random = tmp_path_factory.mktemp("folds"), np.random.default_rng(0)
    x = random.normal(size=(150, 30)).repeat(2, 0) + 0.01 * random.normal(size=(300, 30))
    label = random.choice(["a", "b"], 150).repeat(2)
    expert = np.where(random.random(300) < 0.8, label, "a")
    table = pd.DataFrame(x).add_prefix("x").assign(label=label, expert=expert, group=np.arange(300) // 2)
    table.to_parquet(folder / "noise.parquet")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DEFERRAL_CACHE", str(folder / "cache"))
        yield DataOptions(data=str(folder / "noise.parquet"), group_column="group")


def fitted(data, notify=print, **flags):
    return fit(FitConfig(data=data, device="cpu", **{"epochs": 2} | flags), Store("unused"), notify)


@pytest.fixture(scope="module")
def memorised(data):
    return fitted(data, epochs=30)


def test_every_row_is_trained_on_and_tuned_on_yet_none_is_scored_by_a_network_that_saw_its_group(memorised):
    dataset, validation = memorised.rows.dataset, memorised.rows.dataset.rows("validation")
    assert memorised.config.folds == 5
    assert np.array_equal(memorised.rows.tuning, dataset.untested_truth())
    assert (memorised.score(validation).labels == dataset.labels[validation]).mean() > 0.95
    assert memorised.tuning.model_right.mean() < 0.65
    assert memorised.test.confidence.mean() < 0.65


@pytest.fixture(scope="module")
def published(memorised, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("models"))
    return memorised.publish(store, "noise"), store


def test_a_report_finds_the_groups_through_the_recipe(published, data, tmp_path):
    test = prepare(*published, {}, None, "cpu").test
    assert set(np.unique(test.indices // 2, return_counts=True)[1]) == {2}
    assert test.model_right.mean() == published[0].manifest.held_out.model_accuracy
    # Only the column joins these rows.
    table = pd.read_parquet(data.data)
    table.assign(x0=table.x0 + 1, group=table.index // 10).to_parquet(new := tmp_path / "new.parquet")
    test = prepare(*published, {"data": str(new)}, None, "cpu").test
    assert set(np.unique(test.indices // 10, return_counts=True)[1]) == {10}


def test_a_report_tunes_on_the_scores_that_the_fit_did(memorised, published, tmp_path):
    store = Store(shutil.copytree(published[1].root, tmp_path / "models"))
    bundle = store.open("noise")
    trial = prepare(bundle, store, {}, None, "cpu")
    assert bundle.manifest.recipe["folds"] == 5
    assert np.array_equal(trial.tuning.indices, memorised.rows.tuning)
    assert np.array_equal(trial.tuning.gain, memorised.tuning.gain)
    (bundle.path / OUT_OF_FOLD_FILE).unlink()
    with pytest.raises(BundleError, match=r"damaged: out-of-fold\.npz"):
        out_of_fold(bundle, trial.dataset, memorised.rows.tuning)


@pytest.mark.parametrize("flags", [{"folds": 1}, {"calibration": "none"}, {"patience": 1}])
def test_without_it_the_validation_rows_are_held_out(data, flags):
    model = fitted(data, **flags)
    assert np.array_equal(model.rows.tuning, model.rows.dataset.rows("validation"))
    assert model.config.recipe().get("folds") == flags.get("folds")


@pytest.mark.parametrize("rule", ["rejector", "expert_confidence"])
def test_a_rule_learns_nothing_from_a_memorised_embedding(data, rule):
    test = fitted(data, epochs=30, folds=2, rule=rule).test
    assert test.confidence.mean() < 0.65
    assert test.expert_accuracy.mean() == pytest.approx(0.9, abs=0.06)


def test_a_run_that_is_interrupted_in_a_fold_resumes(data, tmp_path, monkeypatch):
    flags, save, said = {"folds": 2, "checkpoint": tmp_path / "run.pt"}, Checkpoint.save, []

    def interrupted(checkpoint, state):
        save(checkpoint, state)
        if checkpoint.path.name == "run.pt.fold2":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "save", interrupted)
        with pytest.raises(KeyboardInterrupt):
            fitted(data, **flags)
    resumed, unbroken = fitted(data, said.append, **flags), fitted(data, folds=2)
    assert [line for line in said if "Resuming" in line] == [f"Resuming after epoch {n} of 2." for n in (2, 1)]
    assert torch.equal(resumed.rows.out_of_fold, unbroken.rows.out_of_fold)
    assert resumed.held_out(0.1) == unbroken.held_out(0.1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"patience": 2}, "--folds can't be used with --patience"),
        ({"base": "timm:resnet18", "epochs": None}, "--folds can't be used with --base"),
        ({"arch": "resnet8", "precision": "int8"}, "--folds can't be used with --precision int8"),
        ({"arch": "resnet8"}, "--folds needs features that don't change"),
    ],
)
def test_what_cannot_be_cross_fitted_is_refused(flags, message):
    with pytest.raises(DeferralError, match=message):
        fitted(DataOptions(), folds=3, **flags)


def test_near_duplicates_need_no_flag_to_stay_in_one_fold(data):
    model = fitted(data.model_copy(update={"group_column": None, "ignore": ("group",)}), epochs=30)
    assert max(model.tuning.model_right.mean(), model.test.model_right.mean(), model.test.confidence.mean()) < 0.65


def test_validation_rows_that_are_apart_in_a_way_no_feature_shows_are_all_that_is_tuned_on(tmp_path, data):
    """Each patient's scans share a label and look alike, but are no near-duplicates."""
    random, patient = np.random.default_rng(0), np.arange(60).repeat(10)
    x, label = random.normal(size=(60, 30))[patient] + 0.5 * random.normal(size=(600, 30)), patient % 2
    split = np.array(["train"] * 3 + ["validation", "test"])[patient // 12]
    pd.DataFrame(x).add_prefix("x").assign(label=label, expert=label, split=split).to_parquet(
        tmp_path / "scans.parquet"
    )
    model = fitted(DataOptions(data=str(tmp_path / "scans.parquet")), epochs=20)
    assert np.array_equal(model.rows.tuning, model.rows.dataset.rows("validation"))
    assert model.test.confidence.mean() < 0.8
