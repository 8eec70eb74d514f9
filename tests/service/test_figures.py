from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from service.evidence import Evidence, findings
from service.figures import figures
from service.tally import Tally
from tests.kit.decisions import answered_by_model

_USUAL = answered_by_model(0)


def figures_of(decisions):
    tally, evidence = Tally(), defaultdict(Evidence)
    for decision, times in decisions:
        tally.count(decision, times)
        for finding, hit, weight in findings(decision):
            evidence[finding].count(hit, weight, times)
    return figures(tally, evidence)


def audited(probability, truth, expert="cat"):
    return replace(_USUAL, audit="pending", audit_probability=probability, truth=truth).answered(expert, 0)


def deferred(truth, expert="dog"):
    return replace(_USUAL, truth=truth).deferred(None).answered(expert, 0)


def test_the_interval_for_the_models_accuracy_covers_the_truth_95_times_in_100():
    """The audit rate falls just as the traffic turns harder, so unweighted audits would flatter the model."""
    runs, covered = 1000, 0
    # Each is a share of the traffic, the model's accuracy on it, and its chance of reaching the expert.
    groups = [(0.4, 0.95, 0.2), (0.45, 0.8, 0.05), (0.15, 0.5, 1)]
    kinds, chances = [], []
    for share, accuracy, reach in groups:
        for truth, chance in [("cat", accuracy), ("dog", 1 - accuracy)]:
            kinds += [deferred(truth) if reach == 1 else audited(reach, truth), _USUAL]
            chances += [share * chance * reach, share * chance * (1 - reach)]
    generator = np.random.default_rng(0)
    for counts in generator.multinomial(3000, chances, runs).tolist():
        estimate = figures_of(zip(kinds, counts, strict=True)).accuracy.model
        covered += estimate.low <= sum(share * accuracy for share, accuracy, _ in groups) <= estimate.high
    assert 0.92 <= covered / runs <= 0.98


def test_agreement_with_the_expert_is_never_accuracy():
    result = figures_of([(audited(0.1, None), 10), (_USUAL, 80), (deferred(None), 10)])
    assert result.agreement.overall.value == pytest.approx(0.9)
    assert (result.accuracy.model, result.accuracy.expert, result.system_cost.realized) == (None, None, None)


def test_truth_on_deferrals_alone_says_nothing_of_the_whole():
    result = figures_of([(_USUAL, 90), (deferred("dog"), 10)])
    assert (result.accuracy.model, result.system_cost.realized) == (None, None)
    assert result.accuracy.expert_on_deferred.value == 1


def test_complaints_do_not_outweigh_audits():
    complaints = replace(_USUAL, truth="dog")
    result = figures_of([(audited(0.1, "cat"), 90), (audited(0.1, "dog"), 10), (complaints, 50), (_USUAL, 850)])
    assert (result.accuracy.basis, result.accuracy.model.value) == ("audits", pytest.approx(0.9))


def test_with_every_truth_known_the_realized_cost_is_the_mean_of_the_decisions():
    rows = [
        (replace(_USUAL, truth="cat"), 70),
        (replace(_USUAL, truth="dog"), 10),
        (deferred("dog"), 15),
        (deferred("cat"), 5),
    ]
    assert sum(decision.cost_realized * times for decision, times in rows) == pytest.approx(17)
    assert figures_of(rows).system_cost.realized.value == pytest.approx(17)


def test_a_long_queue_does_not_make_the_system_look_cheap():
    answered = (replace(_USUAL, truth="cat"), 80)
    settled = figures_of([answered, (deferred("dog"), 20)]).system_cost
    waiting = figures_of([answered, (deferred("dog"), 5), (_USUAL.deferred(None), 15)]).system_cost
    assert (waiting.expected, waiting.realized.value) == pytest.approx((settled.expected, settled.realized.value))
