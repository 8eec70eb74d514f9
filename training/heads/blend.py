"""Several heads as one classifier, whose logits are a weighted sum of their scores.

The weights are those with the least log loss on held-out rows. Calibration learns from those rows next, so the logits
that it gets come from weights that were fitted without the row as well.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor, nn

from training.gain.logistic import THREAD_POOLS
from training.heads.head import Head, Setting, Task

_ENOUGH_TO_CHOOSE = 1_000  # Held-out rows, for a head's setting.
_MOST_SCORES = 500_000  # More rows than give this many would change no weight.
_PENALTY = 0.04  # It keeps the weights finite where no held-out row is wrong.
# A round may have too few rows to choose among heads, so it leans on a steady one until they show that another helps.
_PENALTY_BESIDE_STEADY = 12.0
_PENALTY_ON_COUNTS = 1.0  # On the weight of the log counts as they are, so that a very common class soon shows.
_LEAST_SPREAD = 1e-3  # Of a head's scores. Scaling up a smaller one would turn float32's rounding into logits.
_LEAST_WORTH = 0.01  # The share of the log loss that a head must save, to keep its place in a fit that is made often.
_BATCH_ROWS = 2048


class Fold(NamedTuple):
    """Positions of rows to train on, and of others to score."""

    trained_on: NDArray[np.intp]
    held_out: NDArray[np.intp]


class Blend(nn.Module):
    """The layer from features to logits. A head with no weight is left out."""

    bias: Tensor

    def __init__(
        self, heads: Sequence[nn.Module], weights: Sequence[float], bias: Tensor, settings: Mapping[Head, Setting]
    ) -> None:
        super().__init__()
        self.heads, self._weights, self.settings = nn.ModuleList(heads), weights, settings
        self.register_buffer("bias", bias)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.bias.expand(features.shape[0], -1)
        for head, weight in zip(self.heads, self._weights, strict=True):
            logits = logits + weight * head(features)
        return logits


@torch.no_grad()
def fit_blend(
    heads: Sequence[Head],
    task: Task,
    features: Tensor,
    labels: Tensor,
    trained_on: NDArray[np.intp],
    folds: Sequence[Fold],
    weight_folds: NDArray[np.int64],
    settled: Mapping[Head, Setting] | None = None,
) -> tuple[Blend, Tensor]:
    """Returns the blend of heads trained on `trained_on`, and the logits of the folds' held-out rows, in their order.

    `weight_folds` has a number for each of those rows. Heads that are `settled` try no other setting.
    """
    truth = labels[scored := np.concatenate([fold.held_out for fold in folds])]
    choices = {head: [settled[head]] if settled else head.settings(task) for head in heads}
    validated = [_validated(head, choices[head], task, features, labels, folds) for head in heads]
    counts = labels[trained_on].bincount(minlength=task.classes) + 0.5
    frequencies = (counts / counts.mean()).log()
    prior = torch.zeros_like(frequencies) if task.often else frequencies
    scores = torch.stack([each.scores for each in validated])
    if task.often and not settled:
        worthy = _worthy(scores, prior, truth, _penalties(heads, task))
        heads, validated, scores = (
            [heads[each] for each in worthy],
            [validated[each] for each in worthy],
            scores[worthy],
        )
    penalties = _penalties(heads, task)
    if task.often:
        # Where a class may have one row or none, a count that has the row itself in it gives its label away.
        own = nn.functional.one_hot(truth, task.classes) * torch.from_numpy(np.isin(scored, trained_on))[:, None]
        scores = torch.cat([scores, (counts - own).log()[None]])
        penalties = torch.cat([penalties, _PENALTY_ON_COUNTS / _spread(scores[-1:]).square()])
    logits = torch.empty_like(scores[0])
    for number in np.unique(weight_folds):
        inside = torch.from_numpy(weight_folds == number)
        logits[inside] = _weights(scores[:, ~inside], prior, truth[~inside], penalties).logits(scores[:, inside], prior)
    weights = _weights(scores, prior, truth, penalties)
    used = weights.heads[: len(heads)].nonzero()[:, 0].tolist()
    if len(folds[-1].trained_on) == len(trained_on):  # Its heads have learnt from all the rows that they may.
        layers = [validated[each].layer for each in used]
    else:
        rows = features[trained_on], labels[trained_on]
        layers = [_fitted(heads[each], task, *rows, [validated[each].setting])[0] for each in used]
    settings = {head: each.setting for head, each in zip(heads, validated, strict=True)}
    bias = (weights.heads[-1] if task.often else weights.prior) * frequencies
    return Blend(layers, weights.heads[used].tolist(), bias, settings).eval(), logits


def _penalties(heads: Sequence[Head], task: Task) -> Tensor:
    leans = task.often and any(head.steady for head in heads)
    return torch.tensor([_PENALTY_BESIDE_STEADY if leans and not head.steady else _PENALTY for head in heads])


def _worthy(scores: Tensor, prior: Tensor, truth: Tensor, penalties: Tensor) -> list[int]:
    """Returns the places of the heads that the blend would miss. The last are the first to be tried without."""
    kept, allowed = list(range(len(scores))), (1 + _LEAST_WORTH) * _weights(scores, prior, truth, penalties).loss
    for place in reversed(range(len(scores))):
        others = [each for each in kept if each != place]
        if others and _weights(scores[others], prior, truth, penalties[others]).loss < allowed:
            kept = others
    return kept


class _Validated(NamedTuple):
    setting: Setting
    scores: Tensor  # Of the held-out rows.
    layer: nn.Module  # The last fold's.


def _validated(
    head: Head, settings: Sequence[Setting], task: Task, features: Tensor, labels: Tensor, folds: Sequence[Fold]
) -> _Validated:
    """Scores each fold's held-out rows. All the settings are tried until enough rows tell them apart."""
    scores: dict[Setting, list[Tensor]] = {setting: [] for setting in settings}
    for count, fold in enumerate(folds, 1):
        layers = _fitted(head, task, features[fold.trained_on], labels[fold.trained_on], list(scores))
        by_setting = dict(zip(scores, layers, strict=True))
        for setting, layer in by_setting.items():
            scores[setting] += map(layer, features[fold.held_out].split(_BATCH_ROWS))
        truth = labels[np.concatenate([each.held_out for each in folds[:count]])]
        if len(scores) > 1 and (len(truth) >= _ENOUGH_TO_CHOOSE or count == len(folds)):
            even = torch.zeros(task.classes)
            losses = {each: _weights(torch.cat(its)[None], even, truth).loss for each, its in scores.items()}
            best = min(losses, key=losses.__getitem__)
            scores = {best: scores[best]}
    ((setting, parts),) = scores.items()
    return _Validated(setting, torch.cat(parts), by_setting[setting])


