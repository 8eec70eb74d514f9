from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from service.accounting.accuracy import WeightedCounts
from service.accounting.findings import findings
from service.accounting.savings import CostTerms
from service.accounting.stats import figures
from service.accounting.totals import Totals
from tests.kit.decisions import answered_by_model, asking

_USUAL = answered_by_model(0)


def figures_of(decisions, **terms):
    tally, evidence = Totals(), defaultdict(WeightedCounts)
    for decision, times in decisions:
        tally.count(decision, times)
        for finding, hit, weight in findings(decision):
            evidence[finding].count(hit, weight, times)
    return figures(tally, evidence, CostTerms(**terms))


def audited(probability, truth, expert="cat"):
    return asking(replace(_USUAL, audit_probability=probability, truth=truth), "audit").answered(expert, 0)


def deferred(truth, expert="dog"):
    return asking(replace(_USUAL, truth=truth)).answered(expert, 0)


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
    waiting = figures_of([answered, (deferred("dog"), 5), (asking(_USUAL), 15)]).system_cost
    assert (waiting.expected, waiting.realized.value) == pytest.approx((settled.expected, settled.realized.value))


@pytest.mark.parametrize("reason", ["budget_spent", "rate_limited"])
def test_truth_on_easy_answers_says_nothing_of_those_that_a_limit_held_back(reason):
    known, held = [(replace(_USUAL, truth="cat"), 50), (deferred("dog"), 10)], replace(_USUAL, reason=reason)
    result = figures_of([*known, (held, 40)])
    assert (result.held_back, result.system_cost.realized, result.accuracy.model) == (40, None, None)
    sampled = [(held, 36), (replace(held, truth="cat"), 2), (replace(held, truth="dog"), 2)]
    assert figures_of([*known, *sampled]).system_cost.realized.value == pytest.approx(10 * 0.1 + 40 * 0.5)


def test_the_experts_accuracy_is_not_stretched_over_deferrals_that_never_reached_it():
    full = _USUAL.given_up("queue_full", 0)
    result = figures_of([(replace(_USUAL, truth="cat"), 50), (deferred("dog"), 10), (full, 40)])
    assert result.system_cost.realized.value == pytest.approx(10 * 0.1 + 40)


@pytest.mark.parametrize(("audits", "with_truth"), [(20, 6), (1, 1)])
def test_pending_audits_do_not_push_out_the_other_truth(audits, with_truth):
    pending = asking(replace(_USUAL, audit_probability=0.1), "audit")
    others = [(replace(_USUAL, truth="cat"), 49), (replace(_USUAL, truth="dog"), 5), (_USUAL, 126)]
    rows = [*others, (replace(pending, truth="cat"), with_truth), (pending, audits - with_truth)]
    accuracy = figures_of(rows).accuracy
    assert (accuracy.basis, accuracy.model.value) == ("truth", pytest.approx(1 - 5 / (54 + with_truth)))


def test_a_saving_in_money_counts_the_fees_as_billed_and_leaves_out_a_blank_bundles():
    priced = replace(_USUAL, price=2, truth="dog")
    corrected, unneeded = asking(priced).answered("dog", 0), asking(replace(priced, truth="cat")).answered("cat", 0)
    guess = asking(replace(priced, price=7, confidence=0, expert_accuracy=1, gain=1)).answered("dog", 0)
    wrong = asking(replace(priced, audit_probability=1), "audit").answered("dog", 0)
    made = [(corrected, 6), (unneeded, 4), (wrong, 10)]
    saved = figures_of(made, mistake_value=50).savings
    assert (saved.cost_against_model.money.value, saved.cost_against_expert.money.value) == (6 * 50 - 20 * 2, -10 * 50)
    assert figures_of([*made, (guess, 5)], mistake_value=50).savings.cost_against_model.money.value == 6 * 50 - 20 * 2
    assert figures_of(made).savings.cost_against_model.money is None
    assert figures_of(made, mistake_value=50, priced=False).savings.cost_against_model.money is None
