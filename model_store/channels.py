"""Each expert as a noisy channel: the chance of its answer m, given the truth y and the input x.

    log P(m | y, x) = [m = y]·skill(x) + lean(x)[m] + log_confusion[y, m] + a constant

The graph gives `skill` and `lean` for each input. `log_confusion` is the same for all, and has a file in the bundle.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from model_store.class_sums import MistakeSums

CHANNELS_FILE = "confusion.npy"
# The name of an expert that was given none.
DEFAULT_EXPERT = "default"

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]

# Keeps every answer possible, and every sum finite.
_WIDEST_LOG = 60


@dataclass(frozen=True)
class Beliefs:
    """What is known of N inputs, for K classes and J experts."""

    probabilities: Floats  # [N, K]
    skill: Floats  # [N, J]
    lean: Floats  # [N, J, K]

    def __len__(self) -> int:
        return len(self.probabilities)

    def __getitem__(self, rows: Indices | NDArray[np.bool_] | slice) -> "Beliefs":
        return Beliefs(self.probabilities[rows], self.skill[rows], self.lean[rows])

    def packed(self) -> NDArray[np.float32]:
        """A row of numbers for each input."""
        lean = self.lean.reshape(len(self), self.lean.shape[1] * self.lean.shape[2])
        return np.concatenate([self.probabilities, self.skill, lean], axis=1, dtype="<f4")


class Weights(NamedTuple):
    """P(m | y) is `right[y]` when m is y, and otherwise `scale[y] · confusion[y, m] · lean[m]`. Each is [J, N, K]."""

    right: Floats
    scale: Floats
    lean: Floats


class Costed:
    """What follows from one table of costs for one team, worked out once."""

    def __init__(self, costs: Floats, confusion: Floats) -> None:
        self.by_truth, self.by_label, self.dearest = costs, np.ascontiguousarray(costs.T), costs.max(axis=1)
        self._of_labels = MistakeSums(1 - np.eye(len(costs))[None], self.by_label)
        self._of_answers = MistakeSums(confusion, costs)

    def of_labels(self, probabilities: Floats) -> Floats:
        """The expected cost of giving each label, as [N, K]."""
        expected: Floats = self._of_labels.summed(probabilities[None])[0]
        return expected

    def of_answers(self, weights: Weights) -> Floats:
        """The expected cost of each expert's answer given each truth, as [J, N, K]."""
        return weights.scale * self._of_answers.summed(weights.lean)


class Channels:
    def __init__(self, names: Sequence[str], log_confusion: Floats) -> None:
        """`log_confusion` is [J, K, K]: expert, truth, answer."""
        self.names = tuple(names)
        self._log_confusion = np.asarray(log_confusion, np.float32)
        self.confusion = _bounded_exp(self._log_confusion.astype(np.float64))
        every = np.arange(self.classes)
        self._diagonal = self.confusion[:, every, every][:, None]
        self.confusion[:, every, every] = 0
        self._costed: tuple[Costed, ...] = ()

    @property
    def classes(self) -> int:
        return int(self._log_confusion.shape[1])

    @classmethod
    def from_bytes(cls, names: Sequence[str], content: bytes) -> Self:
        return cls(names, np.load(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self) -> bytes:
        np.save(file := io.BytesIO(), self._log_confusion)
        return file.getvalue()

    def unpacked(self, packed: Floats) -> Beliefs:
        classes, experts = self.classes, len(self.names)
        rows = packed.reshape(-1, classes + experts * (1 + classes))
        lean = rows[:, classes + experts :].reshape(-1, experts, classes)
        return Beliefs(rows[:, :classes], rows[:, classes : classes + experts], lean)

    def weights(self, beliefs: Beliefs) -> Weights:
        lean = _bounded_exp(beliefs.lean.transpose(1, 0, 2).astype(np.float64))
        skill = np.exp(beliefs.skill.T.astype(np.float64).clip(-_WIDEST_LOG, _WIDEST_LOG))
        right = self._diagonal * lean * skill[:, :, None]
        scale = 1 / (right + self._mistakes.summed(lean))
        return Weights(right * scale, scale, lean)

    def log_odds(self) -> Floats:
        """That each expert is right given each truth, as [J, K], when `skill` and `lean` are 0."""
        odds: Floats = np.log(self._diagonal[:, 0] / self.confusion.sum(axis=2))
        return odds

    def costed(self, costs: Floats) -> Costed:
        """It is quick for the two arrays last used, such as the costs in force and those of a preview."""
        kept = self._costed
        costed = next((each for each in kept if each.by_truth is costs), None) or Costed(costs, self.confusion)
        self._costed = (costed, *(each for each in kept if each is not costed))[:2]
        return costed

    @cached_property
    def _mistakes(self) -> MistakeSums:
        return MistakeSums(self.confusion)

    def after(self, beliefs: Beliefs, experts: Indices, answers: Indices) -> Beliefs:
        """Once each input's expert has given that answer. Experts are taken to err independently, given y and x."""
        rows, (right, scale, lean) = np.arange(len(beliefs)), self.weights(beliefs)
        chance = scale[experts, rows] * self.confusion[experts, :, answers] * lean[experts, rows, answers][:, None]
        chance[rows, answers] = right[experts, rows, answers]
        joint = np.maximum(beliefs.probabilities, 1e-30) * chance
        return replace(beliefs, probabilities=joint / joint.sum(axis=1, keepdims=True))

    def answer_chances(self, beliefs: Beliefs) -> Floats:
        """P(m | x), as [N, J, K]."""
        right, scale, lean = self.weights(beliefs)
        chances: Floats = beliefs.probabilities * right + ((beliefs.probabilities * scale) @ self.confusion) * lean
        return chances.transpose(1, 0, 2)


def _bounded_exp(logs: Floats) -> NDArray[np.float64]:
    """A constant along the last axis changes no probability."""
    return np.asarray(np.exp(np.maximum(logs - logs.max(axis=-1, keepdims=True), -_WIDEST_LOG)), np.float64)
