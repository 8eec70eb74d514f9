import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from model_store.rule import NOBODY, OUTSIDE, assess, defers, run_chains, system_cost
from model_store.rule.channels import Beliefs, Channels, Dependence


@given(st.floats(0, 2))
def test_a_tie_in_float32_answers_and_the_next_float_defers(c0):
    gain = np.float32(c0)
    assert not defers(float(gain), c0)
    assert defers(np.nextafter(gain, np.float32(3)), c0)


def test_system_cost_charges_c0_and_the_experts_mistakes_on_deferred_rows():
    cost = system_cost([False, False, True, True], model_right=[1, 0, 0, 1], expert_right=[0, 1, 1, 0], c0=0.1)
    assert cost == pytest.approx(100 * (0 + 1 + 0.1 + 1.1) / 4)


def world(seed, classes, experts=3, rows=40):
    draw = np.random.default_rng(seed)
    beliefs = Beliefs(
        draw.dirichlet(np.full(classes, 3 / classes), rows),
        draw.normal(2, 1.5, (rows, experts)),
        draw.normal(0, 1, (rows, experts, classes)),
    )
    logs = draw.normal(0, 1, (experts, classes, classes)).astype(np.float32)
    costs = draw.choice([0.5, 1, 10], (classes, classes)) * (1 - np.eye(classes))
    return beliefs, Channels("abcde"[:experts], logs), logs, costs, draw.integers(classes, size=(rows, experts))


def joint(beliefs, logs):
    """P(y, m | x) as [N, J, y, m], straight from the definition."""
    odds = np.exp(logs + beliefs.lean[:, :, None] + beliefs.skill[..., None, None] * np.eye(logs.shape[1]))
    return beliefs.probabilities[:, None, :, None] * odds / odds.sum(3, keepdims=True)


SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.integers(2, 12), st.booleans(), st.booleans())
def test_gains_and_posteriors_are_those_of_the_definitions(seed, classes, equal, combine):
    beliefs, channels, logs, costs, answers = world(seed, classes)
    table, both = 1 - np.eye(classes) if equal else costs, joint(beliefs, logs)
    after = np.einsum("njym,yk->njmk", both, table).min(3).sum(2) if combine else (both * table).sum((2, 3))
    found = assess(beliefs, channels, None if equal else costs, combine=combine)
    np.testing.assert_allclose(found.gains, (beliefs.probabilities @ table).min(1)[:, None] - after, atol=1e-9)
    np.testing.assert_allclose(channels.answer_chances(beliefs), both.sum(2), atol=1e-9)
    column = both[np.arange(len(both)), 1, :, answers[:, 1]]
    posterior = channels.after(beliefs, np.ones(len(both), int), answers[:, 1]).probabilities
    np.testing.assert_allclose(posterior, column / column.sum(1, keepdims=True), atol=1e-9)


@given(SEEDS, st.integers(2, 12), st.booleans(), st.booleans())
def test_after_answers_they_allow_for_experts_who_repeat_each_other(seed, classes, equal, combine):
    beliefs, _, logs, costs, answers = world(seed, classes)
    odds = np.random.default_rng(seed).random((3, 3))
    channels, table = (
        Channels("abc", logs, Dependence.none(3)._replace(repeat_odds=odds)),
        1 - np.eye(classes) if equal else costs,
    )
    own = joint(Beliefs(np.ones_like(beliefs.probabilities), beliefs.skill, beliefs.lean), logs)
    p, repeats, rows = beliefs.probabilities, np.zeros_like(beliefs.lean), np.arange(len(own))
    chances = own
    for expert in (0, 1):
        given = answers[:, expert]
        beliefs = channels.after(beliefs, np.full(len(own), expert), given)
        p = np.maximum(p, 1e-30) * chances[rows, expert, :, given]
        p /= p.sum(1, keepdims=True)
        np.testing.assert_allclose(beliefs.probabilities, p, atol=1e-9)
        repeats[rows, :, given] += odds[expert]
        chances = (own + repeats[:, :, None]) / (1 + repeats.sum(2))[..., None, None]
    both = p[:, None, :, None] * chances
    after = np.einsum("njym,yk->njmk", both, table).min(3).sum(2) if combine else (both * table).sum((2, 3))
    found = assess(beliefs, channels, None if equal else costs, combine=combine)
    np.testing.assert_allclose(found.gains, (p @ table).min(1)[:, None] - after, atol=1e-9)
    np.testing.assert_allclose(channels.answer_chances(beliefs), both.sum(2), atol=1e-9)


def test_an_experts_weights_temper_its_own_answer_and_a_certain_repeat_tells_nothing():
    beliefs = Beliefs(np.array([[0.9, 0.1]]), np.full((1, 2), np.log(16)), np.zeros((1, 2, 2)))
    dependence = Dependence(np.full((2, 2), 1e9), np.tile([0.5, 0.25, np.log(3), 0], (2, 1)))
    channels = Channels("ab", np.zeros((2, 2, 2)), dependence)
    for expert in (0, 1):
        beliefs = channels.after(beliefs, np.array([expert]), np.array([1]))
        assert beliefs.probabilities[0] == pytest.approx([1 / 3, 2 / 3])


def test_only_a_later_answer_is_raised_to_the_later_power():
    beliefs = Beliefs(np.array([[0.5, 0.5]]), np.full((1, 2), np.log(9)), np.zeros((1, 2, 2)))
    channels = Channels("ab", np.zeros((2, 2, 2)), Dependence.none(2)._replace(later_power=0.5))
    for expert, odds in enumerate([9, 9 * 3]):
        beliefs = channels.after(beliefs, np.array([expert]), np.array([1]))
        assert beliefs.probabilities[0, 1] == pytest.approx(odds / (1 + odds))


