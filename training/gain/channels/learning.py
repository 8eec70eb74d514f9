"""The regression that fits the channels, as rich as held-out answers support.

    log P(m | y, x) = [m = y]·(skill + signal_skill(x) + input_skill(x))
                      + bias[m] + score_lean(x)[m] + input_lean(x)[m] + counts[y, m]

The counts come from every answer whose truth is known. The other terms need scores from a classifier that never saw
the row, so they come from the answers on tuning rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from model_store.rule.channels import Beliefs, Channels
from training.data.splits import random_rows
from training.gain.answers import CheckedAnswers
from training.gain.channels.confusion import ConfusionCounts
from training.gain.channels.dependence import OutOfFoldAnswers, learn_dependence
from training.gain.channels.layer import SUREST, ChannelLayer, score_features
from training.gain.selection import PenaltyPath, SelectedWeights, select
from training.gain.softmax import Floats, Indices, Observations, Term, WeightBlock, Weights, by_term

# Answers times classes, which is what a step of the fit costs in time and memory.
_MOST_CELLS = 2_000_000
_MOST_ANSWERS = 100_000
_MOST_WEIGHTS = 200_000
_ALWAYS = {WeightBlock("skill"): 1.0, WeightBlock("counts"): 16.0}
# The other terms, from the plainest to the richest, in groups that are tried together, with their firmest penalties.
_OPTIONAL = {
    ("skill", "bias", "score_lean"): 64,
    ("signal_skill",): 64,
    ("input_lean",): 1024,
    ("input_skill",): 4096,
}
_MEANINGS = {
    "bias": "the class",
    "score_lean": "the model's doubt",
    "signal_skill": "the model's doubt",
    "input_skill": "the input",
    "input_lean": "the input",
}


class Predictors(NamedTuple):
    """The values of each tuning row from which an expert's answer is predicted."""

    rows: Indices  # In the data set, ascending.
    folds: Indices
    probabilities: Tensor
    signals: Tensor
    components: Tensor | None  # The input's principal components.
    sample_weight: Floats | None = None


class LearntChannels(NamedTuple):
    """Fitted channels, with their layer of the graph and what a fit reports of them."""

    channels: Channels
    layer: ChannelLayer
    answers: CheckedAnswers
    shared: tuple[str, ...]  # What the answers were found to depend on, in words.
    own: tuple[str, ...]  # Those of them in which the experts differ.


