import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from training.gain.logistic import fit_logistic
from training.gain.selection import PenaltyPath, select
from training.gain.softmax import Observations, Term, WeightBlock, fit_softmax


def floats(random, *shape):
    return torch.tensor(random.normal(size=shape), dtype=torch.float32)


def test_the_log_loss_follows_each_kind_of_term_for_the_team_and_for_each_expert():
    random = np.random.default_rng(0)
    a, b, c, offsets = floats(random, 2, 50), floats(random, 2, 4, 50), floats(random, 2, 50), floats(random, 4, 50)
    terms = {"a": Term("anchor", a), "b": Term("shared", b), "c": Term("separate", c)}
    experts = np.sort(random.choice([0, 2], 50))  # The one between has no observations.
    anchors, outcomes = random.integers(4, size=50), random.integers(-1, 4, 50)
    observed = Observations(anchors, outcomes, experts, 3, offsets, terms)
    effects = [WeightBlock(name, per_expert) for name in terms for per_expert in (False, True)]
    weights = {effect: 0.3 * floats(random, *observed.shape(effect)) for effect in effects}
    for m, found in enumerate(observed.log_losses(weights)):
        w = {name: weights[WeightBlock(name)][0] + weights[WeightBlock(name, True)][experts[m]] for name in terms}
        p = (
            offsets[:, m] + torch.eye(4)[anchors[m]] * (w["a"] @ a[:, m]) + w["b"] @ b[..., m] + c[:, m] @ w["c"]
        ).softmax(0)
        assert float((-found).exp()) == pytest.approx(
            float(p[outcomes[m]] if outcomes[m] >= 0 else 1 - p[anchors[m]]), abs=1e-5
        )


def two_classes(x, outcomes):
    zeros = np.zeros(len(x), int)
    terms = {"one": Term("anchor", torch.ones(1, len(x))), "x": Term("anchor", x.T)}
    return Observations(zeros + 1, outcomes.astype(int), zeros, 1, torch.zeros(2, len(x)), terms)


def test_with_two_classes_it_is_logistic_regression():
    random = np.random.default_rng(0)
    x = floats(random, 400, 3)
    outcomes = x.numpy() @ [2, -1, 0] > random.logistic(size=400)
    expected = LogisticRegression(C=1 / 4, fit_intercept=False, tol=1e-8).fit(x.numpy(), outcomes).coef_
    found = fit_softmax(two_classes(x, outcomes), {WeightBlock("x"): 4}, {})[WeightBlock("x")]
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_logistic_layer_is_scikit_learns_fit_on_standardised_features():
    random = np.random.default_rng(0)
    x = 100 + floats(random, 400, 3) * torch.tensor([1, 5, 0])
    outcomes = x.numpy() @ [2, -0.2, -1.8] > random.logistic(size=400)
    expected = make_pipeline(StandardScaler(), LogisticRegression(C=1 / 4, tol=1e-8)).fit(x.numpy(), outcomes)
    positive = torch.tensor(outcomes).float()
    found = fit_logistic(x, positive, 1 - positive, penalty=4, prior_rows=0)(x)
    np.testing.assert_allclose(found, expected.decision_function(x.numpy()), atol=0.02)


def test_a_logistic_layer_that_saw_one_outcome_stays_short_of_certainty():
    x = floats(np.random.default_rng(0), 49, 3)
    np.testing.assert_allclose(fit_logistic(x, torch.ones(49), torch.zeros(49), 1)(x).sigmoid(), 0.99, atol=1e-3)


@pytest.mark.parametrize(("slope", "kept"), [(0, range(3)), (1.5, [10])])
def test_held_out_observations_keep_a_real_term_and_seldom_a_false_one(slope, kept):
    def is_kept(seed):
        random = np.random.default_rng(seed)
        x = floats(random, 200, 10)
        observed = two_classes(x, slope * x[:, 0].numpy() > random.logistic(size=200))
        return (
            WeightBlock("x")
            in select(
                observed, np.arange(200) % 5, {WeightBlock("one"): 1}, [PenaltyPath((WeightBlock("x"),), 256)]
            ).weights
        )

    assert sum(map(is_kept, range(10))) in kept
