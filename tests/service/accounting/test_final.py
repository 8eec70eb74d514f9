"""The figures of the labels that callers got, and the savings."""

from dataclasses import replace

import numpy as np
import pytest

from tests.kit.decisions import answered_by_model, asking
from tests.service.accounting.test_stats import figures_of

EASY = answered_by_model(0, price=2)
GUESS = answered_by_model(0, confidence=0, expert_accuracy=1, price=2)
NO_GUESS = replace(GUESS, model_label="", confidence=0.25)


def audited(expert, truth=None, chance=0.1, of=EASY):
    return asking(replace(of, audit_probability=chance, truth=truth), "audit").answered(expert, 0)


def deferred(expert, truth=None, of=EASY):
    return asking(replace(of, truth=truth)).answered(expert, 0)


def deferred_audit(expert, truth=None, chance=0.1):
    return deferred(expert, truth, replace(EASY, reason="audit", audit_probability=chance))


def failed(truth=None, of=EASY):
    return asking(replace(of, truth=truth)).given_up("expert_failed", 0)


def ends(estimate):
    return pytest.approx((estimate.low, estimate.value, estimate.high))


@pytest.mark.parametrize("blank", [GUESS, NO_GUESS])
def test_a_blank_bundles_own_labels_are_in_no_agreement_until_a_caller_gets_one(blank):
    rows = [(deferred("dog", of=blank), 50), (audited("cat", chance=1), 47), (audited("dog", chance=1), 3)]
    agreement = figures_of(rows).agreement
    assert (agreement.overall.value, ends(agreement.final)) == (pytest.approx(0.94), (0.97,) * 3)
    assert figures_of([*rows, (failed(of=blank), 100)]).agreement.final.value == pytest.approx(0.485)
    assert figures_of(rows[:1]).savings.cost_against_model is None
    assert figures_of([*rows, (deferred("dog"), 50)]).savings.cost_against_model.value == pytest.approx(50 - 10)


def test_a_fallback_agrees_as_the_model_does_on_deferrals_and_saves_nothing():
    result = figures_of([(deferred("cat"), 20), (deferred("dog"), 30), (failed(), 50)])
    assert result.agreement.final.low < result.agreement.final.value == 0.7 < result.agreement.final.high
    assert (result.savings.consultations, result.savings.money.value) == (0, 0)
    assert result.savings.cost_against_expert.value == pytest.approx(-30)
    assert figures_of([(failed(), 50)]).agreement.final is None


def test_a_combined_label_that_overrules_the_expert_is_a_disagreement():
    overruled = replace(deferred("dog", "cat"), label="cat", answered_by="combined")
    result = figures_of([(overruled, 10), (deferred("dog", "dog"), 90)])
    assert (ends(result.agreement.final), ends(result.accuracy.final)) == ((0.9,) * 3, (1,) * 3)
    assert ends(result.savings.cost_against_expert) == (10,) * 3


def test_open_consultations_are_paid_for_and_settle_nothing():
    waiting = [(asking(EASY), 20), (asking(replace(EASY, audit_probability=0.1), "audit"), 8), (EASY, 72)]
    result = figures_of(waiting)
    assert (result.savings.consultations, ends(result.savings.money)) == (72, (144,) * 3)
    assert result.agreement.final is result.savings.cost_against_model is result.savings.cost_against_expert is None


def test_an_audit_whose_answer_the_caller_got_is_one_call_and_stands_for_the_models_other_answers():
    audits = [(deferred_audit("cat", "cat"), 8), (deferred_audit("dog", "dog"), 2)]
    result = figures_of([*audits, (EASY, 90)])
    assert (result.audits, result.deferred, result.money.consultations, result.savings.consultations) == (
        10,
        10,
        10,
        90,
    )
    assert (result.agreement.final.value, result.agreement.overall.value) == pytest.approx((0.82, 0.8))
    assert (result.accuracy.basis, result.accuracy.final.value) == ("audits", 0.82)
    result = figures_of([*audits, (replace(EASY, truth="cat"), 85), (replace(EASY, truth="dog"), 5)])
    assert (result.accuracy.basis, ends(result.accuracy.final)) == ("truth", (0.95,) * 3)


def test_a_loss_is_negative():
    twice = asking(deferred("cat", "cat")).answered("dog", 0)
    savings = figures_of([(twice, 10)]).savings
    assert (savings.consultations, savings.money.value) == (-10, -20)
    assert (savings.cost_against_model.value, savings.cost_against_expert.value) == pytest.approx((-120, -10))


def test_without_truth_the_costs_say_that_they_rest_on_agreement():
    rows = [(deferred("dog"), 15), (deferred("cat"), 5), (audited("cat"), 7), (audited("dog"), 1), (EASY, 72)]
    result = figures_of(rows)
    against_model, against_expert = result.savings.cost_against_model, result.savings.cost_against_expert
    assert (against_model.basis, ends(against_model)) == ("agreement", (15 - 2.8,) * 3)
    assert (against_expert.basis, against_expert.value) == ("agreement", pytest.approx(10 - 2.8 - 10))
    assert result.accuracy.final is None


def test_unequal_costs_count_against_the_model_and_leave_the_experts_unknown():
    fixed = replace(deferred("dog", "dog"), cost_model_mistake=5.0, cost_mistake=0.0)
    spoilt = replace(deferred("dog", "cat"), cost_model_mistake=0.0, cost_mistake=0.5)
    savings = figures_of([(fixed, 6), (spoilt, 4), (audited("cat", "cat", 1), 10)]).savings
    assert (ends(savings.cost_against_model), savings.cost_against_expert) == ((5 * (30 - 2 - 2),) * 3, None)


