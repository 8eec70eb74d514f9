from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from model_store.rule import Pricing, Rule
from model_store.rule.channels import Channels
from model_store.runtime import Scores
from training.data import NOT_ASKED, DataOptions, Dataset, load_dataset
from training.evaluation.scoring import scored
from training.learning.comparison import (
    disagreement_cost,
    held_back,
    keeping_back,
    known_outcomes,
    row_costs,
    unseen_cases,
)


def test_a_disagreement_costs_less_as_more_checks_show_the_model_to_be_right_as_often():
    def cost(pairs):
        dataset = SimpleNamespace(labels=np.zeros(2 * pairs, int), answers=np.tile([0, 1], pairs)[:, None])
        return disagreement_cost(dataset, np.arange(2 * pairs), np.tile([1, 0], pairs))

    assert cost(0) == 1
    assert 1 > cost(10) > cost(100) > cost(1000) == pytest.approx(0.047, abs=0.001)


def costed(classes, channels, scores, dataset, pricing, disagreement=1, judge=None):
    rows = np.arange(len(dataset.labels))
    known = known_outcomes(dataset, rows, pricing, *judge or (channels, scores))
    rule = Rule(classes, channels, pricing)
    return row_costs(rule, rule.assess_scores([scores]), known, dataset, rows, disagreement)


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
    judge = Channels(["default"], np.zeros((1, 2, 2))), replace(scores, **beliefs)
    deferred, costs = costed(("b", "a"), None, scores, dataset, Pricing(0.1), 0.4, judge)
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
    pricing = Pricing(0.05, **policy)
    reported = scored(dataset, np.arange(count), scores, Rule(dataset.classes, channels, pricing)).by_rule(0.05)
    _, costs = costed(dataset.classes, channels, scores, dataset, pricing)
    assert reported.estimated > 0.5
    assert costs.mean() == pytest.approx(reported.costs.mean())


@pytest.mark.parametrize(
    ("pricing", "cost"),
    [
        (Pricing(0.01), 1.01),  # The better expert is asked, and is wrong.
        (Pricing(0.01, paused=frozenset({"Ann"})), 0.01),
        (Pricing(0.01, expert_c0s={"ann": 0.9}), 0.01),
        (Pricing(0.01, paused=frozenset({"ann", "bob", "cy"})), 0),
        (Pricing(0.001, combine=True, max_experts=3), 0.003),  # The others outvote her.
    ],
)
def test_a_version_is_costed_under_the_whole_policy(pricing, cost):
    team, one = ("ann", "bob", "cy"), np.float32([0.6])
    dataset = SimpleNamespace(
        classes=("a", "b"),
        experts=team,
        labels=np.array([0]),
        answers=np.array([[1, 0, 0]]),
        expert_labelled=np.array([False]),
    )
    scores = Scores(np.float32([[0.6, 0.4]]), one, one, one, np.float32([[2.2, 2, 2]]), np.zeros((1, 3, 2)))
    channels = Channels(team, np.zeros((3, 2, 2)))
    assert costed(dataset.classes, channels, scores, dataset, pricing)[1] == pytest.approx([cost])


def test_only_new_inputs_are_held_back_and_the_original_keeps_its_splits(tmp_path):
    def saved(name, x, **columns):
        answers = ["yes", "no"] * (len(x) // 2)
        pd.DataFrame({"x": x, "label": answers, **columns}).to_csv(tmp_path / name, index=False)
        return str(tmp_path / name)

    # 100 older cases, 50 new ones that repeat those, and 50 new inputs.
    cases = saved("cases.csv", np.r_[100:200, 100:150, 200:250] / 7, label_source="expert")
    dataset = load_dataset(DataOptions(data=saved("original.csv", np.arange(100) / 7), more_data=[cases]))
    rows = held_back(dataset, unseen_cases(dataset, [False] * 100 + [True] * 100), 0)
    assert (len(rows), rows.min() >= 250) == (25, True)
    divided = keeping_back(dataset, rows)
    np.testing.assert_array_equal(divided.splits[:100], dataset.splits[:100])
    assert not {*rows} & {*divided.rows("train"), *divided.rows("validation")}
