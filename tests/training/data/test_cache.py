import numpy as np
import pytest

from training.data import DataError
from training.data.cache import cached_array, temporary_array

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


def batches():
    return [ROWS[:3], np.asfortranarray(ROWS[3:])]


def test_an_array_is_computed_once_and_is_read_only():
    cached_array(["a"], 4, batches)
    array = cached_array(["a"], 4, lambda: pytest.fail("computed again"))
    assert np.array_equal(array, ROWS)
    assert not array.flags.writeable


def test_an_interrupted_run_leaves_nothing(cache):
    def interrupted():
        yield ROWS[:3]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_array(["a"], 4, interrupted)
    assert list((cache / "arrays").iterdir()) == []


def test_a_run_that_overlaps_another_never_sees_its_half():
    def overlapped():
        yield ROWS[:3]
        assert np.array_equal(cached_array(["a"], 4, batches), ROWS)
        yield ROWS[3:]

    assert np.array_equal(cached_array(["a"], 4, overlapped), ROWS)


@pytest.mark.parametrize("kept", [0, 20, -4])
def test_a_file_cut_short_is_computed_again(cache, kept):
    cached_array(["a"], 4, batches)
    (file,) = cache.rglob("*.npy")
    file.write_bytes(file.read_bytes()[:kept])
    assert np.array_equal(cached_array(["a"], 4, batches), ROWS)


def test_too_few_rows_are_not_kept():
    with pytest.raises(ValueError, match="expected 5 rows"):
        cached_array(["a"], 5, batches)


def test_a_cache_that_cant_be_written_names_its_variable(cache):
    cache.write_text("a file is in the way")
    with pytest.raises(DataError, match="DEFERRAL_CACHE"):
        cached_array(["a"], 4, batches)


def test_only_its_owner_can_read_the_cache_even_one_that_was_open(cache):
    (cache / "arrays").mkdir(0o755, parents=True)
    cached_array(["a"], 4, batches)
    assert [each.stat().st_mode & 0o777 for each in sorted(cache.rglob("*"))] == [0o700, 0o600]


@pytest.mark.parametrize("largest_mapped", [0, 1000])
def test_a_temporary_array_has_no_file_and_lasts_as_long_as_its_owner(cache, monkeypatch, largest_mapped):
    monkeypatch.setattr("training.data.cache._LARGEST_KEPT_MAPPED", largest_mapped)
    owner, key = np.zeros(1), [str(largest_mapped)]
    temporary_array(owner, key, 4, batches)
    array = temporary_array(owner, key, 4, lambda: pytest.fail("computed again"))
    assert (array[np.array([3, 0])].tolist(), list((cache / "arrays").iterdir())) == (ROWS[[3, 0]].tolist(), [])
    del owner
    assert not temporary_array(array, key, 4, lambda: [0 * ROWS]).any()