@pytest.mark.parametrize("seen", [0, 0.01])
def test_many_classes_with_few_mistakes_seen_give_the_gains_of_the_definition_under_any_costs_in_turn(seen):
    beliefs, _, logs, varied, _ = world(0, 200, rows=4)
    rare = np.random.default_rng(0).random(logs.shape) < seen
    logs = np.where(rare | np.eye(200, dtype=bool), 3 + abs(logs), logs[:, :, :1])
    # An answer that is all but certain, except when it is the truth.
    beliefs.lean[0, :, 7], beliefs.skill[0], beliefs.probabilities[0] = 50, -55, np.eye(200)[7]
    channels, both, equal = Channels("abc", logs), joint(beliefs, logs), 1 - np.eye(200)
    for costs in (None, equal * (1 + 9 * rare[0]), varied):
        table = equal if costs is None else costs
        expected = (beliefs.probabilities @ table).min(1)[:, None] - (both * table).sum((2, 3))
        np.testing.assert_allclose(assess(beliefs, channels, costs, combine=False).gains, expected, atol=1e-9)


@pytest.mark.parametrize("classes", [5, 200, 400])
def test_a_batch_gives_each_input_what_it_gets_alone(classes):
    beliefs, channels, _, varied, _ = world(0, classes, rows=30)
    for costs in (None, varied):
        alone = [assess(beliefs[row : row + 1], channels, costs, combine=True).gains[0] for row in range(30)]
        np.testing.assert_allclose(assess(beliefs, channels, costs, combine=True).gains, alone, atol=1e-12)


@given(SEEDS, st.integers(2, 40), st.floats(0, 0.5))
def test_with_one_expert_and_equal_costs_it_defers_when_the_difference_in_accuracy_is_above_c0(seed, classes, c0):
    beliefs, channels, logs, _, answers = world(seed, classes, experts=1)
    gain = np.einsum("njyy->n", joint(beliefs, logs)) - beliefs.probabilities.max(1)
    played, clear = run_chains(beliefs, channels, answers, c0), np.abs(gain - c0) > 1e-6
    assert ((played.asked[:, 0] == 0) == defers(gain, c0))[clear].all()
    assert (played.labels == np.where(gain > c0, answers[:, 0], beliefs.probabilities.argmax(1)))[clear].all()


@given(SEEDS, st.integers(2, 40), st.booleans())
def test_a_combined_risk_is_never_above_the_models_or_the_experts(seed, classes, equal):
    beliefs, channels, _, costs, _ = world(seed, classes)
    apart, combined = (assess(beliefs, channels, None if equal else costs, combine=each) for each in (False, True))
    assert (combined.gains >= np.maximum(apart.gains, 0) - 1e-12).all()


def test_with_many_classes_the_likeliest_few_give_nearly_the_exact_combined_gain():
    beliefs, channels, logs, _, _ = world(0, 77)
    exact = joint(beliefs, logs).max(2).sum(2) - beliefs.probabilities.max(1)[:, None]
    np.testing.assert_allclose(assess(beliefs, channels, None, combine=True).gains, exact, atol=0.02)


@given(SEEDS, st.integers(2, 20), st.booleans(), st.sampled_from([0.25, 3, 100]))
def test_scaling_every_cost_changes_no_decision(seed, classes, combine, scale):
    beliefs, channels, _, costs, answers = world(seed, classes)
    c0 = np.array([0.05, 0.1, 0.3])
    one, scaled = (
        run_chains(beliefs, channels, answers, c0 * by, costs * by, combine=combine, max_experts=3) for by in (1, scale)
    )
    assert (one.asked == scaled.asked).all()
    assert (one.labels == scaled.labels).all()


def test_a_chain_goes_on_only_while_doubt_remains():
    beliefs = Beliefs(np.tile([0.7, 0.3], (2, 1)), np.tile(np.log([9, 999]), (2, 1)), np.zeros((2, 2, 2)))
    channels, answers = Channels(["cheap", "person"], np.zeros((2, 2, 2))), np.array([[0, 0], [1, 0]])
    played = run_chains(beliefs, channels, answers, [0.01, 0.15], combine=True, max_experts=2)
    assert (played.asked.tolist(), played.labels.tolist()) == ([[0, NOBODY], [0, 1]], [0, 0])
    assert played.consultation == pytest.approx([0.01, 0.16])
    assert (
        run_chains(beliefs, channels, answers, [0.01, 0.15], available=[False, True]).asked.tolist()
        == [[1, NOBODY]] * 2
    )


@pytest.mark.parametrize("combine", [False, True])
def test_an_answer_that_is_no_class_is_paid_for_and_the_next_best_expert_is_asked(combine):
    beliefs = Beliefs(np.tile([0.6, 0.4], (3, 1)), np.tile(np.log([99, 9]), (3, 1)), np.zeros((3, 2, 2)))
    answers = np.array([[OUTSIDE, 1], [OUTSIDE, OUTSIDE], [-1, 1]])
    played = run_chains(beliefs, Channels("ab", np.zeros((2, 2, 2))), answers, 0.1, combine=combine)
    assert (played.labels.tolist(), played.asked.tolist()) == ([1, 0, -1], [[0, 1], [0, 1], [0, NOBODY]])
    assert played.consultation == pytest.approx([0.2, 0.2, 0.1])
