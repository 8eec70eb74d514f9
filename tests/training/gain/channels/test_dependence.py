"""Chains of experts whose dependence is known, under channels that were fitted on their answers."""

import numpy as np
import pytest
import torch

from model_store.rule import NOBODY, assess, run_chains
from model_store.rule.channels import Beliefs, Channels
from training.data import NOT_ASKED
from training.fitting.summary import channel_report
from training.gain.answers import TeamAnswers
from training.gain.channels.confusion import ConfusionCounts
from training.gain.channels.dependence import USUAL_SHARE
from training.gain.channels.learning import Predictors, learn_channels

C0 = 0.02


def draw(rows, seed, classes=4, shared=0.0, accuracies=(0.8, 0.8, 0.8)):
    """The model is calibrated. Each expert gives a common source's answer on a `shared` part of the rows."""
    random = np.random.default_rng(seed)
    p = random.dirichlet(np.full(classes, 2 / classes), rows)
    truth = (np.log(p + 1e-300) + random.gumbel(size=p.shape)).argmax(1)
    wrong = random.random((rows, 4)) > [0.8, *accuracies]
    said = (truth[:, None] + wrong * random.integers(1, classes, wrong.shape)) % classes
    return p, truth, np.where(random.random((rows, 3)) < shared, said[:, :1], said[:, 1:])


def fitted(p, truth, answers):
    rows = np.arange(len(p))
    predictors = Predictors(rows, rows % 5, torch.tensor(p, dtype=torch.float32), torch.zeros(len(p), 1), None)
    return learn_channels("abc", TeamAnswers.of("abc", answers, truth, rows).answers, predictors, 0)


def beliefs_of(learnt, p):
    _, skill, lean = learnt.layer(torch.tensor(p, dtype=torch.float32), torch.zeros(len(p), 1), None)
    return Beliefs(p, skill.numpy(), lean.numpy())


def independent(channels):
    return Channels.from_files(channels.names, {"confusion.npy": channels.files()["confusion.npy"]})


def cost(beliefs, channels, truth, answers, max_experts):
    played = run_chains(beliefs, channels, answers, C0, combine=True, max_experts=max_experts)
    return 100 * ((played.labels != truth) + played.consultation).mean()


def overconfidence(beliefs, channels, truth, answers):
    """In points, where the rule asks twice."""
    asked = run_chains(beliefs, channels, answers, C0, combine=True, max_experts=2).asked
    rows = np.flatnonzero(asked[:, 1] != NOBODY)
    beliefs = beliefs[rows]
    for experts in asked[rows, :2].T:
        beliefs = channels.after(beliefs, experts, answers[rows, experts])
    found = assess(beliefs, channels, None, combine=True)
    return 100 * (found.confidence - (found.labels == truth[rows])).mean()


def shares(learnt):
    odds = learnt.channels.dependence.repeat_odds
    return odds / (1 + odds)


@pytest.mark.parametrize("classes", [2, 10])
def test_experts_who_err_together_are_believed_no_more_than_they_deserve_and_more_of_them_cost_no_more(classes):
    learnt = fitted(*draw(1_000, 0, classes, shared=0.85))
    p, *outcomes = draw(8_000, 1, classes, shared=0.85)
    beliefs, channels = beliefs_of(learnt, p), learnt.channels
    assert abs(overconfidence(beliefs, channels, *outcomes)) < 4
    assert overconfidence(beliefs, independent(channels), *outcomes) > 8
    one, three = (cost(beliefs, channels, *outcomes, most) for most in (1, 3))
    assert three < min(one + 0.1, cost(beliefs, independent(channels), *outcomes, 3))


