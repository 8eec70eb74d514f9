from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from model_store.channels import Channels
from model_store.runtime import Scores
from training.data import NOT_ASKED, Dataset
from training.evaluation.scoring import scored
from training.evaluation.terms import terms_for
from training.learning.contest import known_outcomes, result, stake_of
from training.learning.entrant import Entrant, Rules


def test_a_disagreement_costs_less_as_more_checks_show_the_model_to_be_right_as_often():
    def stake(pairs):
        dataset = SimpleNamespace(labels=np.zeros(2 * pairs, int), answers=np.tile([0, 1], pairs)[:, None])
        return stake_of(dataset, np.arange(2 * pairs), np.tile([1, 0], pairs))

    assert stake(0) == 1
    assert 1 > stake(10) > stake(100) > stake(1000) == pytest.approx(0.047, abs=0.001)


def costed(entrant, dataset, rules, stake=1, judge=None):
    rows = np.arange(len(dataset.labels))
    return result(entrant, known_outcomes(judge or entrant, dataset, rows, rules), dataset, rows, rules, stake)


def test_each_row_is_costed_by_what_is_known_of_it():
    dataset = SimpleNamespace(
        classes=("a", "b"),
        experts=("default",),
        labels=np.zeros(6, int),
        answers=np.array([[0], [0], [1], [0], [NOT_ASKED], [0]]),
        expert_labelled=np.array([True, True, False, False, False, False]),
    )
    gain = np.float32([1, 0, 1, 0, 1, 0])
    # Its classes are in the other order, and it says b to all but the last.
    scores = Scores(np.float32([[1, 0]] * 5 + [[0, 1]]), gain, gain, gain)
    beliefs = {"skill": np.full((6, 1), np.log(3)), "lean": np.zeros((6, 1, 2))}  # The expert is 75% right.
    judge = Entrant(("a", "b"), Channels(["default"], np.zeros((1, 2, 2))), replace(scores, **beliefs))
    deferred, costs = costed(Entrant(("b", "a"), None, scores), dataset, Rules(0.1), 0.4, judge)
    assert deferred.tolist() == [True, False] * 3
    assert costs == pytest.approx([0.1, 0.4, 1.1, 1, 0.1 + 0.25, 0])


@pytest.mark.parametrize("policy", [{}, {"combine": True, "max_experts": 2}])
def test_missing_answers_are_estimated_as_a_report_estimates_them(policy):
    random, count, team = np.random.default_rng(0), 600, ("ann", "bob", "cy")
    truth, no = random.integers(3, size=count), np.full(count, False)
    answers = np.where(random.random((count, 3)) < [0.95, 0.6, 0.8], truth[:, None], (truth[:, None] + 1) % 3)
    answers[random.integers(3, size=(count, 1)) != np.arange(3)] = NOT_ASKED
    dataset = Dataset(("a", "b", "c"), truth, answers, no, None, no, no, True, no, experts=team)
    p, zeros = random.dirichlet(np.ones(3), count).astype(np.float32), np.zeros(count, np.float32)
    scores = Scores(p, zeros, zeros, zeros, random.uniform(1, 3, (count, 3)), np.zeros((count, 3, 3)))
    channels = Channels(team, np.zeros((3, 3, 3)))
    reported = scored(dataset, np.arange(count), scores, terms_for(channels, None, **policy)).panel.by_rule(0.05)
    found = costed(Entrant(dataset.classes, channels, scores), dataset, Rules(0.05, **policy))
    assert reported.estimated > 0.5
    assert found.costs.mean() == pytest.approx(reported.costs.mean())


@pytest.mark.parametrize(
    ("rules", "cost"),
    [
        (Rules(0.01), 1.01),  # The better expert is asked, and is wrong.
        (Rules(0.01, paused=frozenset({"Ann"})), 0.01),
        (Rules(0.01, own_c0s={"ann": 0.9}), 0.01),
        (Rules(0.01, paused=frozenset({"ann", "bob", "cy"})), 0),
        (Rules(0.001, combine=True, max_experts=3), 0.003),  # The others outvote her.
    ],
)
def test_a_version_is_costed_under_the_whole_policy(rules, cost):
    team, one = ("ann", "bob", "cy"), np.float32([0.6])
    dataset = SimpleNamespace(
        classes=("a", "b"),
        experts=team,
        labels=np.array([0]),
        answers=np.array([[1, 0, 0]]),
        expert_labelled=np.array([False]),
    )
    scores = Scores(np.float32([[0.6, 0.4]]), one, one, one, np.float32([[2.2, 2, 2]]), np.zeros((1, 3, 2)))
    entrant = Entrant(dataset.classes, Channels(team, np.zeros((3, 2, 2))), scores)
    assert costed(entrant, dataset, rules).costs == pytest.approx([cost])
