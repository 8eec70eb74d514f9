import numpy as np
import pytest

from model_store.rule.class_sums import MistakeSums

CLASSES = 330
EQUAL = 1 - np.eye(CLASSES)


def distances(draw):
    ranks = draw.permutation(CLASSES)
    return np.abs(ranks[:, None] - ranks).astype(float)


def nearly_distances(draw):
    costs = distances(draw)
    costs[5, 9] += 1
    return costs


COSTS = {
    "none": lambda draw: None,
    "a few dear": lambda draw: EQUAL * np.where(draw.random(EQUAL.shape) < 0.01, 10, 1),
    "a few free": lambda draw: EQUAL * (draw.random(EQUAL.shape) > 0.01),
    "all different": lambda draw: EQUAL * draw.random(EQUAL.shape),
    "distances": distances,
    "halved distances": lambda draw: distances(draw) / 2,
    "nearly distances": nearly_distances,
}


@pytest.mark.parametrize("kind", COSTS)
@pytest.mark.parametrize("seen", [0, 0.01, 0.5])
@pytest.mark.parametrize("experts", [1, 3])
def test_every_shortcut_gives_the_plain_sum_even_beside_a_weight_that_dwarfs_the_rest(kind, seen, experts):
    draw, shape = np.random.default_rng(experts), (experts, CLASSES, CLASSES)
    table = EQUAL * (draw.random((experts, CLASSES, 1)) + draw.random(shape) * (draw.random(shape) < seen))
    costs, weights = COSTS[kind](draw), draw.random((experts, 3, CLASSES))
    weights[:, 0, 7] = 1e25
    plain = np.einsum("jym,ym,jnm->jny", table, EQUAL if costs is None else costs, weights)
    np.testing.assert_allclose(MistakeSums(table, costs).summed(weights), plain, rtol=1e-10)
