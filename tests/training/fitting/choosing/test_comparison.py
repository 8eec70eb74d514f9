"""What a fit with no flags compares, prints and repeats."""

import contextlib
import io
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pytest

from model_store.errors import DeferralError
from model_store.store import Store
from tests.kit import samples
from tests.kit.samples import fitted, saved, table, texts, with_splits
from training.config import FitConfig
from training.data import DataOptions, load_dataset
from training.embedding.embeddings import Embeddings
from training.fit import main
from training.fitting.choosing.candidates import LARGER_FOR_IMAGES, LARGER_FOR_TEXTS, MULTILINGUAL, short_list
from training.fitting.choosing.search import CandidateSearch


def of_kind(kind, folder):
    return samples.images(folder) if kind == "images" else {"table": table, "texts": texts}[kind](100)


@pytest.fixture(scope="module", params=["table", "texts", "images"])
def first(request, tmp_path_factory, tiny_hub):
    folder = tmp_path_factory.mktemp(request.param)
    flags = ["--data", saved(of_kind(request.param, folder), folder), "--store", str(folder / "models")]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(flags)
    store = Store(folder / "models")
    return SimpleNamespace(flags=flags, printed=printed.getvalue(), store=store, bundle=store.open("default"))


def test_it_prints_each_candidates_figures_and_marks_the_winner(first):
    lines = re.findall(r"^([* ]) (\S.*?) +([\d.]+)% +([\d.]+) +([\d.]+)$", first.printed, re.MULTILINE)
    record = first.bundle.manifest.recipe["comparison"]
    assert len(lines) == len(record["candidates"]) >= 3
    assert [name for mark, name, *_ in lines if mark == "*"] == [record["winner"]]
    assert sum("asm_plus" in name for _, name, *_ in lines) == 1
    for (_, *shown), kept in zip(lines, record["candidates"], strict=True):
        assert [shown[0], *map(float, shown[1:])] == pytest.approx([*kept.values()], abs=0.051)
        assert kept["latency_ms"] > 0
    assert first.bundle.manifest.held_out.model_accuracy > 0.6


def test_the_printed_flags_repeat_the_winners_graph_and_compare_nothing(first, capsys):
    flags = shlex.split(re.search("The winner's flags: (.*)", first.printed)[1])
    main([*first.flags, *flags, "--name", "repeated"])
    repeated = first.store.open("repeated")
    assert repeated.model_path.read_bytes() == first.bundle.model_path.read_bytes()
    assert "comparison" not in repeated.manifest.recipe
    assert "candidates" not in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["table", "texts", "images"])
def test_asm_plus_is_on_the_list_exactly_where_there_are_answers(kind, tmp_path):
    frame = of_kind(kind, tmp_path)
    for rows, wanted in ((frame, [True]), (frame.drop(columns="expert"), [])):
        config = FitConfig(data=DataOptions(data=saved(rows, tmp_path)))
        found = short_list(config, load_dataset(config.data))
        assert [each.required for each in found if each.config(config).loss_name == "asm_plus"] == wanted


def test_a_multilingual_encoder_is_on_the_list_only_for_foreign_texts(tmp_path):
    for suffix in ("", " señor"):
        config = FitConfig(data=DataOptions(data=saved(texts().assign(text=texts().text + suffix), tmp_path)))
        archs = [each.flags.get("arch") for each in short_list(config, load_dataset(config.data))]
        assert (MULTILINGUAL in archs) == bool(suffix)


@pytest.mark.parametrize("better", [True, False])
def test_the_larger_encoders_are_paired_only_if_they_are_better_together(
    better, tmp_path, tiny_hub, untimed, monkeypatch
):
    monkeypatch.setattr("training.fitting.choosing.judging.better_together", lambda *_: better)
    with tiny_hub.only(tiny_hub.text, *LARGER_FOR_TEXTS):
        found = fitted(texts(60).drop(columns="expert"), tmp_path, folds=1).comparison
    assert not found["left_out"]
    assert ("all-mpnet-base-v2 + e5-base-v2, blend" in [each["name"] for each in found["candidates"]]) == better


@pytest.mark.parametrize("flags", [{"loss": "ce"}, {"arch": "linear"}, {"head": ["kernel"]}], ids=str)
def test_a_fit_that_is_told_does_just_that(flags, tmp_path):
    fit = fitted(table(60), tmp_path, **flags)
    assert flags.items() <= fit.model.config.recipe().items()
    assert not fit.model.notes
    assert "candidates" not in fit.said
    with pytest.raises(DeferralError, match=f"--time-limit is for comparing candidates, and --{next(iter(flags))}"):
        fitted(table(60), tmp_path, time_limit=5, **flags)


def test_a_repeat_neither_compares_nor_embeds_and_other_data_is_compared_afresh(
    tmp_path, tiny_hub, untimed, monkeypatch
):
    frame, rows = samples.images(tmp_path).drop(columns="expert"), np.arange(60)
    with tiny_hub.only(tiny_hub.image, LARGER_FOR_IMAGES):
        first = fitted(frame, tmp_path)
    first.publish()
    embedded, computed = [], Embeddings._computed
    with monkeypatch.context() as patch:
        patch.setattr(CandidateSearch, "run", lambda _: pytest.fail("compared again"))
        patch.setattr(Embeddings, "_computed", lambda self, rows: embedded.extend(rows) or computed(self, rows))
        again = fitted(frame, tmp_path)
        np.testing.assert_array_equal(again.model.score(rows).gain, first.model.score(rows).gain)
    assert again.model.network.frozen_key
    assert not embedded
    assert "compared for default@1" in again.said
    assert again.comparison == first.comparison
    other = fitted(frame[:50], tmp_path)
    assert "Comparing candidates" in other.said
    assert other.comparison["key"] is None  # The larger network couldn't be loaded, so a repeat must try it again.


@pytest.mark.parametrize("make", [table, texts])
def test_test_rows_have_no_part_in_the_choice(make, tmp_path, tiny_hub, untimed):
    frame, rows = with_splits(make(100)), np.arange(100)
    other = frame.copy()
    tested = other.split == "test"
    other.loc[tested, ["label", "expert"]] = other.loc[tested, ["label", "expert"]].to_numpy()[::-1]
    one, two = fitted(frame, tmp_path), fitted(other, tmp_path)
    assert one.model.held_out(0.1).model_accuracy > two.model.held_out(0.1).model_accuracy
    assert one.comparison | {"key": ""} == two.comparison | {"key": ""}
    np.testing.assert_equal(vars(one.model.score(rows)), vars(two.model.score(rows)))


def test_choosing_on_noise_states_no_more_confidence_than_chance(tmp_path, untimed):
    """There are enough columns for a head to learn its rows by heart."""
    stated = []
    for seed in range(3):
        random = np.random.default_rng(seed)
        frame = table(150, seed)[["label"]].assign(**{f"x{n}": random.normal(size=150) for n in range(60)})
        stated.append(fitted(frame, tmp_path, seed=seed).model.test.confidence.mean())
    assert np.mean(stated) == pytest.approx(1 / 3, abs=0.08)