@pytest.mark.parametrize("overlap", [True, False])
def test_independent_experts_keep_the_gain_of_a_second_opinion_even_if_no_row_shows_that_they_are(overlap):
    p, truth, answers = draw(1_000, 0)
    learnt = fitted(p, truth, np.where(overlap | (np.arange(1_000)[:, None] % 3 == range(3)), answers, NOT_ASKED))
    p, *outcomes = draw(8_000, 1)
    beliefs, channels = beliefs_of(learnt, p), learnt.channels
    one, best = (cost(beliefs, independent(channels), *outcomes, most) for most in (1, 3))
    assert one - cost(beliefs, channels, *outcomes, 3) > (0.95 if overlap else 0.8) * (one - best) > 3
    assert shares(learnt).max() == pytest.approx(0 if overlap else USUAL_SHARE, abs=0.04)
    assert ("No row has two answers" in channel_report(learnt)) != overlap


@pytest.mark.parametrize("seed", range(2))
def test_a_later_answer_counts_for_less_only_if_what_misleads_one_expert_misleads_the_next(seed):
    p, truth, answers = draw(2_000, seed, classes=10, accuracies=(0.9, 0.9, 0.9))
    assert fitted(p, truth, answers).channels.dependence.later_power >= 0.95
    # On a hard row each expert makes a guess of its own, so none repeats another.
    random = np.random.default_rng(seed + 10)
    guessing = np.where(random.random((2_000, 1)) < 0.3, random.integers(10, size=answers.shape), answers)
    assert fitted(p, truth, guessing).channels.dependence.later_power < 0.95


def test_a_copy_of_one_expert_is_passed_over_for_one_who_thinks_for_itself():
    def with_copy(p, truth, answers):
        return p, truth, answers[:, [0, 0, 2]]

    learnt = fitted(*with_copy(*draw(1_000, 0, accuracies=(0.85, 0.85, 0.75))))
    p, _, answers = with_copy(*draw(1_000, 1, accuracies=(0.85, 0.85, 0.75)))
    second = run_chains(beliefs_of(learnt, p), learnt.channels, answers, C0, combine=True, max_experts=2).asked[:, 1]
    assert set(second.tolist()) == {NOBODY, 2}
    assert "for 'b' after 'a'" in channel_report(learnt) or "for 'a' after 'b'" in channel_report(learnt)


def test_an_expert_who_is_seldom_wrong_is_not_assumed_to_repeat_one_who_often_is():
    p, truth, answers = draw(1_500, 0, accuracies=(0.7, 0.7, 0.99))
    learnt = fitted(p, truth, np.where(np.arange(1_500)[:, None] % 3 == range(3), answers, NOT_ASKED))
    assert shares(learnt)[0, 2] < 0.03


def test_mistakes_that_a_team_shares_on_single_rows_are_not_taken_for_its_habits():
    _, truth, answers = draw(600, 0, classes=30, shared=1)
    assert not ConfusionCounts(TeamAnswers.of("abc", answers, truth, np.arange(600)).answers, 3, 30).by_class


def test_an_answer_counts_for_more_where_an_unsure_model_has_not_thought_of_the_truth():
    def blind(rows, seed):
        """The top probability is true. The more unsure the model is, the less the others mean."""
        random = np.random.default_rng(seed)
        p, truth, _ = draw(rows, seed, classes=20)
        lost = (random.random(rows) < (1 - p.max(1)) ** 2) & (truth != p.argmax(1))
        truth = np.where(lost, (p.argmax(1) + random.integers(1, 20, rows)) % 20, truth)
        wrong = random.random((rows, 3)) > 0.8
        return p, truth, (truth[:, None] + wrong * random.integers(1, 20, wrong.shape)) % 20

    learnt, (p, truth, answers) = fitted(*blind(1_500, 0)), blind(8_000, 1)
    rows = np.flatnonzero((p.max(1) < 0.4) & (answers[:, 0] != p.argmax(1)))
    given = answers[rows, 0]
    after = learnt.channels.after(beliefs_of(learnt, p[rows]), np.zeros_like(given), given)
    stated = after.probabilities[np.arange(len(rows)), given]
    assert stated.mean() == pytest.approx((given == truth[rows]).mean(), abs=0.025)
