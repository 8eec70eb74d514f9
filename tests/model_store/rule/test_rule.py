import numpy as np
import pytest

from model_store.rule import NOBODY, OUTSIDE, Pricing, Rule, run_chains
from model_store.rule.channels import Channels
from model_store.rule.rule import pack
from model_store.runtime import Scores

CLASSES, ROWS = "xyz", 40


def model(experts):
    """The graph's gain is 0.5 on every row, which no channel would give."""
    random, half = np.random.default_rng(0), np.full(ROWS, 0.5, np.float32)
    skill, lean = (random.normal(1, 1, (ROWS, len(experts), *more)).astype(np.float32) for more in [(), (3,)])
    scores = Scores(random.dirichlet(np.ones(3), ROWS).astype(np.float32), half, half, half, skill, lean)
    return Channels(experts, np.zeros((len(experts), 3, 3))), scores


@pytest.mark.parametrize(
    ("fitted", "team", "pricing", "by_graph"),
    [
        ("a", None, {}, True),
        ("a", None, {"max_experts": 3}, True),
        ("ab", {"a": 0}, {}, True),
        ("ab", {"b": 1}, {}, False),
        ("ab", None, {}, False),
        ("a", None, {"combine": True}, False),
        ("a", None, {"costs": "distance"}, False),
    ],
)
def test_the_graphs_gain_decides_only_for_its_first_expert_alone_with_equal_costs(fitted, team, pricing, by_graph):
    channels, scores = model(fitted)
    rule = Rule(CLASSES, channels, Pricing(0.1, **pricing), team)
    for outputs in (pack(scores), rule.pack(scores)):
        assert (rule.assess(outputs).gains == 0.5).all() == by_graph


def test_part_of_a_team_in_another_order_decides_as_if_the_rest_were_paused():
    channels, scores = model("abc")
    answers = np.random.default_rng(1).choice([0, 1, 2, OUTSIDE], (ROWS, 3))
    rule = Rule(CLASSES, channels, Pricing(0.01, None, True, 2, {"C": 0.03}), {"c": 2, "a": 0})
    found = rule.decide(rule.assess(pack(scores)), answers[:, [2, 0]], 0.01)
    options = {"combine": True, "max_experts": 2, "available": [True, False, True]}
    expected = run_chains(scores.beliefs, channels, answers, [0.01, 0.01, 0.03], **options)
    assert (found.asked[:, 1] != NOBODY).any()
    assert np.array([2, 0, NOBODY])[found.asked].tolist() == expected.asked[:, :2].tolist()
    assert found.labels.tolist() == expected.labels.tolist()
    assert found.consultation == pytest.approx(expected.consultation)


def test_many_rows_are_decided_in_batches_with_the_same_result(monkeypatch):
    channels, scores = model("ab")
    rule, answers = Rule(CLASSES, channels, Pricing(0.01, combine=True, max_experts=2)), np.ones((ROWS, 2), int)
    whole = rule.decide(found := rule.assess(pack(scores)), answers, 0.01)
    monkeypatch.setattr("model_store.rule.rule._CELLS", 50)
    np.testing.assert_allclose(rule.assess(pack(scores)).gains, found.gains, atol=1e-12)
    np.testing.assert_equal(rule.decide(rule.assess(pack(scores)), answers, 0.01), whole)


def test_an_experts_own_c0_moves_with_the_c0_that_is_tried_and_stays_from_0_up():
    rule = Rule(CLASSES, model("abc")[0], Pricing(0.1, expert_c0s={"a": 0.3, "c": 0.05}))
    assert [rule.c0s.tolist(), rule.c0s_at(0.02).tolist()] == [[0.3, 0.1, 0.05], [0.22, 0.02, 0]]


def test_a_bundles_only_expert_may_go_by_any_name():
    rule = Rule(CLASSES, None, Pricing(0.1, expert_c0s={"desk": 0.3}, paused=frozenset({"desk"})))
    assert (rule.c0s.tolist(), rule.available.tolist()) == ([0.3], [False])
