"""The fit of how the experts' mistakes go with each other's, and with the model's.

Every answer shows how far an answer should move the belief about the truth. Rows with several show how often one expert
repeats another, and how much less a later answer tells.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.rule.channels import BAYES_RULE, Dependence
from training.gain.answers import CheckedAnswers
from training.gain.channels.confusion import Shares
from training.gain.selection import PenaltyPath, select
from training.gain.softmax import Floats, Indices, Observations, Term, WeightBlock, by_term

# The share of repeats until rows with several answers show another. It is about what language models have.
USUAL_SHARE = 0.25
# How many answers' worth draws the team's share toward the usual one, and each pair's toward the team's.
_TEAM_PRIOR, _PAIR_PRIOR = 2.0, 16.0
_MOST_PAIRS = 1_000_000
_HALVINGS = 20
# A penalty under which weights stay where they start.
_IMMOVABLE = 1e12
# Neither the belief nor the likelihood may count against itself.
_LEAST_WEIGHTS = (0.0, 0.0, -np.inf, -np.inf)
# The belief is calibrated already. Making it surer would let a model that looked too good overrule right answers.
_MOST_WEIGHTS = (1.0, np.inf, np.inf, np.inf)
# The powers that are tried for a later answer, and the spread of the prior that holds it near 1 while pairs are few.
_POWERS, _POWER_SPREAD = np.linspace(1, 0.5, 11), 0.2
_FLOOR = 1e-12


class OutOfFoldAnswers(NamedTuple):
    """M answers that are classes, ordered by expert, as they look to channels that never saw their rows.

    A rich channel seems to foretell the answers that it did see.
    """

    answers: CheckedAnswers
    folds: Indices
    probabilities: Floats  # [M, K]: the model's, of each truth.
    likelihoods: NDArray[np.float64]  # [M, K]: the chance of the answer under each truth.
    sample_weight: Floats | None


def learn_dependence(unseen: OutOfFoldAnswers, answers: CheckedAnswers, error_rates: Shares, seed: int) -> Dependence:
    """Fits the dependence. `answers` are all that are known, and `error_rates` has each expert's share of mistakes."""
    shares = _repeat_shares(unseen, answers.where(answers.given >= 0), error_rates, seed)
    dependence = Dependence(shares / (1 - shares), _update_weights(unseen, len(error_rates)))
    return dependence._replace(later_power=_later_power(unseen, dependence, seed))


def _repeat_shares(unseen: OutOfFoldAnswers, answers: CheckedAnswers, error_rates: Shares, seed: int) -> Shares:
    """Returns [J, J]: the chance that the column's expert repeats the row's."""
    experts, (earlier, later) = len(error_rates), _pairs(answers, unseen.answers, seed)
    pair = answers.experts[earlier] * experts + unseen.answers.experts[later]
    same = answers.given[earlier] == unseen.answers.given[later]
    alone = unseen.likelihoods[later, unseen.answers.truths[later]]
    # An expert who is seldom wrong can't often be repeating one who often is.
    most = np.minimum(1, error_rates / error_rates[:, None]).ravel()
    # By how much of itself each later answer's chance grows, from no repeats to nothing but repeats.
    growth = same / np.maximum(alone, _FLOOR) - 1
    team = _likeliest_shares(np.zeros_like(pair), growth * most[pair], np.array([USUAL_SHARE]), _TEAM_PRIOR)
    shares = _likeliest_shares(pair, growth, team * most, _PAIR_PRIOR).reshape(experts, experts)
    np.fill_diagonal(shares, 0)
    return shares


def _pairs(answers: CheckedAnswers, later: CheckedAnswers, seed: int) -> tuple[Indices, Indices]:
    """Returns the positions, in each of the two lists, of answers by different experts on one row."""
    shuffled = np.random.default_rng(seed).permutation(len(answers.rows))
    by_row = shuffled[np.argsort(answers.rows[shuffled], kind="stable")]
    starts, ends = (answers.rows[by_row].searchsorted(later.rows, side) for side in ("left", "right"))
    counts = np.minimum(ends - starts, _MOST_PAIRS // max(len(later.rows), 1))
    second = np.repeat(np.arange(len(counts)), counts)
    first = by_row[np.arange(len(second)) + (starts - (counts.cumsum() - counts))[second]]
    differ = answers.experts[first] != later.experts[second]
    return first[differ], second[differ]


def _likeliest_shares(groups: Indices, growth: Shares, prior: Shares, prior_answers: float) -> Shares:
    """Returns each group's s that maximises Σ log(1 + s·growth) under a beta prior, found by bisection."""
    shares = np.full(len(prior), 0.5)
    for halving in range(2, _HALVINGS):
        slope = np.bincount(groups, growth / (1 + shares[groups] * growth), len(prior))
        shares += np.sign(slope + prior_answers * (prior / shares - (1 - prior) / (1 - shares))) / 2**halving
    return shares


def _update_weights(unseen: OutOfFoldAnswers, experts: int) -> NDArray[np.float64]:
    """Returns weights [J, 4]: Bayes' rule, unless others predict the truth better from one answer out of fold."""
    answers = unseen.answers
    prior, likelihood = (np.log(np.maximum(each, _FLOOR)).T for each in (unseen.probabilities, unseen.likelihoods))
    is_answer, doubt = np.arange(len(prior))[:, None] == answers.given, 1 - unseen.probabilities.max(axis=1)
    values = torch.from_numpy(np.array([prior, likelihood, is_answer, is_answer * doubt], np.float32, order="C"))
    offsets, terms = values[:2].sum(0), {"update": Term("shared", values)}
    observed = Observations(
        answers.given, answers.truths, answers.experts, experts, offsets, terms, unseen.sample_weight
    )
    paths = [PenaltyPath((WeightBlock("update", per_expert),), 256, 4) for per_expert in (False, True)[:experts]]
    changes = by_term(select(observed, unseen.folds, {WeightBlock("update"): _IMMOVABLE}, paths).weights)[
        "update"
    ].numpy()
    return np.broadcast_to(np.add(BAYES_RULE, changes), (experts, 4)).clip(_LEAST_WEIGHTS, _MOST_WEIGHTS)


def _later_power(unseen: OutOfFoldAnswers, dependence: Dependence, seed: int) -> float:
    """Returns the power that best predicts the truth from two answers on held-out rows."""
    (experts, _, truths, given), likelihoods = unseen.answers, unseen.likelihoods
    pairs = np.array(_pairs(unseen.answers, unseen.answers, seed))
    # No more pairs than answers, whose number is already held to what fits in memory.
    first, second = np.random.default_rng(seed).permutation(pairs, axis=1)[:, : len(given)]
    after_one = dependence.updated(unseen.probabilities[first], likelihoods[first], experts[first], given[first], None)
    odds = dependence.repeat_odds[experts[first], experts[second]] * (given[first] == given[second])

    def loss(power: float) -> float:
        tried = dependence._replace(later_power=power)
        after_two = tried.updated(after_one, likelihoods[second], experts[second], given[second], odds)
        log_losses = -np.log(np.maximum(after_two[np.arange(len(second)), truths[second]], _FLOOR))
        return float(log_losses.sum() + ((1 - power) / _POWER_SPREAD) ** 2 / 2)

    return float(min(_POWERS, key=loss))
