"""Bundles with no data, and --classes."""

import numpy as np
import pandas as pd
import pytest

from model_store.rule import defers
from model_store.runtime import Runtime
from model_store.store import Store
from training import fit
from training.fitting.retraining import refit_config, refit_flags


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Store("models")


@pytest.mark.parametrize("kind", ["text", "image"])
def test_a_blank_bundle_defers_everything_and_keeps_its_flags(store, tmp_path, kind):
    (tmp_path / "classes.txt").write_text("\ufeffb c\r\n\r\n a \r\n")
    fit.main(["--classes", "classes.txt", "--input", kind, "--epochs", "3", "--seed", "7"])
    bundle = store.open("default")
    assert bundle.manifest.classes == ("b c", "a")
    scores = Runtime(bundle.model_path, "cpu").score(np.stack([bundle.manifest.input.blank()] * 3))
    assert defers(scores.gain, 0.9999).tolist() == [True] * 3
    np.testing.assert_array_equal(scores.probabilities, np.full((3, 2), 0.5))
    config = refit_config(refit_flags(bundle.manifest), tmp_path / "cases.csv", "cpu")
    assert (config.epochs, config.seed, config.arch, config.calibrated) == (3, 7, None, True)
    assert config.data.sources == (str(tmp_path / "cases.csv"),)


def test_a_later_fit_keeps_the_classes_that_have_no_rows_and_a_refit_keeps_its_data(store, tmp_path):
    fit.main(["--classes", "rare", "yes", "no", "--input", "text"])
    pd.DataFrame({"x": range(60), "expert": ["yes", "no"] * 30}).to_csv("log.csv", index=False)
    fit.main(["--data", "log.csv", "--arch", "linear", "--epochs", "1", "--calibration", "none"])
    manifest = store.open("default@2").manifest
    assert manifest.classes == ("rare", "yes", "no")
    config = refit_config(refit_flags(manifest), tmp_path / "cases.csv", "cpu")
    assert config.data.sources == ("log.csv", str(tmp_path / "cases.csv"))
    assert (config.data.classes, config.epochs, config.calibrated) == (manifest.classes, 1, False)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--classes a b", "both --classes and --input"),
        ("--input text", "both --classes and --input"),
        ("--classes a b --input image --data digits", "no --data"),
        ("--classes a --input text", "'a' is neither"),
        ("--classes a A --input text", "more than once"),
        ("--classes a b --input text --image-size 8", "--image-size is for images"),
        ("--classes a b --input text --costs distance", "need --data"),
    ],
)
def test_flags_that_make_no_blank_bundle_are_explained(store, flags, message):
    with pytest.raises(SystemExit, match=message):
        fit.main(flags.split())
    assert not store.names()


def test_under_torchrun_a_later_process_leaves_a_blank_bundle_to_the_first(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank, versions in [("1", 0), ("0", 1)]:
        monkeypatch.setenv("RANK", rank)
        fit.main(["--classes", "cat", "dog", "--input", "text", "--store", str(tmp_path)])
        assert len(Store(tmp_path).versions("default")) == versions
