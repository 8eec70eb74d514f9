"""The command, end to end, on tables of flat colours."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions
from training.fitting import pipeline
from training.papers import cells
from training.papers.grid import SETTINGS, Grid
from training.papers.measures import mean_and_error
from training.reproduce import main
from training.trainer.loop import TrainingRun

CLASSES = 50  # As many as Liu's CIFAR-100 expert knows.


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(0)
    colours, rows = random.integers(256, size=(CLASSES, 3)), []
    for index in range(6 * CLASSES):
        label, file = index % CLASSES, io.BytesIO()
        pixels = np.clip(colours[label] + random.normal(0, 20, (8, 8, 3)), 0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(file, "PNG")
        rows.append({"image": file.getvalue(), "label": label, "expert": label if random.random() < 0.4 else 0})
    path = tmp_path_factory.mktemp("data") / "colours.parquet"
    pd.DataFrame(rows).to_parquet(path)
    return str(path)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    torch.manual_seed(0)
    timm.models.save_for_hf(timm.create_model("test_resnet", num_classes=3), folder, safe_serialization=True)
    return f"timm:local-dir:{folder}"


@pytest.fixture
def reproduce(table, backbone, tmp_path, capsys):
    def run(command, data=table):
        network = ["--arch", "linear"] if "gpu" in command else ["--arch", backbone, "--image-size", "8"]
        experiment, *flags = command.split()
        usual = {"--epochs": "1", "--seeds": "1", "--output": str(tmp_path)}
        usual |= dict.fromkeys(("--cifar10", "--cifar100", "--cifar10h"), data)
        flags += [f"{flag}={value}" for flag, value in usual.items() if flag not in flags]
        main([experiment, *network, *flags])
        return capsys.readouterr().out

    return run


@pytest.fixture
def trained(monkeypatch):
    """The config of every classifier that is trained."""
    configs = []

    def fit(config, *rest):
        configs.append(config)
        return pipeline.fit(config, *rest)

    monkeypatch.setattr(cells, "fit", fit)
    return configs


def rows_named(name, output):
    """The means in each table's row of that name."""
    lines = [line.split("|")[2:-1] for line in output.splitlines() if re.match(rf"\| {re.escape(name)} +\|", line)]
    return [[float(text.split()[0]) for text in line] for line in lines]


def test_liu_prints_what_separate_fits_give_and_draws_figure_1(reproduce, table, backbone, tmp_path):
    output = reproduce("liu --losses ce --costs 0.1 --seeds 2")
    assert "Leaving out cifar10-augmented" in output
    assert output.count("system error; mean (standard error) of 2 seeds") == 3
    same = {"arch": backbone, "freeze": True, "image_size": 8, "epochs": 1, "loss": "ce", "calibration": "none"}
    configs = [
        FitConfig(data=DataOptions(data=table, seed=seed), expert="specialist:50:0.75", seed=seed, **same)
        for seed in (0, 1)
    ]
    alone = [pipeline.fit(config, Store(tmp_path)).held_out(0.1) for config in configs]
    expected = np.mean([[one.system_cost["deferral"], 100 - 100 * one.deferral_rate] for one in alone], 0)
    assert [row[0] for row in rows_named("ce", output)[3:5]] == pytest.approx(expected, abs=0.006)
    assert Image.open(tmp_path / "liu.png").width > 1000


def test_the_gpu_preset_follows_the_papers_recipes(reproduce, trained):
    reproduce("liu --preset gpu --losses ova_plus --costs 0.2")
    assert [(config.preset, config.augment) for config in trained] == [
        ("liu-cifar100", None),
        ("liu-cifar100", None),
        ("liu-cifar10", True),
        ("liu-cifar10", False),
    ]
    assert Grid(preset="gpu").config(SETTINGS["cifar100-94"], 0).arch_name == "wrn28"


