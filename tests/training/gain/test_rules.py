"""Each row of Narasimhan's Table 1, and both baselines, defers exactly where the paper's formula does."""

import numpy as np
import pytest
import torch

from model_store.rule import defers
from model_store.runtime import Runtime
from model_store.store import Store
from training.config import FitConfig
from training.data import encoded_array
from training.fitting.pipeline import fit
from training.gain.tuning_rows import TuningRows
from training.losses.loss import Estimates
from training.options.choices import RULES

C0 = 0.05


def top(values):
    return values.amax(1)


def h(rule, x):
    return x @ rule.head.weight + rule.head.bias


def css_parts(g):
    p = g.softmax(1)
    return p[:, -1], top(p[:, :-1])


# Each is positive where the paper defers. The read-out caps an accuracy at 1, which the CSS rows show.
METHODS = {
    "row 1": ({"loss": "css"}, lambda g, *_: g[:, -1] - top(g[:, :-1])),
    "row 2": ({"loss": "cs_ova"}, lambda g, *_: g[:, -1] - top(g[:, :-1])),
    "row 3": ({"loss": "css", "train_c0": 0}, lambda g, *_: torch.where(
        css_parts(g)[0] < 0.5, (1 + C0) * css_parts(g)[0] - C0 - css_parts(g)[1], torch.nan)),
    "row 4": ({"loss": "cs_ova", "train_c0": 0}, lambda g, *_: g[:, -1].sigmoid() - C0 - top(g[:, :-1].sigmoid())),
    "row 5": ({"loss": "sova"}, lambda g, *_: g[:, -1].sigmoid() - C0 - top(g[:, :-1].softmax(1))),
    "row 6": ({"loss": "plain", "rule": "rejector"}, lambda g, rule, x: h(rule, x) - top(g.softmax(1))),
    "row 7": ({"loss": "css", "train_c0": 0, "rule": "rejector"}, lambda g, rule, x: torch.where(
        css_parts(g)[0] < 0.5, h(rule, x) + (css_parts(g)[0] - css_parts(g)[1]) / (1 - css_parts(g)[0]), torch.nan)),
    "row 8": ({"loss": "cs_ova", "train_c0": 0, "rule": "rejector"},
              lambda g, rule, x: h(rule, x) + g[:, -1].sigmoid() - top(g[:, :-1].sigmoid())),
    "row 9": ({"loss": "sova", "rule": "rejector"},
              lambda g, rule, x: h(rule, x) + g[:, -1].sigmoid() - top(g[:, :-1].softmax(1))),
    "chow": ({"loss": "plain", "rule": "chow"}, lambda g, *_: 1 - C0 - top(g.softmax(1))),
    "expert confidence": ({"loss": "plain", "rule": "expert_confidence"},
                          lambda g, rule, x: h(rule, x).sigmoid() - C0 - top(g.softmax(1))),
}  # fmt: skip


@pytest.mark.parametrize("method", METHODS)
def test_a_method_follows_its_papers_rule(method):
    flags, margin = METHODS[method]
    config = FitConfig(c0=C0, calibration="none", epochs=4, learning_rate=0.01, expert="specialist:9:0.99", **flags)
    fitted = fit(config, Store("unused"))
    test = fitted.rows.dataset.rows("test")
    with torch.no_grad():
        x = fitted.rows.embeddings.of(test)
        expected = margin(fitted.gain_head.head(x), fitted.gain_head.rule, x).numpy()
    clear = np.abs(expected) > 1e-5
    assert 0 < (expected[clear] > 0).sum() < clear.sum()
    np.testing.assert_array_equal(defers(fitted.score(test).gain, C0)[clear], expected[clear] > 0)


def test_the_rejector_learns_where_the_expert_is_better_whatever_the_confidence():
    torch.manual_seed(0)
    x = torch.randn(1500, 4)
    labels = (torch.rand(1500) < 0.3).long()
    expert_right = torch.where(torch.rand(1500) < 0.2, torch.nan, (x[:, 0] > 0).float())
    read_out = Estimates(torch.tensor([0.7, 0.3]).expand(1500, 2), *torch.tensor([[0.7], [1.0], [0.3]]).expand(3, 1500))
    rule = RULES["rejector"](0.1, False)
    rule.fit(TuningRows(x, labels, expert_right, 0, np.arange(len(x)), np.arange(len(x))), read_out)
    deferred = rule(x, read_out).gain > 0.1
    assert deferred[x[:, 0] > 1.2].float().mean() > 0.95
    assert not deferred[x[:, 0] < -0.2].any()


def test_a_calibrated_rejector_is_exported_with_its_base_as_one_bundle(tmp_path):
    fitted = fit(FitConfig(loss="sova", rule="rejector", epochs=5), Store(tmp_path))
    bundle, dataset = fitted.publish(Store(tmp_path), "default"), fitted.rows.dataset
    test = dataset.rows("test")
    served = Runtime(bundle.model_path, "cpu").score(encoded_array(dataset, bundle.manifest.input)[test])
    np.testing.assert_allclose(served.gain, fitted.score(test).gain, atol=1e-4)
    assert np.abs(served.gain).max() <= 1
