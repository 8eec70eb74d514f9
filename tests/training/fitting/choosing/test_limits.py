"""A comparison that is short of time, of a quick candidate or of a download."""

import re
import shlex
import sys

import pandas as pd
import pytest
import torch

from model_store.errors import DeferralError
from tests.kit import samples
from tests.kit.samples import fitted, saved, table, texts
from tests.kit.tickets import tickets
from training.data import DataOptions, load_dataset
from training.embedding.embeddings import Embeddings
from training.fit import main, parser
from training.fitting.choosing.candidates import LARGER_FOR_TEXTS, Candidate
from training.fitting.row_division import sampled

pytestmark = pytest.mark.usefixtures("untimed", "tiny_hub")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))


def test_with_no_time_the_first_and_asm_plus_are_still_fitted_and_the_rest_are_named(tmp_path):
    fit = fitted(table(60), tmp_path, time_limit=1e-6)
    assert fit.candidates == ["linear", "network, asm_plus"]
    assert fit.comparison["left_out"]
    assert all(f"Left out {name}: the time ran out." in fit.said for name in fit.comparison["left_out"])


def test_a_slow_first_encoder_gets_a_sample_of_the_train_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(Embeddings, "seconds_per_row", 10.0)
    monkeypatch.setattr("training.fitting.choosing.search._FEWEST_SAMPLED", 10)
    frame = samples.with_splits(texts(500)).drop(columns="expert").drop_duplicates("text")
    fit = fitted(frame, tmp_path, time_limit=2500, folds=1)
    dataset = fit.model.rows.dataset
    train = fit.comparison["options"]["max_rows"]
    assert (len(dataset.rows("train")), len(dataset.rows("validation"))) == (train, train // 4) == (120, 30)
    assert f"There is time for only {train} train rows" in fit.said
    assert fit.comparison["flags"].endswith(f"--max-rows {train}")
    assert len(dataset.rows("test")) == (frame.split == "test").sum()


def test_a_candidate_with_no_encoder_keeps_all_the_rows():
    assert Candidate("", {"head": ("ngrams",)}).on_sample(50).flags == {"head": ("ngrams",)}
    assert Candidate("", {"arch": "hf:any"}).on_sample(50).flags == {"arch": "hf:any", "max_rows": 50}


def test_a_sample_keeps_scarce_answers(tmp_path):
    frame = table(400)
    frame["expert"] = frame.expert.where(frame.index % 20 == 0)
    dataset = load_dataset(DataOptions(data=saved(frame, tmp_path)))
    sample = sampled(dataset, 80, 0)
    assert len(sample.rows("train")) == 80
    assert {row for row in dataset.rows("train") if row % 20 == 0} <= set(sample.rows("train"))


def test_a_candidate_that_runs_out_of_memory_is_only_left_out(tmp_path, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("training.heads.trees.Trees.fit", exhausted)
    comparison = fitted(table(60).drop(columns="expert"), tmp_path).comparison
    assert (comparison["winner"], comparison["left_out"]) == ("linear", {"blend with trees": "the memory ran out"})


def test_a_machine_that_cannot_load_lightgbm_still_gets_a_model(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    comparison = fitted(table(60).drop(columns="expert"), tmp_path).comparison
    assert comparison["winner"] == "linear"
    assert comparison["left_out"]["blend with trees"].startswith("can't load LightGBM")


def test_answers_on_test_rows_alone_need_no_flag(tmp_path):
    frame = samples.with_splits(table(120))
    frame["expert"] = frame.expert.where(frame.split == "test")
    fit = fitted(frame, tmp_path, time_limit=1e-6)
    assert fit.candidates == ["linear"]
    assert fit.model.held_out(0.1).expert_accuracy > 0.5


def test_a_larger_encoder_that_would_overrun_is_left_out_with_the_limit_that_it_needs(tmp_path, tiny_hub, monkeypatch):
    monkeypatch.setattr(Embeddings, "seconds_per_row", property(lambda self: 50 * (self.network.layout.inner > 32)))
    frame = texts(60).drop(columns="expert")
    with tiny_hub.only(tiny_hub.text, LARGER_FOR_TEXTS[0]):
        why = fitted(frame, tmp_path).comparison["left_out"]["e5-base-v2, blend"]
        advised = int(re.fullmatch(r"it needs --time-limit (\d+)", why)[1])
        fit = fitted(frame, tmp_path, time_limit=advised)
    assert "e5-base-v2, blend" in fit.candidates
    # The other one can't be downloaded, which ends nothing.
    assert list(fit.comparison["left_out"]) == ["all-mpnet-base-v2, blend"]
    assert "Left out all-mpnet-base-v2, blend: can't load" in fit.said
    assert "needs no download" not in fit.said


def test_a_latency_that_none_meets_is_an_error_and_nothing_is_published(tmp_path):
    data = saved(table(60).drop(columns="expert"), tmp_path)
    with pytest.raises(SystemExit, match=r"no candidate is within --max-latency-ms 0.5. .* 1.00 ms: --head linear"):
        main(["--data", data, "--max-latency-ms", "0.5", "--store", str(tmp_path / "models")])
    assert not [path for path in (tmp_path / "models").rglob("*") if path.is_file()]


def test_a_candidate_over_the_latency_cannot_win(tmp_path, monkeypatch):
    frame = table(60).drop(columns="expert")
    usual = fitted(frame, tmp_path).comparison
    monkeypatch.setattr(
        "training.fitting.choosing.judging.latency_ms",
        lambda model, _: 1.2 if list(model.config.head) == usual["options"]["head"] else 1.0,
    )
    limited = fitted(frame, tmp_path, max_latency_ms=1.1).comparison
    assert limited["winner"] != usual["winner"]
    assert limited["left_out"] == {usual["winner"]: "it is slower than --max-latency-ms"}


@pytest.mark.parametrize("kind", ["images", "texts", "tickets", "two texts"])
def test_a_failed_download_names_flags_that_work_without_one(kind, tmp_path, tiny_hub):
    mixed = pd.DataFrame(tickets(120))
    frames = {"texts": texts(100), "tickets": mixed, "two texts": mixed[["subject", "body", "label", "expert"]]}
    frame = samples.images(tmp_path) if kind == "images" else frames[kind]
    with tiny_hub.only():
        with pytest.raises(DeferralError, match=r"can't load hf:.* needs no download") as refused:
            fitted(frame, tmp_path)
        advice = shlex.split(re.search(r"\. (--[^.]*) needs no download", str(refused.value))[1])
        quicker = {"epochs": 10, "batch_size": 8} if kind == "images" else {"folds": 1}
        model = fitted(frame, tmp_path, **vars(parser().parse_args(advice)), **quicker).model
    assert model.held_out(0.1).model_accuracy > 0.6
