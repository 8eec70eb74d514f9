"""Inputs that are nearly the same stay in one split, whatever their kind."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from training.data import DataOptions, load_dataset

CASES, VERSIONS = 100, 3
CASE = np.arange(CASES).repeat(VERSIONS)


def words(random, count):
    return [f"w{each}" for each in random.zipf(1.2, count) % 5000]


def edited(random):
    texts = [words(random, 25) for _ in range(CASES)]
    return {"text": [" ".join([*texts[case][:12], f"edit{row}", *texts[case][13:]]) for row, case in enumerate(CASE)]}


def forwarded(random):
    texts, footer = [" ".join(words(random, 40)) for _ in range(CASES)], " ".join(words(random, 60))
    heads = ["", "Fwd: please see below. ", "RE: Fwd: any news?\n> "] * CASES
    return {"text": [f"{head}{texts[case]}\n{footer}" for head, case in zip(heads, CASE, strict=True)]}


def unspaced(random):
    texts = ["".join(map(chr, 0x4E00 + random.integers(2000, size=30))) for _ in range(CASES)]
    return {"text": [texts[case] + chr(0x4E00 + row) for row, case in enumerate(CASE)]}


def remeasured(random):
    numbers = random.normal(size=(CASES, 8))[CASE] + 0.02 * random.normal(size=(len(CASE), 8))
    return {f"x{n}": 10.0**n * each for n, each in enumerate(numbers.T)} | {"shop": np.array([*"abcd"])[CASE % 4]}


def saved_again(random):
    pictures = [Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)) for _ in range(CASES)]

    def saved(case, side):
        pictures[case].resize((side, side)).save(file := io.BytesIO(), "JPEG", quality=95)
        return file.getvalue()

    return {"image": list(map(saved, CASE, [64, 80, 96] * CASES))}


@pytest.fixture
def load(tmp_path):
    def load(columns, options=None, **more):
        pd.DataFrame({"label": CASE % 2} | columns | more).to_parquet(path := tmp_path / "data.parquet")
        return load_dataset((options or DataOptions()).model_copy(update={"data": str(path)}))

    return load


def parted(dataset):
    return int((pd.Series(dataset.splits).groupby(CASE).nunique() > 1).sum())


@pytest.mark.parametrize("make", [edited, forwarded, unspaced, remeasured, saved_again])
def test_versions_of_one_input_share_a_split_and_other_inputs_stay_free(load, make):
    columns = make(np.random.default_rng(0))
    dataset = load(columns)
    assert dataset.drawn_groups.tolist() == (CASE * VERSIONS).tolist()
    assert (parted(dataset), len(dataset.rows("test"))) == (0, 60)
    assert "300 rows have a near-duplicate" in " ".join(dataset.notices)


def test_a_template_that_much_of_the_traffic_follows_is_no_near_duplicate(load):
    dataset = load(
        {"text": [f"Alert: disk {'full' if case % 2 else 'slow'} on host{n}" for n, case in enumerate(CASE)]}
    )
    assert len(np.unique(dataset.drawn_groups)) == len(CASE)


@pytest.mark.parametrize("cases_in_a_class", [1, 2])
def test_a_class_of_few_patterns_has_each_of_them_in_training(load, cases_in_a_class):
    random, pattern = np.random.default_rng(0), np.arange(30).repeat(12)
    points = random.normal(size=(30, 8))[pattern] + 0.01 * random.normal(size=(len(pattern), 8))
    dataset = load({f"x{n}": each for n, each in enumerate(points.T)}, label=pattern // cases_in_a_class)
    assert len(set(pattern[dataset.rows("train")])) == 30
    assert len(set(dataset.labels[dataset.rows("test")])) == len(dataset.classes)


def test_the_datas_own_splits_are_kept_and_their_leak_is_named(load):
    dataset = load(edited(np.random.default_rng(0)), split=["train", "validation", "test"] * CASES)
    assert dataset.splits.tolist() == [0, 1, 2] * CASES
    assert "100 of the data's 100 test rows nearly repeat" in " ".join(dataset.notices)
