"""A threshold is chosen where it is as good, and a log's scores stand where it has no evidence."""

import numpy as np
import pytest
import torch

from model_store.rule import assess
from model_store.store import Store
from tests.kit.score_logs import score_log
from training.config import FitConfig
from training.data import DataOptions
from training.evaluation.scoring import from_outcomes
from training.evaluation.simple_rules import tuned_threshold
from training.fitting.pipeline import fit
from training.gain.calibration import Calibrated
from training.gain.threshold import Threshold


@pytest.fixture
def fitted(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFERRAL_CACHE", str(tmp_path / "cache"))

    def fitted(log):
        log.to_csv(path := tmp_path / "log.csv", index=False)
        return fit(FitConfig(base="scores", data=DataOptions(data=str(path))), Store("unused"), lambda _: None)

    return fitted


def on(model, scores):
    rows = torch.tensor(np.asarray(scores, np.float32))
    return model.gain_head(model.network.backbone(rows)).scores()


@pytest.mark.parametrize("seed", range(30))
def test_a_thresholds_gain_defers_what_the_tuned_cut_does_and_falls_with_the_score(seed):
    random = np.random.default_rng(seed)
    top, c0 = random.uniform(0.3, 0.99, 60).astype(np.float32), random.choice([0.01, 0.1, 0.6])
    right, expert = random.random(60) < top, (random.random(60) < random.choice([0.3, 0.8, 1])).astype(float)
    rule = tuned_threshold(from_outcomes(top, top, right, expert), c0)[0]
    own = torch.from_numpy(top)[:, None]
    gain = Threshold(top, right, expert - right, rule.high, c0)(Calibrated(*[own] * 7)).gain.numpy()
    assert np.array_equal(gain > c0, top < rule.high)
    assert (np.diff(gain[np.argsort(top)]) <= 0).all()


def test_a_threshold_that_asks_nobody_at_its_own_c0_asks_at_a_lower_one():
    random = np.random.default_rng(0)
    top = random.uniform(0.5, 1, 2000).astype(np.float32)
    right = random.random(2000) < top
    gain = Threshold(top, right, 0.9 - right, -1, 0.6).gain(torch.from_numpy(top)).numpy()
    assert gain == pytest.approx(0.9 - top, abs=0.06)


def test_a_learnt_gain_that_is_cheaper_than_the_threshold_is_kept(fitted):
    costs = fitted(score_log(1000)).held_out(0.1).system_cost
    assert costs["deferral"] < costs["confidence_threshold"] - 3


@pytest.mark.parametrize("classes", [("fraud", "ok"), ("fox", "cat", "dog")])
@pytest.mark.parametrize("kept", ["answers", "answers and their truth", "the reviewed rows alone", "a team's answers"])
def test_where_nobody_was_asked_the_logged_score_stands_and_nobody_is(fitted, classes, kept):
    log = score_log(1500, classes).drop(columns="region")
    scores = log.filter(like="score:").to_numpy()
    sure = scores.max(axis=1) >= 0.8
    log.loc[sure, ["label", "expert"]] = ""
    log = log if "truth" in kept else log.drop(columns="label")
    if "team" in kept:
        odd = np.arange(len(log)) % 2 == 1
        log = log.assign(**{"expert:ann": log.expert.where(odd, ""), "expert:bo": log.pop("expert").mask(odd, "")})
    model = fitted(log[~sure] if "alone" in kept else log)
    found = on(model, scores)
    gains = assess(found.beliefs, model.channels, None, combine=False).gains
    assert found.probabilities[sure] == pytest.approx(scores[sure], abs=1e-5)
    assert max(found.gain[sure].max(), gains[sure].max()) < 0.1 + 1e-3
    assert gains[sure, 0] == pytest.approx(found.gain[sure], abs=1e-5)
    if "alone" not in kept:
        deferred = (gains.max(axis=1) if "team" in kept else found.gain) > 0.1
        assert model.held_out(0.1).deferral_rate == pytest.approx(deferred.mean(), abs=1e-3)


@pytest.mark.parametrize("checks", [12, 60])
def test_a_few_spot_checks_with_no_truth_dont_overrule_the_scores(fitted, checks):
    log = score_log(4000, ("fraud", "ok")).drop(columns=["region", "label"])
    scores = log.filter(like="score:").to_numpy()
    sure = np.flatnonzero(scores.max(axis=1) >= 0.8)
    log.loc[sure[checks:], "expert"] = ""
    assert (on(fitted(log), scores[sure]).gain > 0.1).mean() < 0.05
