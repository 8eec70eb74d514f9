"""The rule's arithmetic: what asking each expert is expected to gain, and whom to ask.

    gain_j = the expected cost of the label as things stand − that of the final label after asking expert j
    ask the j with the largest gain_j − c0_j, if that is above 0

By default every mistake costs 1, which is then the unit of cost. Everything here is pure.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from model_store.rule.channels import AnswerFactors, Beliefs, Channels, CostSums, Floats, Indices, with_repeats
from model_store.rule.costs import CostMatrix

NOBODY = -1
# An answer that is none of the classes.
OUTSIDE = -2
# Combining sums over this many classes for each input, those that matter most, so it is exact up to here.
_LIKELIEST = 12
# Combining takes inputs a few at a time, so that its arrays, of about this many numbers, stay in the CPU's cache.
_CACHED_NUMBERS = 60_000


class Assessment(NamedTuple):
    """The labels of N inputs as things stand, and what asking each of J experts is expected to gain."""

    labels: Indices  # [N]
    confidence: Floats  # [N]: that the label is right.
    risk: Floats  # [N]: the expected cost of that label.
    expert_accuracy: Floats  # [N, J]
    gains: Floats  # [N, J]
    beliefs: Beliefs | None = None  # What the gains were worked out from. None where they are the graph's own.

    def of_rows(self, rows: Indices | NDArray[np.bool_]) -> "Assessment":
        return Assessment._make(None if each is None else each[rows] for each in self)

    @property
    def reported_gains(self) -> NDArray[np.float32]:
        """The gains in the precision that they are compared in, so that a reply's own numbers give its decision."""
        return self.gains.astype(np.float32)

    @property
    def risks_after(self) -> Floats:
        """The expected cost of the final label after asking each expert, as [N, J]."""
        if self.beliefs is None:  # The graph's gain may be uncalibrated, or a threshold's score.
            return 1 - self.expert_accuracy
        return np.maximum(self.risk[:, None] - self.gains, 0)


class Decisions(NamedTuple):
    """How N inputs end, once the rule asks nobody else."""

    labels: Indices  # [N]: the final ones.
    asked: Indices  # [N, J]: the experts in turn, then NOBODY.
    consultation: Floats  # [N]: the sum of their c0s.


def defers(gain: ArrayLike, threshold: ArrayLike) -> NDArray[np.bool_]:
    """Returns whether each gain passes its threshold.

    They are compared in float32, the graph's precision, so that every caller agrees on a tie. A tie answers.
    """
    return np.asarray(gain, np.float32) > np.asarray(threshold, np.float32)


def _cheapest(probabilities: Floats, cost_sums: CostSums | None) -> Indices:
    return np.asarray(
        probabilities.argmax(axis=1) if cost_sums is None else cost_sums.of_labels(probabilities).argmin(axis=1)
    )


