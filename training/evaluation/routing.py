"""What a way of routing rows to experts costs, even where an expert that it asks never answered.

Such a cost is estimated doubly robustly. The channel gives the cost to expect, by drawing the missing answers given
the truth. Then, among the rows that go to the same experts, those with a real answer correct it, each weighted to
stand for those without. That is unbiased if the channel is right, or if chance decided who answered which of them.
A chain is corrected step by step (Jiang and Li, 2016). With every answer known, nothing is estimated.

An answer that is no class is a failed consultation, as in a service: it is paid for, and never becomes the label.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from model_store.channels import Beliefs, Channels, Floats, Indices
from model_store.costs import CostMatrix
from model_store.rule import NOBODY, assess, choose, mistake_costs, play
from training.data import NOT_ASKED, OUTSIDE
from training.evaluation.terms import Terms

DRAWS = 16
_FEWEST_TO_WEIGHT = 5
_ANSWERS_FOR_WEIGHT = 4  # For each to stand for 10 rows takes 40 real answers.
# Rows × experts × classes at a time, which bounds the rule's memory.
_CELLS = 500_000

# From some rows, each expert's answers and the luck of those that are drawn, to labels and who was asked in turn.
_Follow = Callable[[Indices, Indices, Floats | None], tuple[Indices, Indices]]


class Work(NamedTuple):
    """One way of sharing the work. A row's figures are estimates where it lacks an answer, and only means count."""

    deferred: NDArray[Any]  # [N]: whether it is, or the chance that it is.
    costs: NDArray[np.float64]  # [N]
    right: NDArray[np.float64]  # [N]
    asked: NDArray[np.float64]  # [J]: how many rows each expert is asked about.
    labelled: NDArray[np.float64]  # [K]: how many rows end with each label.
    estimated: float = 0  # The share of rows that needed a missing answer.
    unchecked: float = 0  # The share for which no real answers corrected the channel.

    def mixed(self, other: "Work", share: float) -> "Work":
        """With that share of the rows, at random, done the other way."""
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return Work(*((1 - share) * ours + share * theirs for ours, theirs in pairs)) if share else self


