import itertools

import numpy as np
import pytest

from model_store.rule import Pricing, Rule
from model_store.rule.channels import Channels
from model_store.runtime import Scores
from training.data import Dataset
from training.evaluation.scoring import scored
from training.evaluation.simple_rules import allocate_current, strongest, tuned_threshold


def rows(seed, classes, own=None):
    random, count = np.random.default_rng(seed), 25
    p = random.dirichlet(np.ones(classes), 8)[random.integers(8, size=count)].astype(np.float32)
    truth = random.integers(classes, size=count)
    answers = np.where(random.random((count, 2)) < 0.7, truth[:, None], random.integers(classes, size=(count, 2)))
    no, zeros = np.zeros(count, bool), np.zeros(count, np.float32)
    dataset = Dataset(tuple("xyz"[:classes]), truth, answers, no, None, no, no, True, no, experts=("a", "b"))
    scores = Scores(p, zeros, zeros, zeros, np.ones((count, 2)), np.zeros((count, 2, classes)), own)
    costs = random.uniform(0.5, 6, (classes, classes)) * (1 - np.eye(classes))
    table = {truth: dict(zip("xyz", row, strict=False)) for truth, row in zip("xyz", costs.tolist(), strict=False)}
    rule = Rule(dataset.classes, Channels("ab", np.zeros((2, classes, classes))), Pricing(0.1, table))
    return scored(dataset, np.arange(count), scores, rule), p, costs


@pytest.mark.parametrize(("seed", "classes"), list(itertools.product(range(12), (2, 3))))
def test_no_band_or_threshold_with_any_one_expert_costs_less_than_the_strongest(seed, classes):
    found, p, costs = rows(seed, classes)
    truth, cheapest, risk, c0 = found.truth, (p @ costs).argmin(1), (p @ costs).min(1), seed / 20
    rules = [(values >= cut, cheapest) for values in (risk, -p.max(1)) for cut in [*values, np.inf]]
    if classes == 2:
        ends = itertools.combinations_with_replacement([*sorted(set(p[:, 1])), 2], 2)
        rules += [((low <= p[:, 1]) & (p[:, 1] < high), (p[:, 1] >= high).astype(int)) for low, high in ends]
    least = min(
        (costs[truth, np.where(reviewed, answers, kept)] + c0 * reviewed).sum()
        for reviewed, kept in rules
        for answers in found.answers.T
    )
    assert strongest(found, c0).allocate(found, c0).costs.sum() == pytest.approx(least)
    assert tuned_threshold(found, c0)[0].allocate(found, c0).costs.sum() >= least - 1e-9


def test_the_users_rule_is_about_the_classifiers_own_scores_and_a_band_holds_its_ends():
    second = np.resize(np.array([0.05, 0.1, 0.3, 0.35, 0.9], np.float32), 25)
    found = rows(0, 2, own=np.stack([1 - second, second], 1))[0]
    band = allocate_current(found, found, 0.1, (0.1, 0.3))
    assert band.deferred[:5].tolist() == [False, True, True, False, False]
    assert (band.right == (found.truth == (second > 0.3)))[~band.deferred].all()
    assert allocate_current(found, found, 0.1, 0.8).deferred[:5].tolist() == [False, False, True, True, False]
