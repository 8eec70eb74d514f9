"""Bundles with no data, and --classes."""

import numpy as np
import pandas as pd
import pytest

import deferral
from model_store.errors import DeferralError
from model_store.rule import defers
from model_store.runtime import Runtime
from model_store.store import Store
from tests.kit.language_models import messages, save_table
from training import fit
from training.fitting.request import FitRequest
from training.fitting.retraining import refit_config, refit_flags
from training.heads.names import class_texts, have_meaning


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
        fit.main(["--classes", "cat", "dog", "--input", "image", "--store", str(tmp_path)])
        assert len(Store(tmp_path).versions("default")) == versions


def test_descriptions_make_the_guess_and_reach_a_later_fit(store, tmp_path, tiny_hub):
    (tmp_path / "experts.toml").write_text('[people]\nkind = "queue"\nclasses = {1 = "help", 2 = "login crash"}\n')
    classes = {0: "card pin", 1: "loan debt", 2: float("nan")}
    model = deferral.fit(None, classes=classes, input="text", experts="experts.toml")
    decisions = model.decide(["login crash", "card pin", "loan debt"])
    assert [(each.decision, each.model_label, each.gain) for each in decisions] == [("defer", k, 1) for k in "201"]
    manifest = store.open("default").manifest
    assert (manifest.is_blank, manifest.gives_labels, manifest.calibrated) == (True, True, False)
    assert refit_config(refit_flags(manifest), tmp_path / "cases.csv", "cpu").compares

    # Without their descriptions, these classes are all one unknown word to the encoder.
    number = {"card": 0, "loan": 1, "app": 2}
    save_table(tmp_path / "log.csv", [(text, number[label], number[label]) for text, label, _ in messages(200)])
    deferral.fit("log.csv", arch=tiny_hub.text, head="names", folds=1)
    later = store.open("default@2").manifest
    assert later.recipe["data"]["descriptions"] == {"0": "card pin", "1": "loan debt", "2": "login crash"}
    assert later.held_out.model_accuracy > 0.6


def test_a_failed_download_names_the_flag_that_needs_none(store, tiny_hub):
    flags = ["--classes", "card", "loan", "--input", "text"]
    with tiny_hub.only():
        with pytest.raises(SystemExit, match="--head ngrams needs no download"):
            fit.main(flags)
        assert not store.names()
        fit.main([*flags, "--head", "ngrams"])
    assert not store.open("default").manifest.gives_labels


@pytest.mark.parametrize(
    ("names", "meaningful"),
    [
        ("0 1 2", False),
        ("LABEL_0 LABEL_1", False),
        ("A B+ C", False),
        ("Yes No unsure", False),
        ("spam not_spam", True),
        ("tier_1 tier_2 billing", True),
        ("猫 犬", True),
    ],
)
def test_names_that_say_nothing_make_no_guess(names, meaningful):
    assert have_meaning(class_texts(names.split(), {})) == meaningful


def test_an_encoder_reads_a_name_as_words_before_its_description():
    texts = class_texts(["lost_card", "topUp", "3"], {"LOST_CARD": "It is gone", "3": "Other"})
    assert texts == ["lost card: It is gone", "top Up", "Other"]


def test_a_bound_on_a_comparison_is_refused(tmp_path):
    with pytest.raises(DeferralError, match="a blank bundle's refits make none"):
        FitRequest.from_flags({"classes": ["a", "b"], "input": "text", "time_limit": 5, "store": str(tmp_path)})
