"""Answers as they look to channels that never saw their rows. A rich one seems to foretell those that it did see."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.channels import Beliefs, Channels
from training.gain.channels.team import Answers
from training.gain.selection import Selection
from training.gain.softmax import Cases, Floats, Indices


class UnseenAnswers(NamedTuple):
    """M answers that are classes, ordered by expert."""

    answers: Answers
    folds: Indices
    probabilities: Floats  # [M, K]: the model's, of each truth.
    likelihoods: NDArray[np.float64]  # [M, K]: the chance of the answer under each truth.
    worth: Floats | None


def unseen_answers(
    answers: Answers, cases: Cases, probabilities: Floats, folds: Indices, chosen: Selection, log_confusion: Floats
) -> UnseenAnswers:
    """The first four arguments have an entry for each answer. With too few for folds, the whole fit's weights serve."""
    by_fold = chosen.without_fold or dict.fromkeys(np.unique(folds).tolist(), chosen.weights)
    kept = np.isin(folds, list(by_fold)) & (answers.given >= 0)
    skill, lean, surprise = np.zeros(len(cases)), np.zeros(probabilities.shape), np.zeros(len(cases))
    for fold, weights in by_fold.items():
        its = replace(cases.where(at := folds == fold), worth=None)
        surprise[at] = its.surprise(weights)
        # The counts, which are in the offsets too, go by the truth. For the other truths, `log_confusion` has them.
        of_input = {part: each for part, each in weights.items() if part.term != "counts"}
        logits, skill[at] = replace(its, offsets=np.zeros_like(its.offsets)).logits(of_input)
        lean[at] = logits.T

    likelihoods = np.zeros(probabilities.shape)
    for expert, table in enumerate(log_confusion):
        at = kept & (answers.experts == expert)
        beliefs, given = Beliefs(probabilities[at], skill[at, None], lean[at, None]), answers.given[at]
        likelihoods[at] = Channels([""], table[None]).likelihoods(beliefs, np.zeros_like(given), given)
    # Only the true class's counts have the row in them, and the cases have those without it.
    likelihoods[np.arange(len(cases)), answers.truths] = np.exp(-surprise)
    worth = None if cases.worth is None else cases.worth[kept]
    return UnseenAnswers(answers.where(kept), folds[kept], probabilities[kept], likelihoods[kept], worth)
