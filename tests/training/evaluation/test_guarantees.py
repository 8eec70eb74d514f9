"""In a made-up world whose true accuracy at each c0 is known, so that a broken promise can be seen."""

from dataclasses import replace

import numpy as np
import pytest

from model_store.rule import MAX_C0
from training.evaluation.guarantees import DecidedRows, Goal, GoalRows, MissCount, by_estimate, c0s_to_test, certify

CLASSES = ("no", "yes")


def rows_of(truth, model, expert, gains, groups=None):
    truth, model, expert, gains = map(np.asarray, (truth, model, expert, gains))

    def serve(c0):
        return DecidedRows(np.where(gains > c0, expert, model), gains > c0, 0.1 * (gains > c0))

    return GoalRows(CLASSES, truth, expert, gains, serve, groups)


def world(random, rows):
    """The model errs with chance 0.4·gain, and the expert with 0.04, so asking about everything isn't best."""
    gains, truth = random.random(rows), (random.random(rows) < 0.4).astype(int)
    return rows_of(truth, truth ^ (random.random(rows) < 0.4 * gains), truth ^ (random.random(rows) < 0.04), gains)


def true_accuracy(c0):
    """It is also each class's recall."""
    return 1 - 0.2 * min(c0, 1) ** 2 - 0.04 * (1 - min(c0, 1))


def with_misses(misses, rows, groups=None):
    return rows_of(np.ones(rows, int), (np.arange(rows) >= misses).astype(int), np.ones(rows, int), [0] * rows, groups)


@pytest.mark.slow
def test_the_promise_fails_in_at_most_5_percent_of_draws_and_the_point_estimate_in_about_half():
    random, goals = np.random.default_rng(0), [Goal("accuracy", 0.9)]
    promised, estimated = [], []
    for _ in range(1000):
        tuning, rows = world(random, 200), world(random, 1000)
        promised.append(certify(goals, 0.95, tuning, rows).c0)
        estimated.append(by_estimate(goals, rows)[0])
    broken = np.mean([c0 is not None and true_accuracy(c0) < 0.9 for c0 in promised])
    missed = np.mean([true_accuracy(c0) < 0.9 for c0 in estimated])
    print(f"Broken: {broken:.1%} with the guarantee, {missed:.1%} without. {promised.count(None)} weren't certified.")
    assert 0.01 < broken <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 1000)
    assert promised.count(None) < 10
    assert 0.35 < missed < 0.6


def test_p_values_are_exact_binomial_tails():
    assert MissCount(0, 10).p_value(0.9) == pytest.approx(0.9**10)
    assert MissCount(1, 10).p_value(0.9) == pytest.approx(0.9**10 + 10 * 0.1 * 0.9**9)
    assert (MissCount(0, 0).p_value(0.9), MissCount(4, 4).p_value(0.1), MissCount(4, 4).lower_bound(0.95)) == (1, 1, 0)


def test_59_flawless_rows_certify_95_percent_and_58_dont():
    goals = [Goal("accuracy", 0.95)]
    assert certify(goals, 0.95, None, with_misses(0, 59)).c0 == MAX_C0
    short = certify(goals, 0.95, None, with_misses(0, 58))
    assert (short.certified, short.c0, short.more_rows) == (False, None, 1)


def test_what_is_said_to_be_certifiable_is_and_so_are_the_rows_said_to_be_needed():
    short = certify([Goal("accuracy", 0.97)], 0.95, None, with_misses(4, 200))
    assert "the accuracy is 98.0% on 200 rows, which can certify 95.4% but not 97%" in short.why_not
    assert [certify([Goal("accuracy", share)], 0.95, None, with_misses(4, 200)).c0 for share in (0.954, 0.955)] == [
        MAX_C0,
        None,
    ]
    for factor, certified in ((1.05, True), (0.8, False)):
        rows = round(factor * (200 + short.more_rows) / 50) * 50
        assert certify([Goal("accuracy", 0.97)], 0.95, None, with_misses(rows // 50, rows)).certified == certified


def test_more_rows_are_not_advised_for_a_goal_above_what_is_measured():
    short = certify([Goal("accuracy", 0.99)], 0.95, None, with_misses(4, 200))
    assert short.more_rows is None
    assert "More rows aren't expected to help" in short.why_not
    assert (
        "no row shows the recall of 'no'"
        in certify([Goal("recall", 0.5, "no")], 0.95, None, with_misses(0, 99)).why_not
    )


def test_goals_together_take_the_strictest_c0():
    random = np.random.default_rng(1)
    tuning, rows = world(random, 2000), world(random, 4000)
    goals = [Goal("accuracy", 0.85), Goal("agreement", 0.88), Goal("recall", 0.93, "yes")]
    alone = [certify([goal], 0.95, tuning, rows).c0 for goal in goals]
    together = certify(goals, 0.95, tuning, rows)
    assert together.c0 == min(alone) < max(alone)
    assert [each.rows for each in together.evidence] == [4000, 4000, rows.truth.sum()]


def test_the_list_starts_where_the_tuning_rows_err_least_and_ends_at_the_first_failure():
    # Asking helps on the top third and on the bottom one, and does as much harm between.
    gains, ones = np.repeat([0.2, 0.5, 0.8], 100), np.ones(300, int)
    rows, goals = rows_of(ones, gains == 0.5, gains != 0.5, gains), [Goal("accuracy", 0.6)]
    assert certify(goals, 0.95, rows_of(ones, 1 - ones, ones, gains), rows).c0 < 0.2
    tuning = rows_of(ones, gains < 0.8, gains == 0.8, gains)
    assert 0.5 < c0s_to_test(goals, tuning)[0] < 0.8
    assert 0.5 <= certify(goals, 0.95, tuning, rows).c0 < 0.8


def test_the_cheapest_is_what_spends_least_and_not_the_highest_c0():
    rows = with_misses(0, 100)
    odd = replace(rows, serve=lambda c0: rows.serve(c0)._replace(spent=np.full(100, abs(c0 - 0.3))))
    assert certify([Goal("accuracy", 0.9)], 0.95, None, odd).c0 == 0.3


def test_a_group_counts_once_for_a_goal_and_in_full_against_it():
    goals = [Goal("accuracy", 0.9)]
    few = certify(goals, 0.95, None, with_misses(0, 1000, np.arange(1000) // 100))
    assert (few.certified, few.evidence[0].rows) == (False, 10)
    assert not certify(goals, 0.95, None, with_misses(200, 1000, np.arange(1000).clip(199))).certified


def test_what_is_unknown_is_a_miss():
    rows = rows_of([1, 1, -1, 0], [1, 1, -1, 0], [-1, 1, -1, -2], [1, 0, 0, 0])
    goals = [Goal("accuracy", 0.5), Goal("agreement", 0.5), Goal("recall", 0.5, "yes")]
    assert [rows.count_misses(goal, rows.serve(0.5).labels) for goal in goals] == [(2, 4), (3, 4), (2, 3)]
