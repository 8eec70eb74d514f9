"""Each expert as a noisy channel: the chance of its answer m, given the truth y and the input x.

    log P(m | y, x) = [m = y]·skill(x) + lean(x)[m] + log_confusion[y, m] + a constant

The graph gives `skill` and `lean` for each input. `log_confusion` is the same for all, and has a file in the bundle.

Experts err together, so one who is asked after others may repeat an earlier answer whatever the truth. With r[m] the
sum of the odds that it repeats each of those who said m:

    P(m | y, x, the earlier answers) = (P(m | y, x) + r[m]) / (1 + Σ r)
"""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_store.rule.class_sums import MistakeSums

CHANNELS_FILE = "confusion.npy"
DEPENDENCE_FILE = "dependence.npz"
# The name of an expert that was given none.
DEFAULT_EXPERT = "default"

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]

# The weights of `Dependence.update` where the channels leave nothing out.
BAYES_RULE = (1.0, 1.0, 0.0, 0.0)
# Keeps every answer possible, and every sum finite.
_WIDEST_LOG = 60


@dataclass(frozen=True)
class Beliefs:
    """What is known of N inputs, for K classes and J experts."""

    probabilities: Floats  # [N, K]
    skill: Floats  # [N, J]
    lean: Floats  # [N, J, K]
    repeat_odds: Floats | None = None  # [N, J, K]: that each expert repeats each answer. None before any answer.

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Indices | NDArray[np.bool_] | slice) -> "Beliefs":
        odds = None if self.repeat_odds is None else self.repeat_odds[rows]
        return Beliefs(self.probabilities[rows], self.skill[rows], self.lean[rows], odds)

    def packed(self) -> NDArray[np.float32]:
        """Returns a row of numbers for each input, from before any answer."""
        lean = self.lean.reshape(len(self), self.lean.shape[1] * self.lean.shape[2])
        return np.concatenate([self.probabilities, self.skill, lean], axis=1, dtype="<f4")


class Dependence(NamedTuple):
    """What the channels of J experts leave out: how their mistakes go with each other's, and with the model's."""

    repeat_odds: Floats  # [J, J]: that the column's expert repeats the row's, against answering for itself.
    # [J, 4]: the weights of log p(y), log P(m | y, x), [y = m] and [y = m]·(1 − max p) in the log-belief after an
    # expert's own answer. By the last, an answer may count for more where the belief is in doubt.
    update: Floats
    # An answer that follows another has its evidence raised to this power: what misled one expert may mislead the next.
    later_power: float = 1.0

    @classmethod
    def none(cls, experts: int) -> Self:
        return cls(np.zeros((experts, experts)), np.tile(BAYES_RULE, (experts, 1)))

    def updated(
        self, p: Floats, likelihoods: Floats, experts: Indices, answers: Indices, repeat_odds: Floats | None
    ) -> Floats:
        """Returns p(y) after each input's answer.

        `repeat_odds` [N] are that it is a repeat, and None if it is the first.
        """
        p, power = np.maximum(p, 1e-30), 1.0 if repeat_odds is None else self.later_power
        on_prior, on_likelihood, on_answer, on_doubt = self.update[experts].T
        own: Floats = p ** on_prior[:, None] * likelihoods ** (power * on_likelihood[:, None])
        own[np.arange(len(p)), answers] *= np.exp(power * (on_answer + on_doubt * (1 - p.max(axis=1))))
        own /= own.sum(axis=1, keepdims=True)
        if repeat_odds is None:
            return own
        repeated = (repeat_odds / (repeat_odds + (p * likelihoods).sum(axis=1)))[:, None]
        mixed: Floats = repeated * p + (1 - repeated) * own
        return mixed


class AnswerFactors(NamedTuple):
    """The chance of each answer m given each truth y, in factors that are each [J, N, K].

    It is `right[y]` when m is y, and otherwise `scale[y] · confusion[y, m] · lean[m] + repeat[m]`.
    """

    right: Floats
    scale: Floats
    lean: Floats
    repeat: Floats | None = None

    def of_inputs(self, rows: slice) -> "AnswerFactors":
        repeat = None if self.repeat is None else self.repeat[:, rows]
        return AnswerFactors(self.right[:, rows], self.scale[:, rows], self.lean[:, rows], repeat)


class CostSums:
    """The sums over classes that follow from one table of costs for one team, prepared once."""

    def __init__(self, costs: Floats, confusion: Floats) -> None:
        self.by_truth, self.by_label, self.dearest = costs, np.ascontiguousarray(costs.T), costs.max(axis=1)
        self._of_labels = MistakeSums(1 - np.eye(len(costs))[None], self.by_label)
        self._of_answers = MistakeSums(confusion, costs)

    def of_labels(self, probabilities: Floats) -> Floats:
        """Returns the expected cost of giving each label, as [N, K]."""
        expected: Floats = self._of_labels.summed(probabilities[None])[0]
        return expected

    def of_answers(self, factors: AnswerFactors) -> Floats:
        """Returns the expected cost of each expert's answer given each truth, as [J, N, K]."""
        own = factors.scale * self._of_answers.summed(factors.lean)
        return own if factors.repeat is None else own + factors.repeat @ self.by_label


