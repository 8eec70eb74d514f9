"""Fits a first stage, and joins it to the full model with one calibration for both."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from model_store.rule.costs import cost_matrix
from training.embedding.embeddings import Embeddings, Rows
from training.export.precision import lowered
from training.fitting.blending import HeadStart, network_for_heads
from training.fitting.fast.allowance import ALLOWANCE, judged_together, losses, most_rows_allowed, stays_close
from training.fitting.fitted_model import FittedModel
from training.fitting.stages import Plan, fit_planned, with_gain
from training.gain.gain_head import GainHead
from training.networks.cascade import Cascade, Margin
from training.networks.first_stages import QuickNetwork
from training.options.choices import RULES

_BATCH_ROWS = 2048
_LEAST_PROBABILITY = 1e-7
_POWERS = (0.5, 1.5)
_FEWEST_FOR_POWER = 50
_SHARES_OF_ALLOWANCE = (1, 0.8, 0.6, 0.4)


class Joined(NamedTuple):
    fitted: FittedModel
    passed: float  # The share of the tuning rows that need the full network.


def fit_first_stage(quick: QuickNetwork, heads: tuple[str, ...], plan: Plan, full: FittedModel) -> FittedModel:
    """Returns a blend on the quick network, which learns from the rows that the full model did, in its precision."""
    assert full.rows is not None
    dataset, precision = full.rows.dataset, full.config.precision if quick.has_layers else "fp32"
    rule = None if RULES[plan.config.rule or "chow"].needs_defer_logit else plan.config.rule
    config = plan.config.model_copy(
        update={"head": heads, "loss": None, "rule": rule, "precision": "fp32", "fast": False}
    )
    network = network_for_heads(config, dataset, quick.load())
    if precision != "fp32":
        network = lowered(network, precision, dataset, plan.trained_on, config.seed)
    embeddings = Embeddings(network, dataset, full.rows.embeddings.device)
    rows, start = replace(full.rows, embeddings=embeddings, out_of_fold=None), plan.start and HeadStart({}, None)
    first = fit_planned(Plan(config, plan.expert, network, rows, plan.trained_on, start), lambda _: None)
    return replace(first, config=config.model_copy(update={"precision": precision}))


def joined(first: FittedModel, full: FittedModel, slowest: FittedModel) -> Joined | None:
    """Returns the cascade that passes on the fewest inputs and stays within the allowance of `slowest`, if any does."""
    c0, margin = first.config.c0, Margin(cost_matrix(first.config.costs, first.classes))
    old, early, late = judged_together(slowest, first, full)
    margins = margin(torch.from_numpy(early.own_probabilities)).numpy()
    order = np.argsort(-margins, kind="stable")
    by_first, by_full = (losses(old, each, c0).in_order(order) for each in (early, late))
    # The cascade's own calibration defers a little differently from its stages', which may take it over the allowance.
    for share in _SHARES_OF_ALLOWANCE:
        if not (kept := most_rows_allowed(by_first, by_full, share * ALLOWANCE)) or kept == len(order):
            return None
        least_margin = float(margins[order[kept - 1 : kept + 1]].mean())
        fitted = _cascade(first, full, margin, least_margin)
        if stays_close(slowest, fitted):
            return Joined(fitted, float(np.mean(margins < least_margin)))
    return None


@torch.no_grad()
def _cascade(first: FittedModel, full: FittedModel, margin: Margin, least_margin: float) -> FittedModel:
    assert first.rows is not None
    assert full.rows is not None
    assert first.rows.out_of_fold is not None
    logits, dataset = first.rows.out_of_fold.clone(), first.rows.dataset
    passed = margin(logits.softmax(1)) < least_margin
    rows, full_logits = first.rows.unseen[passed.numpy()], _FullLogits(full.gain_head)
    if len(rows):
        found = _logarithms(full.rows.read_out(full.gain_head, rows, full.rows.embeddings.of(rows)).probabilities)
        full_logits.power = _best_power(found, dataset.labels[rows])
        logits[passed] = full_logits.power * found
    network = Cascade(first.network, full.network, margin, least_margin, full_logits).network(len(first.classes))
    early, late = first.rows.embeddings.as_served, full.rows.embeddings.as_served
    embeddings = _CascadeEmbeddings(network, dataset, torch.device("cpu"), first=early, full=late)
    as_served = replace(first.rows, embeddings=embeddings, out_of_fold=logits)
    fitted = with_gain(replace(first, network=network, rows=as_served), lambda _: None)
    return replace(fitted, config=full.config)


@dataclass(frozen=True, kw_only=True)
class _CascadeEmbeddings(Embeddings):
    """A cascade's embeddings, put together from those that its two stages have cached."""

    first: Embeddings
    full: Embeddings

    def batches(self, rows: Rows) -> Iterator[Tensor]:
        return (self._joined(rows[at : at + _BATCH_ROWS]) for at in range(0, len(rows), _BATCH_ROWS))

    @torch.no_grad()
    def _joined(self, rows: Rows) -> Tensor:
        cascade = self.network.backbone
        assert isinstance(cascade, Cascade)
        return cascade.joined(self.first.of(rows), lambda passed: self.full.of(rows[passed.numpy()]))


class _FullLogits(nn.Module):
    """The layer from the full network's embedding to a logit for each class, whatever its loss.

    It gets only the inputs that the first stage finds hard, on which it is too sure of itself without the `power`.
    """

    def __init__(self, gain_head: GainHead) -> None:
        super().__init__()
        self.head, self._loss, self._train_c0, self.power = gain_head.head, gain_head.loss, gain_head.train_c0, 1.0

    def forward(self, embeddings: Tensor) -> Tensor:
        return self.power * _logarithms(self._loss.read_out(self.head(embeddings), self._train_c0).probabilities)


def _logarithms(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=_LEAST_PROBABILITY).log()


def _best_power(logits: Tensor, labels: NDArray[np.int64]) -> float:
    def loss(power: float) -> float:
        return float(nn.functional.cross_entropy(power * logits.double(), torch.from_numpy(labels)))

    return float(minimize_scalar(loss, bounds=_POWERS).x) if len(labels) >= _FEWEST_FOR_POWER else 1.0
