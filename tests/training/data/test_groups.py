"""Copies of an input, and rows of one group, stay in one split."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from training.data import DataError, DataOptions, load_dataset
from training.data.dataset import LEFT_OUT, SPLITS, Source
from training.data.splits import assign_splits


@pytest.fixture
def load(tmp_path):
    def load(*tables, **options):
        names = [str(tmp_path / f"{number}.csv") for number in range(len(tables))]
        for table, name in zip(tables, names, strict=True):
            table.to_csv(name, index=False)
        return load_dataset(DataOptions(data=names[0], more_data=names[1:], **options))

    return load


def table(inputs):
    inputs = np.asarray(inputs)
    return pd.DataFrame({"x": inputs + 0.5, "label": inputs % 2})


def parted(dataset, keys):
    used = dataset.splits != LEFT_OUT
    return int((pd.Series(dataset.splits[used]).groupby(np.asarray(keys)[used]).nunique() > 1).sum())


def sizes(dataset):
    return [len(dataset.rows(split)) for split in SPLITS]


def test_a_row_for_each_annotator_stays_in_one_split_however_it_is_spelt(load):
    inputs = np.tile(np.arange(60), 5)
    dataset = load(table(inputs).assign(shop=np.repeat(["north", "North", " north", "NORTH", "north"], 60)))
    assert (parted(dataset, inputs), sizes(dataset)) == (0, [180, 60, 60])
    assert dataset.groups.tolist() == inputs.tolist()
    assert "The 300 rows hold 60 different inputs" in " ".join(dataset.notices)


def test_one_image_under_two_names_is_one_input(load, tmp_path, png):
    for number in range(60):
        (tmp_path / f"{number}.png").write_bytes(png(number // 2))
    dataset = load(pd.DataFrame({"image": [f"{n}.png" for n in range(60)], "label": np.arange(60) // 30}))
    assert (parted(dataset, np.arange(60) // 2), sizes(dataset)) == (0, [36, 12, 12])


def test_a_group_column_is_no_feature_and_copies_tie_its_groups(load):
    inputs, patients = np.arange(200), [f"p{n // 4}" for n in range(196)] + [""] * 4
    inputs[4] = 0
    dataset = load(table(inputs).assign(Patient=patients), group_column="patient")
    assert dataset.groups.tolist() == [0] * 8 + [n // 4 * 4 for n in range(8, 196)] + [196, 197, 198, 199]
    assert parted(dataset, dataset.groups) == 0
    assert [each.name for each in dataset.inputs.default_spec().features] == ["x"]


@pytest.mark.parametrize(("column", "message"), [("site", "makes 2 of the 3 groups"), ("ward", "no column 'ward'")])
def test_a_group_column_that_cannot_be_used_is_refused(load, column, message):
    with pytest.raises(DataError, match=message):
        load(table(range(40)).assign(site=["a", "b"] * 20), group_column=column)


def test_held_out_copies_in_the_datas_own_splits_are_left_out(load):
    inputs = [*range(30), 0, *range(30, 39), 1, 30, *range(40, 48)]
    dataset = load(table(inputs).assign(split=["train"] * 30 + ["val"] * 10 + ["test"] * 10))
    assert np.flatnonzero(dataset.splits == LEFT_OUT).tolist() == [30, 40, 41]
    assert "3 validation or test rows are left out" in " ".join(dataset.notices)


def test_own_splits_that_hold_out_nothing_new_are_drawn_again(load):
    inputs = np.tile(np.arange(50), 3)
    dataset = load(table(inputs).assign(split=np.repeat(SPLITS, 50)))
    assert (parted(dataset, inputs), sizes(dataset)) == (0, [30, 10, 10])


def test_later_data_moves_no_earlier_row_and_leaks_none(load):
    both = load(table(range(100)), table(range(50, 150)))
    assert both.splits[:100].tolist() == load(table(range(100))).splits.tolist()
    assert parted(both, [*range(100), *range(50, 150)]) == 0
    assert LEFT_OUT not in both.splits[150:]


def test_a_very_common_input_is_trained_on(load):
    dataset = load(table([0] * 500 + list(range(1, 50))))
    assert sizes(dataset) == [529, 10, 10]


def test_too_few_inputs_to_keep_apart_get_a_warning(load):
    dataset = load(table(np.arange(100) % 4))
    assert sizes(dataset) == [60, 20, 20]
    assert "only 4 different inputs" in " ".join(dataset.notices)


def test_a_table_and_a_seed_give_the_split_that_they_always_have(load):
    assert load(table(range(40))).rows("test").tolist() == [5, 9, 12, 16, 26, 27, 37, 38]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=15, max_size=60), st.integers(0, 99))
def test_groups_of_any_sizes_fill_every_split_and_are_never_parted(counts, seed):
    random = np.random.default_rng(seed)
    names = random.permutation(np.repeat(np.arange(len(counts)), counts))
    groups, labels = np.unique(names, return_index=True)[1][names], random.integers(3, size=len(names))
    splits, _ = assign_splits(Source(None, list(map(str, labels))), labels, seed, groups, groups)
    assert set(splits) == {0, 1, 2}
    assert np.array_equal(splits, splits[groups])