def _fitted(head: Head, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> list[nn.Module]:
    task.check_time()
    with torch.enable_grad():
        return [layer.eval() for layer in head.fit(task, features, labels, settings)]


class _Weights(NamedTuple):
    heads: Tensor
    prior: float  # Of the classes' log frequencies, which ridge regression's scores reflect too weakly.
    loss: float

    def logits(self, scores: Tensor, prior: Tensor) -> Tensor:
        return (self.heads[:, None, None] * scores).sum(0) + self.prior * prior


def _spread(scores: Tensor) -> Tensor:
    """Returns how much each head's scores differ between the classes."""
    return scores.var(2, correction=0).mean(1).sqrt().clamp(min=_LEAST_SPREAD)


def _weights(scores: Tensor, prior: Tensor, truth: Tensor, penalties: Tensor | None = None) -> _Weights:
    """Returns the weights with the least log loss, for scores [heads, N, classes]. No head's is negative.

    The `penalties` hold each toward zero, once its scores have a spread of 1.
    """
    if not len(truth):
        return _Weights(torch.full((len(scores),), 1 / len(scores)), 0.0, 0.0)
    rows = torch.randperm(len(truth), generator=torch.Generator().manual_seed(0))[: _MOST_SCORES // len(prior)]
    centred = scores[:, rows] - scores[:, rows].mean(2, keepdim=True)
    spread = _spread(centred)
    terms = torch.cat([centred / spread[:, None, None], prior.expand(1, len(rows), -1)]).double()
    at_truth = terms[:, torch.arange(len(rows)), truth[rows]].sum(1)
    held = torch.full((len(terms),), _PENALTY, dtype=torch.float64)
    if penalties is not None:
        held[:-1] = penalties

    def loss(values: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        weights = torch.from_numpy(values)
        logits = torch.tensordot(weights, terms, 1)
        value = logits.logsumexp(1).sum() - weights @ at_truth + held / 2 * weights @ weights
        gradient = torch.tensordot(terms, logits.softmax(1), 2) - at_truth + held * weights
        return float(value) / len(rows), gradient.numpy() / len(rows)

    start, bounds = [1 / len(scores)] * len(scores) + [0], [(0, None)] * len(scores) + [(None, None)]
    with THREAD_POOLS.limit(limits=1, user_api="blas"):  # Or SciPy's threads would spin while torch's work.
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7})
    return _Weights(torch.from_numpy(found.x[:-1]).float() / spread, float(found.x[-1]), float(found.fun))
