"""The command and the pipeline, on digits."""

import contextlib
import io
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pandas as pd
import pytest

from model_store.rule import defers, system_cost
from model_store.runtime import Runtime
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions, encoded_array, load_dataset, with_specialist
from training.fit import main, parser
from training.fitting.pipeline import fit
from training.fitting.request import FitRequest
from training.losses import LOSSES

BLANK = ["--classes", "cat", "dog", "--input", "image"]  # It is published as any bundle is, with no export.


@pytest.fixture(scope="module")
def default_fit(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["--store", str(store.root)])
    return store, output.getvalue()


@pytest.fixture(scope="module")
def digits_table():
    digits = load_dataset(DataOptions())
    return pd.DataFrame({"image": list(digits.inputs.raw(range(600))), "label": digits.labels[:600]})


def fitted(**settings):
    return fit(FitConfig(device="cpu", **settings), Store("unused"))


def test_the_default_fit_says_its_expert_is_simulated_and_shows_the_alternatives(default_fit):
    store, output = default_fit
    assert store.open("default").manifest.expert.simulated
    for phrase in ("expert is simulated", "model alone", "expert alone", "tuned confidence threshold", "default@1"):
        assert phrase in output


def test_held_out_figures_are_those_of_the_exported_graph(default_fit):
    bundle = default_fit[0].open("default")
    manifest, options = bundle.manifest, DataOptions(**bundle.manifest.recipe["data"])
    _, classes, accuracy = manifest.expert.name.split(":")
    dataset = with_specialist(load_dataset(options), int(classes), float(accuracy), options.seed)
    test = dataset.rows("test")
    scores = Runtime(bundle.model_path, "cpu").score(encoded_array(dataset, manifest.input)[test])
    cost = system_cost(defers(scores.gain, 0.1), scores.labels == dataset.labels[test], dataset.expert_right[test], 0.1)
    assert manifest.held_out.system_cost["deferral"] == pytest.approx(cost)
    np.testing.assert_allclose(manifest.held_out.gain_percentiles, np.percentile(scores.gain, range(101)), atol=1e-4)
    # This fit chooses the threshold, whose gain only falls as the top score rises.
    assert np.diff(scores.gain[scores.own_probabilities.max(1).argsort()]).max() < 1e-6


def test_the_graph_keeps_its_contract_and_no_paths(default_fit):
    path = default_fit[0].open("default").model_path
    graph = onnx.load(path).graph
    found = {
        value.name: (value.type.tensor_type.elem_type, [d.dim_value or None for d in value.type.tensor_type.shape.dim])
        for value in [*graph.input, *graph.output]
    }
    assert found == {
        "input": (onnx.TensorProto.UINT8, [None, 8, 8, 3]),
        **dict.fromkeys(["probabilities", "own_probabilities"], (onnx.TensorProto.FLOAT, [None, 10])),
        "skill": (onnx.TensorProto.FLOAT, [None, 1]),
        "lean": (onnx.TensorProto.FLOAT, [None, 1, 10]),
        **dict.fromkeys(["confidence", "expert_accuracy", "gain", "unfamiliarity"], (onnx.TensorProto.FLOAT, [None])),
    }
    assert b".py" not in path.read_bytes()


def test_the_same_seed_gives_the_same_graph_and_a_later_version_waits(default_fit, tmp_path, capsys):
    store = Store(shutil.copytree(default_fit[0].root, tmp_path / "store"))
    main(["--store", str(store.root)])
    assert store.open("default@2").model_path.read_bytes() == store.open("default@1").model_path.read_bytes()
    assert "deferral models promote default@2" in capsys.readouterr().out
    assert store.promoted("default") == 1
    main(["--store", str(store.root), *BLANK, "--promote"])
    assert store.promoted("default") == 3


def test_the_seed_reaches_both_the_split_and_the_training():
    config = FitRequest.from_flags(vars(parser().parse_args(["--seed", "1"])))
    assert (config.seed, config.data.seed) == (1, 1)
    gains = [fitted(seed=seed, epochs=1, calibration="none").score(np.arange(20)).gain for seed in (0, 1)]
    assert (gains[0] != gains[1]).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_default_fit_defers_some_digits_and_gains_by_it(seed):
    model = fitted(data=DataOptions(seed=seed), seed=seed)
    figures, scores = model.held_out(0.1), model.tuning_scores
    assert 0.05 <= figures.deferral_rate <= 0.4
    assert figures.system_cost["deferral"] < min(figures.system_cost[name] for name in ("model_alone", "expert_alone"))
    if model.gain_head.overrides:
        assert figures.system_cost["deferral"] == pytest.approx(figures.system_cost["confidence_threshold"])
    else:
        assert figures.system_cost["deferral"] < figures.system_cost["confidence_threshold"]
        np.testing.assert_array_equal(scores.gain, scores.expert_accuracy - scores.confidence)


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_learns_to_classify(loss):
    assert fitted(loss=loss, arch="mlp", epochs=15, calibration="none").held_out(0.1).model_accuracy > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"loss": "sova", "calibration": "none"},
        {"folds": 2},
        {"loss": "plain", "calibration": "none"},
        {"rule": "chow", "folds": 1},
    ],
    ids=str,
)
def test_rows_where_the_expert_was_not_asked_are_not_its_errors(settings, digits_table, tmp_path):
    answers = digits_table.label.astype(str).where(digits_table.index % 3 == 0)
    digits_table.assign(expert=answers).to_parquet(tmp_path / "rows.parquet")
    model = fitted(data=DataOptions(data=str(tmp_path / "rows.parquet")), arch="linear", **settings)
    assert model.score(model.rows.dataset.rows("test")).expert_accuracy.mean() > 0.85
    assert model.held_out(0.1).expert_accuracy == 1