@dataclass(frozen=True)
class Panel:
    """N rows with the truth, the answers that J experts gave, and what the model makes of them."""

    terms: Terms
    classes: int
    truth: Indices
    answers: Indices  # [N, J]
    labels: Indices  # The model's cheapest.
    gains: Floats  # [N, J]
    # These are None under plain terms.
    risk: Floats | None = None
    expert_accuracy: Floats | None = None  # [N, J]
    beliefs: Beliefs | None = None
    draws: Indices | None = None  # [N, J, DRAWS]: answers that the channel finds likely, given the truth.

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: NDArray[np.bool_]) -> "Panel":
        names = ("truth", "answers", "labels", "gains", "risk", "expert_accuracy", "beliefs", "draws")
        return replace(self, **{name: each[rows] for name in names if (each := getattr(self, name)) is not None})

    @property
    def complete(self) -> bool:
        """Everyone who may be asked answered every row."""
        return not (self.answers[:, self.terms.available] == NOT_ASKED).any()

    def mistakes(self, truth: Indices, labels: Indices) -> NDArray[np.float64]:
        return mistakes(truth, labels, self.terms.costs)

    @cached_property
    def expert_mistakes(self) -> NDArray[np.float64]:
        """[N, J]: the cost if the row goes to that expert alone, in a form that adds up over any rows."""
        final = np.where(self.answers == OUTSIDE, self.labels[:, None], self.answers)
        real, seen = self.mistakes(self.truth[:, None], final), self.answers != NOT_ASKED
        if self.draws is None or seen.all():
            return real
        expected = np.mean([self.mistakes(self.truth[:, None], each) for each in self.draws.transpose(2, 0, 1)], axis=0)
        correction = _weight(seen.sum(axis=0), len(self)) * (real - expected)
        return np.asarray(expected + np.where(seen, correction, 0), np.float64)

    def first_asked(self, c0: float) -> Indices:
        return choose(self.gains, self.terms.c0s(c0), self.terms.available)

    def by_rule(self, c0: float) -> Work:
        return self.work(self.first_asked(c0) != NOBODY, self.labels, c0, self._rule(c0))

    def played(self, c0: float) -> tuple[Indices, Indices]:
        """The final labels, and who is asked in turn. A label is NOT_ASKED where it needs a missing answer."""
        rows = np.flatnonzero(self.first_asked(c0) != NOBODY)
        found, turns = self._rule(c0)(rows, self.answers[rows], None)
        labels, asked = self.labels.copy(), np.full((len(self), turns.shape[1]), NOBODY)
        labels[rows], asked[rows] = found, turns
        return labels, asked

    def filled(self) -> "Panel":
        """With a draw from the channel in place of each missing answer."""
        if self.draws is None:
            return self
        return replace(self, answers=np.where(self.answers == NOT_ASKED, self.draws[:, :, 0], self.answers))

    def _rule(self, c0: float) -> _Follow:
        terms = self.terms
        may_pass_on = len(terms.experts) > 1 and (self.answers == OUTSIDE).any()
        if not (terms.combine or terms.max_experts > 1 or may_pass_on):
            return _standing(self.first_asked(c0), self.labels)

        def follow(rows: Indices, answers: Indices, luck: Floats | None) -> tuple[Indices, Indices]:
            assert self.beliefs is not None
            assert terms.channels is not None
            parts = [
                play(
                    self.beliefs[rows[part]],
                    terms.channels,
                    answers[part],
                    terms.c0s(c0),
                    terms.costs,
                    combine=terms.combine,
                    max_experts=terms.max_experts,
                    available=terms.available,
                    luck=None if luck is None else luck[part],
                )
                for part in _batches(len(rows), terms.channels)
            ]
            labels, asked, _ = map(np.concatenate, zip(*parts, strict=True))
            return labels, turns_taken(asked)

        return follow

    def sending(self, experts: Indices, c0: float, kept: Indices | None = None) -> Work:
        """Each row goes to its expert, whose answer stands. Failing that it has the `kept` label, or the model's."""
        kept = self.labels if kept is None else kept
        return self.work(experts != NOBODY, kept, c0, _standing(experts, kept))

    def unaided(self, experts: Indices, c0: float) -> Work:
        """Each row goes to its expert with no model to fall back on, so an answer that is no class is a mistake."""
        return self.sending(experts, c0, np.where(experts == NOBODY, self.labels, OUTSIDE))

    def work(self, deferred: NDArray[np.bool_], kept: Indices, c0: float, follow: _Follow) -> Work:
        """A row is a weighted sum of ways that it may have gone. Its weights add up to 1."""
        count, prices = len(self), np.append(self.terms.c0s(c0), 0)  # NOBODY is free.
        costs, right, asks, labelled = (np.zeros(size) for size in (count, count, len(prices), self.classes))

        def add(rows: Indices, weights: Floats, labels: Indices, asked: Indices) -> None:
            costs[rows] += weights * (self.mistakes(self.truth[rows], labels) + prices[asked].sum(axis=1))
            right[rows] += weights * np.where(labels == NOT_ASKED, np.nan, labels == self.truth[rows])
            np.add.at(asks, asked, weights[:, None])
            np.add.at(labelled, labels[labels >= 0], weights[labels >= 0])

        alone, rows = np.flatnonzero(~deferred), np.flatnonzero(deferred)
        add(alone, np.ones(len(alone)), kept[alone], np.full((len(alone), 1), NOBODY))
        answers, weights = self.answers[rows], np.ones(len(rows))
        labels, asked = follow(rows, answers, None)
        random = np.random.default_rng(0)
        known, path, unchecked = np.zeros(answers.shape, bool), np.zeros(len(rows), np.intp), 0.0
        for experts in asked.T if self.draws is not None else ():
            assert self.draws is not None
            path = np.unique(path * len(prices) + experts + 1, return_inverse=True)[1]
            going = np.flatnonzero((experts != NOBODY) & (weights != 0))
            seen, alike = answers[going, experts[going]] != NOT_ASKED, path[going]
            real, sent = np.bincount(alike, seen)[alike], np.bincount(alike)[alike]
            unchecked += weights[going][~seen & _too_few(real, sent)].sum()
            after = weights.copy()
            after[going] *= seen * _weight(real, sent)
            drawn = np.flatnonzero(after != weights)
            for draw in self.draws[rows[drawn]].transpose(2, 0, 1):
                imagined = np.where(known[drawn], answers[drawn], draw)
                luck = np.where(known[drawn], 1, random.random(draw.shape))
                add(rows[drawn], (weights - after)[drawn] / DRAWS, *follow(rows[drawn], imagined, luck))
            known[going, experts[going]], weights = True, after
        whole = weights != 0
        add(rows[whole], weights[whole], labels[whole], asked[whole])
        estimated = float((~whole).sum())
        return Work(deferred, costs, right, asks[:-1], labelled, estimated / max(count, 1), unchecked / max(count, 1))


