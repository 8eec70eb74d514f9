import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from training.data.dataset import Source
from training.data.splits import assign_folds, assign_splits


def split(labels, seed=0, given=None):
    alone = np.arange(len(labels))
    return assign_splits(Source(None, list(map(str, labels)), splits=given), np.asarray(labels), seed, alone, alone)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 60), min_size=2, max_size=8).filter(lambda sizes: sum(sizes) >= 3), st.integers(0, 99))
def test_a_split_is_stratified_and_ignores_how_classes_are_numbered(sizes, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    splits, _ = split(labels, seed)
    assert set(splits) == {0, 1, 2}
    assert np.array_equal(splits, split(labels.max() - labels, seed)[0])
    if (splits == 0).sum() >= len(sizes):
        assert set(labels[splits == 0]) == set(labels)
    for label, size in enumerate(sizes):
        assert abs((splits[labels == label] == 2).sum() - 0.2 * size) <= 3


def test_the_seed_changes_the_split():
    assert not np.array_equal(split([0, 1] * 50, 0)[0], split([0, 1] * 50, 1)[0])


def test_missing_validation_rows_come_from_training_rows_alone():
    splits, (notice,) = split([0, 1] * 15, given=["train"] * 20 + ["test"] * 10)
    assert (np.bincount(splits[:20]).tolist(), set(splits[20:])) == ([16, 4], {2})
    assert "no validation rows, so 4 of" in notice


def test_large_data_holds_out_no_more_than_it_needs():
    assert np.bincount(split([0, 1] * 30_000)[0]).tolist() == [45_000, 5_000, 10_000]


def test_folds_keep_groups_whole_and_each_gets_its_share_of_a_small_stratum():
    groups = np.repeat(np.arange(40), np.random.default_rng(0).integers(1, 12, 40))
    folds = assign_folds(groups, groups % 8 == 0, 5, seed=0)
    assert len(set(zip(groups, folds, strict=True))) == 40
    assert set(folds[groups % 8 == 0]) == set(range(5))
