"""Against a made-up team whose every answer is known, so that an estimate has a true value to meet."""

from dataclasses import replace

import numpy as np
import pytest

from model_store.rule import NOBODY, Pricing, Rule, mistake_costs, run_chains
from model_store.rule.channels import Beliefs, Channels, Dependence
from training.data import NOT_ASKED, OUTSIDE
from training.evaluation.bootstrap import mean
from training.evaluation.representativeness import assignment_warning
from training.evaluation.routing import RoutedRows

CHANNELS = Channels("abc", np.zeros((3, 2, 2)))
COSTS = np.array([[0.0, 1], [5, 0]])
C0 = 0.05
POLICIES = [{}, {"combine": True}, {"max_experts": 3}, {"combine": True, "max_experts": 2}]


def world(rows, seed, overrated=0.0):
    """The channels add `overrated` to each expert's true log-odds of being right."""
    random = np.random.default_rng(seed)
    second, skill = random.beta(1, 2, rows), random.normal(1.5, 1, (rows, 3))
    truth = (random.random(rows) < second).astype(int)
    answers = truth[:, None] ^ (random.random(skill.shape) > 1 / (1 + np.exp(-skill)))
    return Beliefs(np.stack([1 - second, second], 1), skill + overrated, np.zeros((rows, 3, 2))), truth, answers


def priced(channels=CHANNELS, **pricing):
    return Rule("xy", channels, Pricing(C0, **{"costs": {"y": {"x": 5}}} | pricing))


def assessed(rule, beliefs, truth, answers):
    return RoutedRows(rule, rule.assess_beliefs(beliefs), truth, answers).with_draws(beliefs)


def only(answers, who):
    return np.where(np.arange(3) == who[:, None], answers, NOT_ASKED)


@pytest.mark.parametrize("policy", POLICIES)
def test_with_every_answer_the_cost_is_that_of_the_services_rule(policy):
    beliefs, truth, answers = world(500, 0)
    rule = priced(expert_c0s={"a": 0.3, "c": 0}, **policy)
    found = assessed(rule, beliefs, truth, answers).by_rule(C0)
    played = run_chains(beliefs, CHANNELS, answers, [0.3, C0, 0], COSTS, **policy)
    assert found.costs == pytest.approx(mistake_costs(truth, played.labels, COSTS) + played.consultation)
    assert found.asked.tolist() == [(played.asked == expert).sum() for expert in range(3)]
    assert found.labelled.tolist() == np.bincount(played.labels).tolist()
    assert (found.estimated, found.unchecked) == (0, 0)


@pytest.mark.parametrize("policy", POLICIES[:2])
@pytest.mark.slow
def test_one_answer_a_row_gives_the_full_cost_even_when_the_channels_flatter(policy):
    rule, gaps, held = priced(**policy), [], []
    for seed in range(40):
        beliefs, truth, answers = world(1500, seed, overrated=1.5)
        full = 100 * assessed(rule, beliefs, truth, answers).by_rule(C0).costs.mean()
        who = np.random.default_rng([seed, 1]).choice(3, len(truth), p=[0.5, 0.3, 0.2])
        found = assessed(rule, beliefs, truth, only(answers, who)).by_rule(C0)
        estimate = mean(found.costs)
        gaps.append(estimate.value - full)
        held.append(estimate.low <= full <= estimate.high)
        assert found.estimated > 0.3
        assert found.unchecked == 0
    assert abs(np.mean(gaps)) < 1
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("policy", POLICIES[:2])
def test_with_no_real_answers_flattering_channels_go_uncorrected_and_that_is_counted(policy):
    beliefs, truth, answers = world(5000, 0, overrated=1.5)
    full, unanswered = (
        assessed(priced(**policy), beliefs, truth, each).by_rule(C0)
        for each in (answers, np.full_like(answers, NOT_ASKED))
    )
    assert 100 * (unanswered.costs.mean() - full.costs.mean()) < -8
    assert unanswered.unchecked == pytest.approx(unanswered.deferred.mean())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.slow