def learn_channels(names: Sequence[str], answers: CheckedAnswers, predictors: Predictors, seed: int) -> LearntChannels:
    experts, classes = len(names), predictors.probabilities.shape[1]
    log_confusion = np.zeros((experts, classes, classes), np.float32)
    if not len(answers.rows):
        channels = Channels(names, log_confusion)
        always_right = {"skill": np.full((experts, 1), SUREST, np.float32)}
        return LearntChannels(channels, ChannelLayer(channels, log_confusion, always_right), answers, (), ())

    confusion = ConfusionCounts(answers, experts, classes)
    scored = np.flatnonzero(np.isin(answers.rows, predictors.rows))
    kept = random_rows(scored, min(_MOST_ANSWERS, _MOST_CELLS // classes), seed)
    used, at = answers.where(kept), predictors.rows.searchsorted(answers.rows[kept])
    observed, folds = _observations(used, at, confusion, predictors, experts), predictors.folds[at]
    chosen = select(observed, folds, _ALWAYS, _penalty_paths(observed))

    totals = {name: each.expand(experts, *each.shape[1:]).numpy() for name, each in by_term(chosen.weights).items()}
    every = np.arange(classes)
    for expert, (on_class, on_mistakes) in enumerate(1 + totals["counts"]):
        overall, for_class = confusion.odds(np.full(classes, expert), every)
        log_confusion[expert] = on_mistakes * confusion.mistakes(np.full(classes, expert), every)
        log_confusion[expert, every, every] = overall + np.log(classes - 1) + on_class * for_class
    unseen = _out_of_fold(used, observed, predictors.probabilities.numpy()[at], folds, chosen, log_confusion)
    channels = Channels(names, log_confusion, learn_dependence(unseen, answers, confusion.error_rates, seed))
    counted = ["the class"] if confusion.by_class else []
    shared, own = dict.fromkeys(counted + _meanings(chosen.weights)), _meanings(chosen.weights, per_expert=True)
    return LearntChannels(channels, ChannelLayer(channels, log_confusion, totals), answers, tuple(shared), tuple(own))


def _observations(
    answers: CheckedAnswers, at: Indices, confusion: ConfusionCounts, predictors: Predictors, experts: int
) -> Observations:
    """Returns the regression's data. `at` has the position of each answer's row among the predictors."""
    j, _, y, given = answers
    mistakes, each_answer = confusion.mistakes(j, y, answers).T, np.arange(len(y))
    overall, for_class = confusion.odds(j, y, answers)
    counts = np.array([np.zeros_like(mistakes), mistakes], order="C")
    counts[0, y, each_answer] = for_class
    offsets = counts.sum(0)
    offsets[y, each_answer] += overall + np.log(len(mistakes) - 1)

    def by_answer(values: Tensor) -> Tensor:
        return values[at].T.contiguous()

    ones, scores = torch.ones(1, len(y)), score_features(predictors.probabilities)
    terms = {
        "skill": Term("anchor", ones),
        "counts": Term("shared", torch.from_numpy(counts)),
        "bias": Term("separate", ones),
        "score_lean": Term("shared", torch.stack([by_answer(each) for each in scores])),
        "signal_skill": Term("anchor", by_answer(predictors.signals)),
    }
    if predictors.components is not None:
        components = by_answer(predictors.components)
        terms |= {"input_skill": Term("anchor", components), "input_lean": Term("separate", components)}
    sample_weight = None if predictors.sample_weight is None else predictors.sample_weight[at]
    return Observations(y, given, j, experts, torch.from_numpy(offsets), terms, sample_weight)


def _penalty_paths(observed: Observations) -> list[PenaltyPath]:
    """Returns a path for each group of optional terms: first for the whole team, and then for each expert."""
    paths = []
    for terms, firmest in _OPTIONAL.items():
        for per_expert in (False, True)[: observed.team_size]:
            effects = [WeightBlock(term, per_expert) for term in terms if term in observed.terms]
            optional = tuple(effect for effect in effects if effect not in _ALWAYS)
            if optional and sum(np.prod(observed.shape(effect)) for effect in optional) <= _MOST_WEIGHTS:
                paths.append(PenaltyPath(optional, firmest))
    return paths


def _out_of_fold(
    answers: CheckedAnswers,
    observed: Observations,
    probabilities: Floats,
    folds: Indices,
    chosen: SelectedWeights,
    log_confusion: Floats,
) -> OutOfFoldAnswers:
    """Returns the answers as they look to channels that never saw their rows.

    The first four arguments have an entry for each answer. With too few for folds, the whole fit's weights serve.
    """
    by_fold = chosen.without_fold or dict.fromkeys(np.unique(folds).tolist(), chosen.weights)
    kept = np.isin(folds, list(by_fold)) & (answers.given >= 0)
    skill, lean, log_losses = np.zeros(len(observed)), np.zeros(probabilities.shape), np.zeros(len(observed))
    for fold, weights in by_fold.items():
        held_out = replace(observed.where(at := folds == fold), sample_weight=None)
        log_losses[at] = held_out.log_losses(weights).numpy()
        # The counts, which are in the offsets too, go by the truth. For the other truths, `log_confusion` has them.
        of_input = {effect: each for effect, each in weights.items() if effect.term != "counts"}
        logits, at_anchor = replace(held_out, offsets=torch.zeros_like(held_out.offsets)).logits(of_input)
        skill[at], lean[at] = at_anchor.numpy(), logits.T.numpy()

    likelihoods = np.zeros(probabilities.shape)
    for expert, table in enumerate(log_confusion):
        at = kept & (answers.experts == expert)
        beliefs, given = Beliefs(probabilities[at], skill[at, None], lean[at, None]), answers.given[at]
        likelihoods[at] = Channels([""], table[None]).likelihoods(beliefs, np.zeros_like(given), given)
    # Only the true class's counts have the row in them, and the observations have those without it.
    likelihoods[np.arange(len(observed)), answers.truths] = np.exp(-log_losses)
    sample_weight = None if observed.sample_weight is None else observed.sample_weight[kept]
    return OutOfFoldAnswers(answers.where(kept), folds[kept], probabilities[kept], likelihoods[kept], sample_weight)


def _meanings(weights: Weights, *, per_expert: bool = False) -> list[str]:
    """Returns, in words, what the chosen terms depend on: all of them, or only those in which experts differ."""
    found = {effect.term for effect in weights if effect.per_expert or not per_expert}
    return list(dict.fromkeys(words for term, words in _MEANINGS.items() if term in found))