def assess(
    beliefs: Beliefs, channels: Channels, costs: CostMatrix, *, combine: bool, answers: Indices | None = None
) -> Assessment:
    """Works out the labels and gains from the channels.

    `answers` are the last expert's, if one has been asked. They stand, unless they are to be combined.
    """
    p, rows = beliefs.probabilities.astype(np.float64), np.arange(len(beliefs))
    cost_sums = None if costs is None else channels.cost_sums(costs)
    labels = _cheapest(p, cost_sums) if answers is None or combine else answers
    confidence = p[rows, labels]
    risk = 1 - confidence if cost_sums is None else (p * cost_sums.by_label[labels]).sum(axis=1)
    factors = channels.factors(beliefs)
    accuracy = (p * factors.right).sum(axis=2)
    after = 1 - accuracy if cost_sums is None else (p * cost_sums.of_answers(factors)).sum(axis=2)
    if combine:
        step = max(1, _CACHED_NUMBERS // (len(channels.names) * min(_LIKELIEST, channels.classes) * channels.classes))
        for few in (slice(start, start + step) for start in range(0, len(p), step)):
            after[:, few] -= _saved_by_combining(p[few], labels[few], factors.of_inputs(few), channels, cost_sums)
        after = np.minimum(after, risk)
    return Assessment(labels, confidence, risk, accuracy.T, (risk - after).T, beliefs)


def _saved_by_combining(
    p: Floats, labels: Indices, factors: AnswerFactors, channels: Channels, cost_sums: CostSums | None
) -> Floats:
    """Returns, for each expert and input, what is saved by overruling an answer when another label is cheaper."""
    (count, classes), (right, scale, lean, repeat) = p.shape, factors
    rows, kept = np.arange(count)[:, None], min(_LIKELIEST, classes)
    weight = p.copy() if cost_sums is None else p * cost_sums.dearest
    weight[rows[:, 0], labels] = np.inf
    top = np.argpartition(-weight, kept - 1, axis=1)[:, :kept]
    # [N, T, K]: the cost of each answer when the truth is a top class, and of a top label when the answer was right.
    of_answer = (
        (top[:, :, None] != np.arange(classes)).astype(np.float64) if cost_sums is None else cost_sums.by_truth[top]
    )
    of_overruling = of_answer if cost_sums is None else cost_sums.by_label[top]
    among_top = np.take_along_axis(of_answer, top[:, None, :], axis=2).transpose(0, 2, 1)
    # `wrong` is [J, N, T, K]. The factors that go by truth alone or by answer alone are applied to smaller arrays.
    wrong, of_truth = channels.confusion.take(top, axis=1), (p * scale)[:, rows, top][:, :, None]
    if repeat is not None:
        is_mistake = top[:, :, None] != np.arange(classes)
        wrong += is_mistake * (repeat / lean)[:, :, None] / scale[:, rows, top, None]
    overruled = (among_top * of_truth) @ wrong
    overruled += of_overruling * (p * right / lean)[:, :, None]
    wrong *= of_answer
    saved: Floats = (lean * np.maximum((of_truth @ wrong)[:, :, 0] - overruled.min(axis=2), 0)).sum(axis=2)
    return saved


def ranked(gains: Floats, c0: ArrayLike) -> tuple[Indices, NDArray[np.bool_]]:
    """Returns each input's experts from best to worst, and whether each expert, by index, is worth asking."""
    gains, c0 = np.asarray(gains, np.float32), np.asarray(c0, np.float32)
    return (c0 - gains).argsort(kind="stable"), gains > c0


def choose(gains: Floats, c0: ArrayLike, available: ArrayLike = True) -> Indices:
    """Returns the expert to ask about each input, or NOBODY."""
    order, worth = ranked(np.where(available, gains, -np.inf), c0)
    return np.where(worth.any(axis=1), order[:, 0], NOBODY)


def run_chains(
    beliefs: Beliefs,
    channels: Channels,
    answers: Indices,
    c0: ArrayLike,
    costs: CostMatrix = None,
    *,
    combine: bool = False,
    max_experts: int = 1,
    available: ArrayLike = True,
    luck: Floats | None = None,
) -> Decisions:
    """Asks experts in turn for as long as one is worth asking. `answers` [N, J] is what each expert says.

    An answer that is OUTSIDE is paid for and changes nothing, so the next best expert may be asked in its place. Any
    other negative answer is unknown: it ends the input's chain, and is its label. Answers that were only drawn from
    the channels come with their `luck` [N, J], which decides whether they repeat an earlier one.
    """
    c0s = np.broadcast_to(np.asarray(c0, np.float64), len(channels.names))
    unasked = np.broadcast_to(available, answers.shape).astype(bool)
    asked, turns = np.full(answers.shape, NOBODY), np.zeros(len(answers), np.intp)
    cost_sums = None if costs is None else channels.cost_sums(costs)
    labels, given = _cheapest(beliefs.probabilities.astype(np.float64), cost_sums), None
    rows = np.arange(len(beliefs))
    for _ in range(max_experts):
        gains = assess(beliefs, channels, costs, combine=combine, answers=given).gains
        experts, given, waiting = np.full(len(rows), NOBODY), np.full(len(rows), OUTSIDE), np.arange(len(rows))
        while len(waiting):
            experts[waiting] = choose(gains[waiting], c0s, unasked[rows[waiting]])
            waiting = waiting[experts[waiting] != NOBODY]
            row, expert = rows[waiting], experts[waiting]
            asked[row, turns[row]], unasked[row, expert], given[waiting] = expert, False, answers[row, expert]
            turns[row] += 1
            waiting = waiting[given[waiting] == OUTSIDE]
        labels[rows] = np.where(given == OUTSIDE, labels[rows], given)
        going = given >= 0
        rows, experts, beliefs, given = rows[going], experts[going], beliefs[going], given[going]
        if luck is not None:
            given = with_repeats(beliefs, experts, given, luck[rows, experts])
        beliefs = channels.after(beliefs, experts, given)
        labels[rows] = _cheapest(beliefs.probabilities, cost_sums) if combine else given
    return Decisions(labels, asked, np.where(asked == NOBODY, 0, c0s[asked]).sum(axis=1))
