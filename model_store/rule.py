"""The rule, and the cost of what it decides. By default every mistake costs 1, which is then the unit of cost.

    gain_j = the expected cost of the label as things stand − that of the final label after asking expert j
    ask the j with the largest gain_j − c0_j, if that is above 0

Everything here is pure. The service, its preview and the report all decide through it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from model_store.channels import Beliefs, Channels, Costed, Floats, Indices, Weights, with_repeats
from model_store.costs import CostMatrix

# Far above any gain under equal costs, and low enough that no total overflows.
MAX_C0 = 1000
NOBODY = -1
# An answer that is none of the classes.
OUTSIDE = -2
# Combining sums over this many classes for each input, those that matter most, so it is exact up to here.
_LIKELIEST = 12
# It takes inputs a few at a time, so that its arrays, of about this many numbers, stay in the CPU's cache.
_CACHED_NUMBERS = 60_000


class Assessment(NamedTuple):
    """Of N inputs, and J experts."""

    labels: Indices  # [N]
    confidence: Floats  # [N]: that the label is right.
    risk: Floats  # [N]
    expert_accuracy: Floats  # [N, J]
    gains: Floats  # [N, J]

    @property
    def risks_after(self) -> Floats:
        return np.maximum(self.risk[:, None] - self.gains, 0)


class Played(NamedTuple):
    labels: Indices  # [N]: the final ones.
    asked: Indices  # [N, J]: the experts in turn, then NOBODY.
    consultation: Floats  # [N]


class Cost(NamedTuple):
    """Of one decision, or of several added up."""

    consultation: float
    expected_error: float

    @property
    def expected(self) -> float:
        return self.consultation + self.expected_error

    def realized(self, mistakes: float) -> float:
        return self.consultation + mistakes


def defers(gain: ArrayLike, threshold: ArrayLike) -> NDArray[np.bool_]:
    """Compared in float32, the graph's precision, so that every caller agrees on a tie. A tie answers."""
    return np.asarray(gain, np.float32) > np.asarray(threshold, np.float32)


def _cheapest(probabilities: Floats, costed: Costed | None) -> Indices:
    return np.asarray(
        probabilities.argmax(axis=1) if costed is None else costed.of_labels(probabilities).argmin(axis=1)
    )


def assess(
    beliefs: Beliefs, channels: Channels, costs: CostMatrix, *, combine: bool, answers: Indices | None = None
) -> Assessment:
    """`answers` are the last expert's, if one has been asked. They stand, unless they are to be combined."""
    p, rows = beliefs.probabilities.astype(np.float64), np.arange(len(beliefs))
    costed = None if costs is None else channels.costed(costs)
    labels = _cheapest(p, costed) if answers is None or combine else answers
    confidence = p[rows, labels]
    risk = 1 - confidence if costed is None else (p * costed.by_label[labels]).sum(axis=1)
    weights = channels.weights(beliefs)
    accuracy = (p * weights.right).sum(axis=2)
    after = 1 - accuracy if costed is None else (p * costed.of_answers(weights)).sum(axis=2)
    if combine:
        step = max(1, _CACHED_NUMBERS // (len(channels.names) * _LIKELIEST * channels.classes))
        for few in (slice(start, start + step) for start in range(0, len(p), step)):
            after[:, few] -= _saved_by_combining(p[few], labels[few], weights.of_inputs(few), channels, costed)
        after = np.minimum(after, risk)
    return Assessment(labels, confidence, risk, accuracy.T, (risk - after).T)


def _saved_by_combining(
    p: Floats, labels: Indices, weights: Weights, channels: Channels, costed: Costed | None
) -> Floats:
    """For each expert and input, what is saved by overruling an answer when another label is then cheaper."""
    (count, classes), (right, scale, lean, repeat) = p.shape, weights
    rows, kept = np.arange(count)[:, None], min(_LIKELIEST, classes)
    weight = p.copy() if costed is None else p * costed.dearest
    weight[rows[:, 0], labels] = np.inf
    top = np.argpartition(-weight, kept - 1, axis=1)[:, :kept]
    # [N, T, K]: the cost of each answer when the truth is a top class, and of a top label when the answer was right.
    of_answer = (top[:, :, None] != np.arange(classes)).astype(np.float64) if costed is None else costed.by_truth[top]
    of_overruling = of_answer if costed is None else costed.by_label[top]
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
    """For each input, the experts from best to worst, and whether each of them, by its own index, is worth asking."""
    net = np.asarray(gains, np.float32) - np.asarray(c0, np.float32)
    return np.argsort(-net, axis=-1, kind="stable"), defers(gains, c0)


def choose(gains: Floats, c0: ArrayLike, available: ArrayLike = True) -> Indices:
    """The expert to ask about each input, or NOBODY."""
    order, worth = ranked(np.where(available, gains, -np.inf), c0)
    return np.where(worth.any(axis=1), order[:, 0], NOBODY)


def play(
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
) -> Played:
    """The rule from start to end, as a service with no limits follows it. `answers` [N, J] is what each expert says.

    An answer that is OUTSIDE is paid for and changes nothing, so the next best expert may be asked in its place. Any
    other negative answer is unknown: it ends the input's chain, and is its label. Answers that were only drawn from
    the channels come with their `luck` [N, J], which decides whether they repeat an earlier one.
    """
    c0s = np.broadcast_to(np.asarray(c0, np.float64), len(channels.names))
    unasked = np.broadcast_to(available, answers.shape).astype(bool)
    asked, turns = np.full(answers.shape, NOBODY), np.zeros(len(answers), np.intp)
    costed = None if costs is None else channels.costed(costs)
    labels, given = _cheapest(beliefs.probabilities.astype(np.float64), costed), None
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
        labels[rows] = _cheapest(beliefs.probabilities, costed) if combine else given
    return Played(labels, asked, np.where(asked == NOBODY, 0, c0s[asked]).sum(axis=1))


def mistake_costs(truth: ArrayLike, labels: ArrayLike, costs: CostMatrix) -> NDArray[np.float64]:
    """By class index."""
    return (
        np.not_equal(truth, labels).astype(np.float64)
        if costs is None
        else costs[np.asarray(truth), np.asarray(labels)]
    )


def realized_costs(
    deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float
) -> NDArray[np.float64]:
    """Each row's cost once the truth is known. `expert_right` may be a probability."""
    return np.where(deferred, c0 + 1 - np.asarray(expert_right, np.float64), 1 - np.asarray(model_right, np.float64))


def per_hundred(total: float, decisions: int) -> float:
    """A total as a system cost."""
    return 100 * total / decisions


def system_cost(deferred: ArrayLike, model_right: ArrayLike, expert_right: ArrayLike, c0: float) -> float:
    return per_hundred(float(realized_costs(deferred, model_right, expert_right, c0).mean()), 1)