def test_an_interrupted_grid_resumes_inside_its_cell_and_ends_the_same(reproduce, trained, tmp_path, monkeypatch):
    command = "liu --preset gpu --settings cifar100-94 --losses asm --costs 0.1 0.2 --epochs 2"
    whole = reproduce(f"{command} --output {tmp_path / 'whole'}")
    epochs, run_epoch = [], TrainingRun._epoch

    def epoch(run, model, number, on_step):
        epochs.append(number)
        if len(epochs) == 4:
            raise KeyboardInterrupt
        return run_epoch(run, model, number, on_step)

    monkeypatch.setattr(TrainingRun, "_epoch", epoch)
    with pytest.raises(SystemExit, match="130"):
        reproduce(command)
    assert rows_named("asm", reproduce(command)) == rows_named("asm", whole) != []
    assert epochs == [0, 1, 0, 1, 1]
    assert not list((tmp_path / "checkpoints").iterdir())


def test_cells_follow_the_content_of_the_data_and_not_its_path(reproduce, trained, table, tmp_path):
    command, copy = "defaults --preset gpu --settings cifar10h", str(tmp_path / "copy.parquet")
    first = reproduce(command)
    pd.read_parquet(table).to_parquet(copy)
    assert (reproduce(command, copy), len(trained)) == (first, 1)
    pd.read_parquet(table).eval("expert = label").to_parquet(copy)
    assert rows_named("expert alone", reproduce(command, copy)) == [[2, 5, 10, 20, 30, 13.4]]


def test_swap_and_defaults_share_their_cells(reproduce, trained):
    output = reproduce("swap --costs 0.1 0.4 --expert column")
    assert [config.c0 for config in trained] == [0.1, 0.4]
    assert [row[0] for row in rows_named("difference", output)] == [0, 0]
    defaults = reproduce("defaults --settings cifar100-94 --costs 0.1 0.4 --expert column")
    assert rows_named("deferral", defaults) == rows_named("trained at 0.1", output)[1:]
    assert len(trained) == 2


def test_the_specialist_curves_train_each_classifier_once(reproduce, trained, tmp_path):
    output = reproduce("specialist --preset gpu --settings cifar10 --costs 0.1")
    assert "a reconstruction" in output
    assert len(re.findall(r"^\| (cost-sensitive|\w+ \+)", output, re.MULTILINE)) == 2 * 11
    losses = [("css", 0.1), ("cs_ova", 0.1), ("css", 0), ("cs_ova", 0), ("sova", 0), ("plain", 0)]
    assert [(config.loss, config.loss_cost) for config in trained] == losses
    assert (tmp_path / "specialist.png").exists()


def test_adaptive_inference_defers_to_a_larger_model_that_is_fitted_once(reproduce, trained, tmp_path):
    command = "adaptive --preset gpu --expert-arch mlp --losses sova --costs 0 0.3"
    output = reproduce(command)
    assert reproduce(command) == output
    assert [(config.arch, config.expert[:6]) for config in trained] == [("mlp", "column"), ("linear", "model:")]
    deferred = rows_named("SOvA + threshold", output)[1]
    assert deferred[0] > deferred[1]
    assert (tmp_path / "adaptive.png").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("liu --settings cifar10-augmented", "can't learn from augmented images"),
        ("liu --losses sova", "doesn't train sova"),
        ("liu --costs 0.1 1", "--costs 1: input should be less"),
        ("liu --seeds 0", "--seeds 0"),
        ("liu --preset gpu --fine-tune", "--fine-tune is for the cpu preset"),
        ("swap --cifar100 nowhere.parquet", "no file or folder"),
    ],
)
def test_a_grid_that_cannot_run_says_why(reproduce, command, message):
    with pytest.raises(SystemExit, match=message):
        reproduce(command)


def test_a_damaged_cell_is_named(reproduce, tmp_path):
    reproduce("defaults --preset gpu --settings cifar10h")
    [path] = (tmp_path / "cells").iterdir()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(SystemExit, match=f"{path.name} is damaged"):
        reproduce("defaults --preset gpu --settings cifar10h")


def test_the_standard_error_is_that_of_the_mean():
    assert mean_and_error([1, 2, 6]) == "3.00 (1.53)"
    assert mean_and_error([-0.001]) == "0.00"