def test_requests_that_no_audit_could_reach_count_as_misses_or_leave_the_figure_unknown():
    checked = (audited("cat", "cat", 1), 990)
    assert ends(figures_of([checked, (EASY, 10)]).agreement.final) == (0.99, 0.99, 1)
    for rows in ([checked, (EASY, 100)], [(audited("cat", "cat"), 100), (EASY, 2900)]):
        result = figures_of(rows)
        assert result.agreement.final is result.accuracy.final is result.savings.cost_against_expert is None


def test_audits_price_the_inputs_that_nobody_was_asked_about():
    short, shorter, long = (replace(EASY, price=price) for price in (1.5, 0.5, 5))
    rows = [(audited("cat", of=short), 10), (audited("cat", of=shorter), 10), (EASY, 180)]
    money = figures_of([*rows, (deferred("dog", of=long), 50)]).savings.money
    assert 120 < money.low < money.value == 180 < money.high < 240
    assert figures_of([(EASY, 10)]).savings.money is None


@pytest.mark.parametrize("seed", range(5))
def test_with_everything_known_each_figure_is_the_plain_count(seed):
    draw, labels = np.random.default_rng(seed), ["cat", "cat", "dog", "fox"]
    rows = []
    for expert, truth, kind in zip(*draw.choice(labels, (2, 200)).tolist(), draw.integers(4, size=200), strict=True):
        held = replace(EASY, reason="rate_limited")
        ways = [audited(expert, truth, 1), audited(expert, truth, 1, held), deferred(expert, truth)]
        rows.append([*ways, deferred(expert, truth, GUESS)][kind])
    right = {name: sum(getattr(each, name) == each.truth for each in rows) for name in ("label", "expert_label")}
    result = figures_of([(each, 1) for each in rows])
    assert ends(result.savings.cost_against_expert) == ((right["label"] - right["expert_label"]) / 2,) * 3

    rows += [failed(truth, of) for of in (EASY, GUESS) for truth in draw.choice(labels, 25).tolist()]
    result = figures_of([(each, 1) for each in rows])
    assert ends(result.accuracy.final) == (np.mean([each.label == each.truth for each in rows]),) * 3
    learnt = [each for each in rows if not each.is_guess]
    saved = [(each.label == each.truth) - (each.model_label == each.truth) - 0.1 * each.charged for each in learnt]
    assert ends(result.savings.cost_against_model) == (100 * np.mean(saved),) * 3


# Each is a share of the traffic, the chance that the model differs from the expert, and that of an audit.
AUDITS_FOLLOW_DOUBT = [(0.3, 0.002, 0.01), (0.2, 0.02, 0.04), (0.1, 0.15, 0.15), (0.05, 0.4, 0.5), (0.35, 0.5, None)]
OFTEN_AUDITED = [(0.65, 0.1, 0.5), (0.35, 0.5, None)]
SURE_AND_WRONG = [(0.3, 0.05, 0.01), *AUDITS_FOLLOW_DOUBT[1:]]


def simulated(traffic, requests, runs, audited=audited):
    """Yields each run's figures, with the real agreement, accuracy, and mistakes saved against the expert."""
    kinds, chances, outcomes = [], [], []
    for share, differs, audit in traffic:
        for expert, truth, chance in [
            ("cat", "cat", 0.9 * (1 - differs)),
            ("cat", "dog", 0.1 * (1 - differs)),
            ("dog", "cat", 0.3 * differs),
            ("dog", "dog", 0.7 * differs),
        ]:
            ways = (
                [(audited(expert, truth, audit), audit), (EASY, 1 - audit)] if audit else [(deferred(expert, truth), 1)]
            )
            for decision, reach in ways:
                kinds.append(decision)
                chances.append(share * chance * reach)
                right = decision.label == truth
                outcomes.append([decision.label == expert, right, right - (expert == truth)])
    for counts in np.random.default_rng(0).multinomial(requests, chances, runs):
        yield figures_of(zip(kinds, counts.tolist(), strict=True)), counts @ np.array(outcomes, float) / requests


@pytest.mark.parametrize("audit", [audited, deferred_audit])
@pytest.mark.parametrize("traffic", [OFTEN_AUDITED, AUDITS_FOLLOW_DOUBT, SURE_AND_WRONG])
def test_the_intervals_hold_when_audit_chances_vary_and_are_not_much_wider_than_the_errors(traffic, audit):
    found, real = [], []
    for result, (agreement, accuracy, lead) in simulated(traffic, 10_000, 300, audit):
        estimates = result.agreement.final, result.accuracy.final, result.savings.cost_against_expert
        if all(estimates):
            found.append([(each.low, each.value, each.high) for each in estimates])
            real.append([agreement, accuracy, 100 * lead + 10 * result.savings.consultations / result.requests])
    (low, value, high), real = np.moveaxis(found, 2, 0), np.array(real)
    assert len(real) >= 295
    assert (((low <= real) & (real <= high)).mean(axis=0) >= 0.92).all()
    # A difference must allow for an unseen mistake on either side, among the answers that are seldom audited.
    assert ((high - low).mean(axis=0) < np.array([1.5, 1.2, 2.5]) * 2 * 1.96 * (value - real).std(axis=0)).all()