class Channels:
    """The channels of J experts. `log_confusion` is [J, K, K]: expert, truth, answer."""

    def __init__(self, names: Sequence[str], log_confusion: Floats, dependence: Dependence | None = None) -> None:
        self.names = tuple(names)
        self.dependence = dependence or Dependence.none(len(names))
        self._log_confusion = np.asarray(log_confusion, np.float32)
        self.confusion = _bounded_exp(self._log_confusion.astype(np.float64))
        every = np.arange(self.classes)
        self._diagonal = self.confusion[:, every, every][:, None]
        self.confusion[:, every, every] = 0
        self._cost_sums: tuple[CostSums, ...] = ()

    @property
    def classes(self) -> int:
        return int(self._log_confusion.shape[1])

    @classmethod
    def from_files(cls, names: Sequence[str], files: Mapping[str, bytes]) -> Self:
        """Reads a bundle's files. With none for their dependence, as before format 3, the experts err independently."""
        loaded = {name: np.load(io.BytesIO(content), allow_pickle=False) for name, content in files.items()}
        dependence = Dependence(**loaded[DEPENDENCE_FILE]) if DEPENDENCE_FILE in loaded else None
        return cls(names, loaded[CHANNELS_FILE], dependence)

    def files(self) -> dict[str, bytes]:
        np.save(confusion := io.BytesIO(), self._log_confusion)
        np.savez(dependence := io.BytesIO(), **self.dependence._asdict())
        return {CHANNELS_FILE: confusion.getvalue(), DEPENDENCE_FILE: dependence.getvalue()}

    def unpacked(self, packed: Floats) -> Beliefs:
        classes, experts = self.classes, len(self.names)
        rows = packed.reshape(-1, classes + experts * (1 + classes))
        lean = rows[:, classes + experts :].reshape(-1, experts, classes)
        return Beliefs(rows[:, :classes], rows[:, classes : classes + experts], lean)

    def factors(self, beliefs: Beliefs) -> AnswerFactors:
        lean = _bounded_exp(beliefs.lean.transpose(1, 0, 2).astype(np.float64))
        skill = np.exp(beliefs.skill.T.astype(np.float64).clip(-_WIDEST_LOG, _WIDEST_LOG))
        right = self._diagonal * lean * skill[:, :, None]
        scale = 1 / (right + self._mistakes.summed(lean))
        if beliefs.repeat_odds is None:
            return AnswerFactors(right * scale, scale, lean)
        odds = beliefs.repeat_odds.transpose(1, 0, 2)
        own = 1 / (1 + odds.sum(axis=2, keepdims=True))
        return AnswerFactors((right * scale + odds) * own, scale * own, lean, odds * own)

    def log_odds(self) -> Floats:
        """Returns the log-odds that each expert is right given each truth, as [J, K], when `skill` and `lean` are 0."""
        odds: Floats = np.log(self._diagonal[:, 0] / self.confusion.sum(axis=2))
        return odds

    def cost_sums(self, costs: Floats) -> CostSums:
        """Returns the sums for these costs. Two arrays' are kept, such as the costs in force and a preview's."""
        kept = self._cost_sums
        cost_sums = next((each for each in kept if each.by_truth is costs), None) or CostSums(costs, self.confusion)
        self._cost_sums = (cost_sums, *(each for each in kept if each is not cost_sums))[:2]
        return cost_sums

    @cached_property
    def _mistakes(self) -> MistakeSums:
        return MistakeSums(self.confusion)

    def likelihoods(self, beliefs: Beliefs, experts: Indices, answers: Indices) -> Floats:
        """Returns the chance under each truth that each input's expert, unprompted, gives that answer, as [N, K]."""
        rows, (right, scale, lean, _) = np.arange(len(beliefs)), self.factors(replace(beliefs, repeat_odds=None))
        chances: Floats = scale[experts, rows] * self.confusion[experts, :, answers]
        chances *= lean[experts, rows, answers, None]
        chances[rows, answers] = right[experts, rows, answers]
        return chances

    def after(self, beliefs: Beliefs, experts: Indices, answers: Indices) -> Beliefs:
        """Returns the beliefs once each input's expert has given that answer. A repeat tells nothing."""
        rows, earlier = np.arange(len(beliefs)), beliefs.repeat_odds
        of_repeat = None if earlier is None else earlier[rows, experts, answers]
        likelihoods = self.likelihoods(beliefs, experts, answers)
        probabilities = self.dependence.updated(beliefs.probabilities, likelihoods, experts, answers, of_repeat)
        odds = np.zeros(beliefs.lean.shape) if earlier is None else earlier.copy()
        odds[rows, :, answers] += self.dependence.repeat_odds[experts]
        return Beliefs(probabilities, beliefs.skill, beliefs.lean, odds)

    def answer_chances(self, beliefs: Beliefs) -> Floats:
        """Returns P(m | x), as [N, J, K]."""
        p, (right, scale, lean, repeat) = beliefs.probabilities, self.factors(beliefs)
        chances: Floats = p * right + ((p * scale) @ self.confusion) * lean
        if repeat is not None:
            chances += (1 - p) * repeat
        return chances.transpose(1, 0, 2)


def with_repeats(beliefs: Beliefs, experts: Indices, drawn: Indices, luck: Floats) -> Indices:
    """Turns answers that were drawn from each expert's own channel into draws that allow for the earlier answers.

    `luck` is uniform from 0 to 1. At 1, an answer stays as it is.
    """
    if beliefs.repeat_odds is None:
        return drawn
    totals = beliefs.repeat_odds[np.arange(len(beliefs)), experts].cumsum(axis=1)
    repeated = luck[:, None] * (1 + totals[:, -1:]) < totals
    return np.where(repeated[:, -1], repeated.argmax(axis=1), drawn)


def _bounded_exp(logs: Floats) -> NDArray[np.float64]:
    """Exponentiates after taking off the largest along the last axis, which changes no probability."""
    return np.asarray(np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -_WIDEST_LOG)), np.float64)