def test_true_channels_give_the_full_cost_even_when_chance_didnt_pick_who_answered(policy):
    beliefs, truth, answers = world(30_000, 1)
    rule = priced(**policy)
    full = assessed(rule, beliefs, truth, answers).by_rule(C0)
    routed = assessed(rule, beliefs, truth, only(answers, np.digitize(beliefs.probabilities[:, 1], [0.2, 0.4])))
    found = routed.by_rule(C0)
    assert found.costs.mean() == pytest.approx(full.costs.mean(), abs=0.012)
    assert found.asked == pytest.approx(full.asked, rel=0.03)
    assert (found.unchecked > 0.05) == ("max_experts" in policy)
    assert "Chance didn't decide" in assignment_warning(routed)


@pytest.mark.slow
def test_a_chains_second_step_is_corrected_too_where_rows_have_two_answers():
    beliefs, truth, answers = world(40_000, 2, overrated=1.5)
    rule = priced(combine=True, max_experts=2)
    missing = np.random.default_rng(3).integers(3, size=len(truth))
    routed = assessed(rule, beliefs, truth, np.where(np.arange(3) == missing[:, None], NOT_ASKED, answers))
    full, found = assessed(rule, beliefs, truth, answers).by_rule(0.01), routed.by_rule(0.01)
    assert full.asked.sum() > 1.2 * full.deferred.sum()
    assert (found.costs.mean(), found.unchecked) == (pytest.approx(full.costs.mean(), abs=0.012), 0)
    assert assignment_warning(routed) is None


def test_missing_answers_in_a_chain_are_drawn_to_repeat_earlier_ones_as_the_experts_do():
    beliefs, truth, answers = world(1_500, 4)
    beliefs = replace(beliefs, skill=np.ones_like(beliefs.skill))
    random = np.random.default_rng(5)
    own = truth[:, None] ^ (random.random(answers.shape) > 1 / (1 + np.exp(-1)))
    answers = np.where(random.random(answers.shape) < 0.5, own[:, :1], own)
    channels = Channels("abc", np.zeros((3, 2, 2)), Dependence.none(3)._replace(repeat_odds=np.ones((3, 3))))
    rule = priced(channels, costs=None, combine=True, max_experts=2)
    full = assessed(rule, beliefs, truth, answers).by_rule(0)
    drawn = assessed(rule, beliefs, truth, only(answers, np.zeros_like(truth))).by_rule(0)
    assert drawn.estimated > 0.2
    assert drawn.right.mean() == pytest.approx(full.right.mean(), abs=0.01)


@pytest.mark.parametrize("policy", POLICIES)
def test_where_no_answer_is_a_class_the_models_label_stands_and_each_is_paid_for(policy):
    beliefs, truth, answers = world(50, 0)
    routed = assessed(priced(**policy), beliefs, truth, np.full_like(answers, OUTSIDE))
    first, alone = routed.first_asked(C0), mistake_costs(truth, routed.labels, COSTS)
    sent = first != NOBODY
    assert routed.by_rule(C0).costs == pytest.approx(alone + C0 * (routed.gains > C0).sum(axis=1))
    assert routed.sending(first, C0).costs == pytest.approx(alone + C0 * sent)
    assert routed.expert_mistakes[:, 0] == pytest.approx(alone)
    assert routed.unaided(first, C0).costs[sent] == pytest.approx(np.where(truth, 5, 1)[sent] + C0)


@pytest.mark.parametrize("policy", POLICIES)
def test_rows_are_served_by_the_services_rule_at_real_prices_and_never_from_a_missing_answer(policy):
    beliefs, truth, answers = world(500, 0)
    rule = priced(expert_c0s={"a": 0.3}, **policy)
    played = run_chains(beliefs, CHANNELS, answers, [0.27, 0.02, 0.02], COSTS, **policy)
    found = assessed(rule, beliefs, truth, answers).served(c0=0.02)
    assert found.labels.tolist() == played.labels.tolist()
    assert found.spent == pytest.approx(np.array([0.3, C0, C0, 0])[played.asked].sum(axis=1))
    gaps = assessed(rule, beliefs, truth, np.where([0, 1, 0], NOT_ASKED, answers)).served(c0=0.02)
    assert gaps.labels.tolist() == np.where((played.asked == 1).any(axis=1), NOT_ASKED, played.labels).tolist()
    assert not assessed(rule, beliefs, truth, answers).served(c0=1000).deferred.any()