def mistakes(truth: ArrayLike, labels: ArrayLike, costs: CostMatrix) -> NDArray[np.float64]:
    """An answer outside the classes is the dearest mistake for its truth, and a missing one costs NaN."""
    found = mistake_costs(truth, np.maximum(labels, 0), costs)
    found = np.where(np.equal(labels, OUTSIDE), 1 if costs is None else costs.max(axis=1)[np.asarray(truth)], found)
    return np.where(np.equal(labels, NOT_ASKED), np.nan, found)


def assessed(terms: Terms, beliefs: Beliefs, truth: Indices, answers: Indices) -> Panel:
    channels = terms.channels
    assert channels is not None
    parts, random = _batches(len(truth), channels), np.random.default_rng(0)
    found = [assess(beliefs[part], channels, terms.costs, combine=terms.combine) for part in parts]
    labels, _, risk, accuracy, gains = map(np.concatenate, zip(*found, strict=True))
    draws = None
    if (answers == NOT_ASKED).any():
        draws = np.concatenate([_drawn(channels, beliefs[part], truth[part], random) for part in parts])
    return Panel(terms, channels.classes, truth, answers, labels, gains, risk, accuracy, beliefs, draws)


def turns_taken(asked: Indices) -> Indices:
    """Without the last turns, in which no row asks anybody."""
    return asked[:, : (asked != NOBODY).sum(axis=1).max(initial=1)]


def _standing(experts: Indices, kept: Indices) -> _Follow:
    def follow(rows: Indices, answers: Indices, _luck: Floats | None) -> tuple[Indices, Indices]:
        given = answers[np.arange(len(rows)), experts[rows]]
        return np.where(given == OUTSIDE, kept[rows], given), experts[rows, None]

    return follow


def _weight(real: NDArray[Any], rows: NDArray[Any] | int) -> NDArray[np.float64]:
    """How many rows each real answer stands for."""
    return np.where(_too_few(real, rows), 1, rows / np.maximum(real, 1))


def _too_few(real: NDArray[Any], rows: NDArray[Any] | int) -> NDArray[np.bool_]:
    """Whether these answers stand only for themselves. Weighted up, their luck would swamp the estimate."""
    return np.asarray(real < np.maximum(_FEWEST_TO_WEIGHT, _ANSWERS_FOR_WEIGHT * rows / np.maximum(real, 1)))


def _batches(rows: int, channels: Channels) -> list[slice]:
    size = max(1, _CELLS // (len(channels.names) * channels.classes))
    return [slice(start, start + size) for start in range(0, max(rows, 1), size)]


def _drawn(channels: Channels, beliefs: Beliefs, truth: Indices, random: np.random.Generator) -> Indices:
    """One draw from each of DRAWS equal slices of chance, which is far less noisy than as many free ones."""
    rows, (right, scale, lean, _) = np.arange(len(truth)), channels.weights(beliefs)
    chances = scale[:, rows, truth, None] * channels.confusion[:, truth] * lean
    chances[:, rows, truth] = right[:, rows, truth]
    below = chances.transpose(1, 0, 2).cumsum(axis=2)[:, :, None, :-1]
    # Shuffled for each expert, or their mistakes would fall together.
    slices = random.permuted(np.broadcast_to(np.arange(DRAWS), (*below.shape[:2], DRAWS)), axis=2)
    points = (slices + random.random(slices.shape)) / DRAWS
    return np.asarray((points[..., None] >= below).sum(axis=3), np.int32)
