"""What the shadow's process does with a batch."""

import orjson
import pytest

from model_store.changes import Interface
from service.policy.policy import Policy
from service.shadow.scoring import ShadowBatch, ShadowScorer, ShadowSetup
from tests.kit.bundles import CLASSES, ROW, TEAM, graph, publish, publish_team, row, team_row

PLAIN = Policy(c0=0.1)


def score(store, inputs, policy=PLAIN, experts=("default",), cpu_seconds=10, related=()):
    requests = [
        (str(index), orjson.dumps(each["features"]), None, 1, 7, "cat", False, 0.5) for index, each in enumerate(inputs)
    ]
    results = ShadowScorer(ShadowSetup(store, "new@1", "row", experts)).score(
        ShadowBatch(requests, {1: policy}, cpu_seconds, related)
    )
    return results, results.totals_by_version[7]


@pytest.mark.parametrize(("bad", "problem"), [(row(confidence=None), "gave NaN"), (team_row(), "unknown feature")])
def test_an_input_that_it_cannot_score_fails_alone(tmp_path, bad, problem):
    publish(tmp_path, "new", spec=ROW)
    results, tally = score(tmp_path, [row(), bad, row(0.4, label=1)])
    assert [(each.id, each.label) for each in results.pairs] == [("0", "cat"), ("2", "dog")]
    assert (tally.scored, tally.failed, tally.labels_differ, tally.decisions_differ) == (2, 1, 1, 1)
    assert (tally.served_cost, tally.shadow_cost) == pytest.approx((1, 0.1 + 0.2))
    assert problem in results.problem


@pytest.mark.parametrize(
    ("served", "scored"),
    [
        (("confidence", "expert_accuracy"), 1),
        (("confidence", "expert_accuracy", "class", "age"), 1),
        (("confidence", "expert_accuracy", "age"), 0),
    ],
)
def test_it_reads_a_row_as_it_would_once_promoted(tmp_path, served, scored):
    model = graph(ROW, CLASSES)
    next(node for node in model.graph.node if node.op_type == "Sub" and "third" in node.input).input[0] = "first"
    publish(tmp_path, "new", spec=ROW, model=model)  # It takes a gap for the third feature.
    _, tally = score(tmp_path, [{"features": dict.fromkeys(served, 0.5)}], related=(Interface("row", CLASSES, served),))
    assert (tally.scored, tally.failed) == (scored, 1 - scored)


def test_it_drops_what_it_has_no_time_for_and_fails_under_a_policy_that_it_cannot_follow(tmp_path):
    publish(tmp_path, "new", spec=ROW)
    _, tally = score(tmp_path, [row()] * 4000, cpu_seconds=0.001)
    assert tally.dropped == 4000 - tally.scored > 0
    results, tally = score(tmp_path, [row()], Policy(c0=0.1, combine=True))
    assert (tally.failed, "need channels" in results.problem) == (1, True)


def test_it_follows_the_policys_costs_and_each_experts_c0(tmp_path):
    publish_team(tmp_path, "new")
    _, tally = score(tmp_path, [team_row()], Policy(c0=0.05, experts={"senior": {"c0": 0.3}}), TEAM)
    assert (tally.shadow_deferred, tally.shadow_cost) == (1, pytest.approx(0.05 + 0.15))
    results, tally = score(tmp_path, [team_row()], Policy(c0=10, costs={"dog": {"cat": 5}}), TEAM)
    assert (results.pairs[0].label, tally.shadow_deferred, tally.shadow_cost) == ("dog", 0, pytest.approx(0.7))
