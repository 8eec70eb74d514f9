from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from model_store.inputs import Feature, RowSpec
from training.heads import HEADS, Head, Task
from training.heads.blend import Fold, fit_blend
from training.networks.network import Columns, Layout

ROWS, WIDTH = 120, 60
TASK = Task(RowSpec(features=(Feature(name="x"),)), Layout(table=WIDTH), 2, 0, torch.device("cpu"))


class Pair(Head):
    """Its scores are two of the features."""

    def __init__(self, start):
        self.columns = slice(start, start + 2)

    def fit(self, task, features, labels, settings):
        yield Columns(self.columns)


def noise(seed):
    random = np.random.default_rng(seed)
    return torch.tensor(random.normal(size=(ROWS, WIDTH))).float(), torch.tensor(random.permutation(ROWS) % 2)


def blend(heads, features, labels, task=TASK):
    rows = np.arange(ROWS)
    folds = [Fold(np.setdiff1d(rows, part), part) for part in np.split(rows, 3)]
    return fit_blend(heads, task, features, labels, rows, folds, rows % 5)


@pytest.mark.parametrize(
    "heads",
    [[HEADS["linear"], HEADS["kernel"]], [Pair(start) for start in range(0, WIDTH, 2)]],
    ids=["heads", "weights"],
)
def test_on_noise_the_held_out_logits_are_no_better_than_chance(heads):
    """Either the heads, or the weights of so many, could learn these rows by heart."""
    losses = []
    for features, labels in map(noise, range(5)):
        losses.append(float(nn.functional.cross_entropy(blend(heads, features, labels)[1], labels)))
    assert np.mean(losses) > np.log(2) - 0.01


def test_a_head_that_helps_is_kept_and_one_that_misleads_is_left_out():
    features, labels = noise(0)
    features[:, 1] += 3 * labels - 1.5
    features[:, 2] += 3 * labels - 1.5
    made, logits = blend([Pair(0), Pair(2)], features, labels)
    assert len(made.heads) == 1
    assert (logits.argmax(1) == labels).float().mean() > 0.8
    assert torch.equal(made(features).argmax(1), features[:, :2].argmax(1))


def test_a_round_leans_on_a_steady_head_but_still_learns_from_another():
    class Steady(Pair):
        steady = True

    features, labels = noise(0)
    features[:, [1, 3]] += 2 * labels[:, None] - 1

    def weight_of_second(first, task):
        made, _ = blend([first, Pair(2)], features, labels, task)
        return float((made(torch.eye(WIDTH)) - made.bias)[3, 1])

    often = replace(TASK, often=True)
    assert 0.5 < weight_of_second(Steady(0), often) < 0.7 * weight_of_second(Pair(0), often)
    assert weight_of_second(Steady(0), TASK) == weight_of_second(Pair(0), TASK)


def test_a_head_whose_scores_barely_differ_is_not_magnified():
    """Such weights would turn float32's rounding into logits, and the exported graph's would differ."""
    features, labels = noise(0)
    features[:, :2] = 0.5 + 1e-7 * features[:, :2]
    features[:, 1] += 1e-7 * labels
    assert blend([Pair(0)], features, labels)[0](features).abs().max() < 2000
