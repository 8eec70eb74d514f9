import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from training.gain.selection import Candidate, select
from training.gain.softmax import Cases, Part, Term, fit_softmax


def floats(random, *shape):
    return random.normal(size=shape).astype(np.float32)


def test_the_gradient_is_the_slope_of_the_surprise():
    random = np.random.default_rng(0)
    terms = {
        "a": Term("anchor", floats(random, 2, 50)),
        "b": Term("shared", floats(random, 2, 4, 50)),
        "c": Term("separate", floats(random, 2, 50)),
    }
    members = np.sort(random.choice([0, 2], 50))  # The one between has no cases.
    cases = Cases(random.integers(4, size=50), random.integers(-1, 4, 50), members, 3, floats(random, 4, 50), terms)
    parts = [Part(name, own) for name in terms for own in (False, True)]
    weights = {part: 0.3 * floats(random, *cases.shape(part)) for part in parts}
    gradient = cases.objective(weights)[1]
    for part in parts:
        step = 0.01 * floats(random, *cases.shape(part))
        up, down = (cases.objective(weights | {part: weights[part] + sign * step})[0] for sign in (1, -1))
        assert (up - down) / 2 == pytest.approx((gradient[part] * step).sum(), abs=5e-4)


def two_classes(x, outcomes):
    zeros = np.zeros(len(x), int)
    terms = {"one": Term("anchor", np.ones((1, len(x)), np.float32)), "x": Term("anchor", x.T)}
    return Cases(zeros + 1, outcomes.astype(int), zeros, 1, np.zeros((2, len(x)), np.float32), terms)


def test_with_two_classes_it_is_logistic_regression():
    random = np.random.default_rng(0)
    x = floats(random, 400, 3)
    outcomes = x @ [2, -1, 0] > random.logistic(size=400)
    expected = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8).fit(x, outcomes).coef_
    np.testing.assert_allclose(
        fit_softmax(two_classes(x, outcomes), {Part("x"): 4}, {})[Part("x")], expected, atol=0.01
    )


@pytest.mark.parametrize(("slope", "kept"), [(0, range(3)), (1.5, [10])])
def test_held_out_cases_keep_a_real_term_and_seldom_a_false_one(slope, kept):
    def is_kept(seed):
        random = np.random.default_rng(seed)
        x = floats(random, 200, 10)
        cases = two_classes(x, slope * x[:, 0] > random.logistic(size=200))
        return Part("x") in select(cases, np.arange(200) % 5, {Part("one"): 1}, [Candidate((Part("x"),), 256)]).weights

    assert sum(map(is_kept, range(10))) in kept
