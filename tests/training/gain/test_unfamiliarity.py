import numpy as np
import pytest
import torch

from training.gain.unfamiliarity import OutOfRange, fitted_distance

KINDS = np.random.default_rng(0).normal(size=(6, 48))


def rows_of(kinds, count, random):
    noise = random.normal(size=(count, 48)) * random.lognormal(-1, 0.15, (count, 1))
    return torch.tensor(KINDS[random.choice(kinds, count)] + noise, dtype=torch.float32)


def fitted(x, groups=None, fresh=None):
    groups = np.unique(x.numpy(), axis=0, return_inverse=True)[1] if groups is None else groups
    return fitted_distance(slice(None), x, groups, np.ones(len(x), bool) if fresh is None else fresh, 0.01)


def flagged(distance, x):
    return float((distance(x) > 1).float().mean())


@pytest.mark.parametrize("count", [50, 300, 2000])
def test_it_flags_an_unseen_kind_and_about_one_familiar_row_in_a_hundred(count):
    false_alarms, caught = [], []
    for seed in range(20):
        random = np.random.default_rng(seed)
        distance = fitted(rows_of([0, 1, 2], count, random))
        false_alarms.append(flagged(distance, rows_of([0, 1, 2], 1000, random)))
        caught.append(flagged(distance, rows_of([3, 4, 5], 100, random)))
    assert 0 < np.mean(false_alarms) < 0.015
    assert np.mean(caught) > 0.9


def test_near_copies_in_one_group_dont_tighten_the_cut():
    random = np.random.default_rng(0)
    x = rows_of([0], 200, random).repeat_interleave(5, 0) + torch.tensor(random.normal(0, 0.01, (1000, 48))).float()
    assert flagged(fitted(x, np.arange(1000) // 5), rows_of([0], 1000, random)) < 0.03


def test_rows_that_the_embedding_was_trained_on_dont_tighten_the_cut():
    random = np.random.default_rng(0)
    x, fresh = rows_of([0], 3000, random), np.arange(3000) < 100
    x[~fresh] = (x[~fresh] + x.mean(0)) / 2
    assert flagged(fitted(x, fresh=fresh), rows_of([0], 1000, random)) < 0.03


def test_an_odd_input_that_keeps_coming_is_familiar_and_hides_no_other():
    random = np.random.default_rng(0)
    odd = rows_of([5], 1, random)
    distance = fitted(torch.cat([rows_of([0], 700, random), odd.repeat(300, 1)]))
    assert flagged(distance, odd) == 0
    assert flagged(distance, rows_of([4], 100, random)) == 1


def test_no_centre_is_one_of_the_rows():
    x = rows_of([0, 1, 2], 300, np.random.default_rng(0))
    x[0] += 100  # Which k-means would give a cluster of its own.
    distance = fitted(x)
    assert torch.cdist(distance.weight / -2, distance.space(x)).min() > 0.5


def test_a_direction_in_which_the_rows_are_spread_hides_no_other():
    random = np.random.default_rng(0)
    spread = torch.tensor(random.normal(0, 10, (700, 2)) @ KINDS[1:3], dtype=torch.float32)
    x = rows_of([0], 700, random) + spread
    assert flagged(fitted(x[:600]), x[600:]) < 0.05
    assert flagged(fitted(x[:600]), rows_of([4], 100, random) * 2 + spread[600:]) > 0.9


def test_it_is_the_same_each_time_and_draws_nothing_from_torchs_generator():
    x, state = rows_of([0, 1], 100, np.random.default_rng(0)), torch.get_rng_state()
    first = fitted(x)(x)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    assert torch.equal(first, fitted(x)(x))


def test_too_few_distinct_rows_give_no_distance():
    x = rows_of([0], 100, np.random.default_rng(0))
    assert fitted(x[:19]) is None
    assert fitted(0 * x, groups=np.arange(100)) is None
    assert fitted(x[:10].repeat(50, 1)) is None
    assert fitted(x, groups=np.zeros(100, int)) is None


def test_a_number_is_out_of_range_only_far_from_a_column_that_varied():
    nan = float("nan")
    measure = OutOfRange(slice(None), torch.tensor([[0, 5, nan], [10, 5, nan], [nan, 5, nan]]))
    rows = torch.tensor([[39, 5, 0], [nan, 1e30, 3e38], [41, 5, nan], [-31, nan, nan], [-3e38, 5, 0]])
    assert measure(rows).tolist() == [0, 0, 2, 2, 2]