def test_test_rows_have_no_part_in_the_model(digits_table, tmp_path):
    split = np.resize(["train", "train", "validation", "test"], len(digits_table))
    # An expert who never differed from the labels would be taken for their source.
    answers, gains = (digits_table.label + (digits_table.index % 7 == 0)) % 10, []
    for shift in (0, 1):
        labels = (digits_table.label + shift * (split == "test")) % 10
        digits_table.assign(label=labels, expert=answers, split=split).to_parquet(tmp_path / "rows.parquet")
        model = fitted(data=DataOptions(data=str(tmp_path / "rows.parquet")), arch="linear", epochs=5)
        gains.append(model.score(np.arange(len(split))).gain)
    np.testing.assert_array_equal(*gains)


def test_data_with_no_answers_needs_no_flag_and_a_loss_that_needs_them_gets_advice(digits_table, tmp_path):
    digits_table.to_parquet(tmp_path / "rows.parquet")
    with pytest.raises(SystemExit, match="--loss plain --rule chow"):
        main(
            [
                "--data",
                str(tmp_path / "rows.parquet"),
                "--arch",
                "linear",
                "--loss",
                "asm_plus",
                "--store",
                str(tmp_path),
            ]
        )
    data = DataOptions(data=str(tmp_path / "rows.parquet"))
    for advised in ({}, {"loss": "plain", "rule": "chow"}):
        model = fitted(data=data, arch="linear", epochs=1, **advised)
        assert (model.expert.kind, model.config.loss_name, model.config.rule_name) == ("none", "plain", "chow")
        assert (model.score(np.arange(5)).expert_accuracy == 1).all()


def test_an_interrupted_fit_leaves_no_bundle(tmp_path, monkeypatch):
    def interrupt(path):
        raise KeyboardInterrupt

    monkeypatch.setattr("model_store.bundle.flush_to_disk", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["--store", str(tmp_path), *BLANK])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--c0 nan", "--c0 nan: input should be a finite"),
        ("--c0 -1", "--c0 -1: input should be greater"),
        ("--c0 1", "give --train-c0"),
        ("--train-c0 1", "--train-c0 1: input should be less"),
        ("--epochs 0", "--epochs 0"),
        ("--seed -1", "--seed -1"),
        ("--image-size 0", "--image-size 0"),
        ("--arch vgg", "choose from linear"),
        ("--arch torchvision:nothing", "has no classifier 'nothing'"),
        ("--arch timm:nothing", "can't load timm:nothing"),
        ("--freeze", "needs a pretrained network"),
        ("--loss plain --rule loss", "--rule loss needs"),
        ("--expert specialist:5:94", "accuracy from 0 to 1"),
        ("--expert model:absent", "no model 'absent'"),
        ("--base resnet18", "--base must be"),
        ("--base timm:resnet18 --loss ce", "can't be used with --loss"),
        ("--base timm:resnet18 --expert model:big", "add --data"),
        ("--name a/b", "can't name a model"),
    ],
)
def test_a_mistake_ends_in_one_line_that_names_it(flags, message, tmp_path):
    with pytest.raises(SystemExit, match=message) as stopped:
        main([*flags.split(), "--store", str(tmp_path)])
    assert "\n" not in str(stopped.value)
    assert list(tmp_path.iterdir()) == []


def test_without_the_extra_it_says_what_to_install():
    script = "import sys, runpy; sys.modules['torch'] = None; runpy.run_module('training.fit', run_name='__main__')"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stderr == "error: torch isn't installed; in Deferral's folder, run `pip install '.[train]'`\n"


def test_a_fit_names_its_device_first(default_fit):
    assert default_fit[1].startswith(("Device: cpu (CUDA can't be used: ", "Device: cuda:0 ("))


def test_a_store_that_cannot_be_written_ends_a_fit_before_it_reads_the_data(tmp_path):
    (tmp_path / "models").touch()
    (tmp_path / "empty.csv").touch()
    with pytest.raises(SystemExit, match=r"can't publish to .*models/default: Not a directory"):
        main(["--store", str(tmp_path / "models"), "--data", str(tmp_path / "empty.csv")])
