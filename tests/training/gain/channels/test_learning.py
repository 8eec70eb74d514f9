"""Channels, fitted on answers from a process that is known."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from model_store.rule import assess, mistake_costs, run_chains
from model_store.rule.channels import Beliefs, Channels
from training.data.dataset import NOT_ASKED, OUTSIDE
from training.fitting.summary import channel_report
from training.gain.answers import TeamAnswers
from training.gain.calibration import Calibration
from training.gain.tuning_rows import TuningRows
from training.losses import LOSSES


class World:
    """The classifier is twice too sure. `varied` experts have strengths, leanings and confusions of their own."""

    def __init__(self, experts=3, classes=3, varied=1.0, seed=0):
        self.random = random = np.random.default_rng(seed)
        self.names = [f"e{n}" for n in range(experts)]
        self.weights = 0.7 * random.normal(size=(4, classes))
        self.strengths = varied * random.normal(size=(4, experts))
        self.leanings = 0.5 * varied * random.normal(size=(4, experts, classes))
        self.skill = 1.4 + np.log(classes - 1)
        self.log_confusion = 0.5 * varied * random.normal(size=(experts, classes, classes))
        self.channels = Channels(self.names, self.log_confusion)

    def draw(self, rows):
        x = self.random.normal(size=(rows, 4))
        lean = np.einsum("nd,djk->njk", x, self.leanings)
        truth = Beliefs(softmax(x @ self.weights, 1), self.skill + x @ self.strengths, lean)
        labels = (np.log(truth.probabilities) + self.random.gumbel(size=truth.probabilities.shape)).argmax(1)
        logits = lean + self.log_confusion[:, labels].transpose(1, 0, 2)
        logits[np.arange(rows), :, labels] += truth.skill
        answers = (logits + self.random.gumbel(size=logits.shape)).argmax(2)
        return torch.tensor(x, dtype=torch.float32), labels, answers, truth

    def read_out(self, x):
        return LOSSES["plain"].read_out(2 * x @ torch.tensor(self.weights, dtype=torch.float32), 0)

    def fit(self, rows, edit=None):
        """One expert answers each row, unless `edit` says otherwise."""
        x, labels, answers, _ = self.draw(rows)
        every, asked = np.arange(rows), self.random.integers(len(self.names), size=(rows, 1))
        answers = edit(answers, labels) if edit else np.where(asked == range(len(self.names)), answers, NOT_ASKED)
        sample = TuningRows(x, torch.tensor(labels), torch.ones(rows), 0, every, every)
        return Calibration(sample, self.read_out(x), x, TeamAnswers.of(self.names, answers, labels, every))

    def scores(self, calibration, x):
        return calibration(self.read_out(x), x).scores()

    def accuracies(self, calibration):
        beliefs = self.scores(calibration, self.draw(500)[0]).beliefs
        return assess(beliefs, calibration.learnt.channels, None, combine=False).expert_accuracy


@pytest.mark.slow
def test_the_fitted_rules_cost_approaches_the_best_possible():
    world = World()
    x, labels, answers, truth = world.draw(20_000)
    few, many = world.fit(150), world.fit(8_000)
    unequal = np.array([[0, 1, 1], [6, 0, 1], [1, 3, 0.0]])
    for costs, options in [(None, {}), (unequal, {}), (unequal, {"combine": True, "max_experts": 3})]:

        def cost(beliefs, channels, costs=costs, options=options):
            played = run_chains(beliefs, channels, answers, [0.02, 0.05, 0.1], costs, **options)
            return (mistake_costs(labels, played.labels, costs) + played.consultation).mean()

        best = cost(truth, world.channels)
        early, late = (cost(world.scores(each, x).beliefs, each.learnt.channels) - best for each in (few, many))
        assert -0.003 < late < 0.04 * best
        assert late < early / 4


@pytest.mark.parametrize("classes", [2, 7])
def test_the_graphs_own_gain_is_the_rules_for_the_first_expert(classes):
    world = World(classes=classes)
    calibration = world.fit(1_500)
    x = world.draw(300)[0] * torch.logspace(0, 3, 300)[:, None]
    scores = world.scores(calibration, x)
    rule = assess(scores.beliefs, calibration.learnt.channels, None, combine=False)
    assert "the input" in calibration.learnt.own
    np.testing.assert_allclose(scores.confidence, rule.confidence, atol=1e-5)
    np.testing.assert_allclose(scores.expert_accuracy, rule.expert_accuracy[:, 0], atol=1e-5)
    np.testing.assert_allclose(scores.gain, rule.gains[:, 0], atol=1e-5)


@pytest.mark.parametrize("rows", [20, 300])
def test_an_even_expert_gets_nearly_one_accuracy(rows):
    spreads = [(world := World(1, varied=0, seed=seed)).accuracies(world.fit(rows)).std() for seed in range(7)]
    assert np.median(spreads) < 1e-3
    assert max(spreads) < 0.1


def test_an_expert_with_a_handful_of_answers_or_none_borrows_from_the_team():
    def edit(answers, labels):
        answers[:, 2:] = NOT_ASKED
        answers[:3, 2] = labels[:3]
        return answers

    world = World(4, varied=0)
    calibration = world.fit(500, edit)
    np.testing.assert_allclose(world.accuracies(calibration).mean(0), 0.8, atol=0.05)
    assert channel_report(calibration.learnt).splitlines()[3:5] == [
        "  'e2' (3 answers, 100.0% right): mostly the team's channel",
        "  'e3' (0 answers): the team's channel",
    ]


def test_an_answer_that_is_no_class_is_a_mistake():
    world = World(1, varied=0)
    calibration = world.fit(400, lambda _, labels: np.where(np.arange(400) % 2, labels, OUTSIDE)[:, None])
    assert world.accuracies(calibration).mean() == pytest.approx(0.5, abs=0.03)


def test_with_no_answers_the_expert_is_always_right():
    world = World(1)
    calibration = world.fit(100, lambda answers, _: np.full_like(answers, NOT_ASKED))
    np.testing.assert_allclose(world.accuracies(calibration), 1, atol=1e-6)
    assert channel_report(calibration.learnt) is None


@pytest.mark.parametrize(("experts", "classes"), [(100, 3), (1, 1_000)])
def test_many_experts_or_classes_with_few_answers_each(experts, classes):
    world = World(experts, classes, varied=0)
    accuracies = world.accuracies(world.fit(400))
    np.testing.assert_allclose(accuracies.mean(0), 0.8, atol=0.1)
