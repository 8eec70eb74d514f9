"""What a way of routing rows to experts costs, even where an expert that it asks never answered.

Such a cost is estimated doubly robustly. The channel gives the cost to expect, by drawing the missing answers given
the truth. Then, among the rows that go to the same experts, those with a real answer correct it, each weighted to
stand for those without. That is unbiased if the channel is right, or if chance decided who answered which of them.
A chain is corrected step by step (Jiang and Li, 2016). With every answer known, nothing is estimated.

An answer that is no class is a failed consultation, as in a service: it is paid for, and never becomes the label.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from model_store.rule import NOBODY, Assessment, Rule, mistake_costs
from model_store.rule.channels import Beliefs, Channels, Floats, Indices
from model_store.rule.costs import CostMatrix
from training.data import NOT_ASKED, OUTSIDE
from training.evaluation.guarantees import DecidedRows, GoalRows

DRAWS = 16
_FEWEST_TO_WEIGHT = 5
_ANSWERS_FOR_WEIGHT = 4  # For each to stand for 10 rows takes 40 real answers.

# From some rows, each expert's answers and the luck of those that are drawn, to labels and who was asked in turn.
_Follow = Callable[[Indices, Indices, Floats | None], tuple[Indices, Indices]]


class Allocation(NamedTuple):
    """How one strategy shares N rows between the model and the experts, and what that costs.

    A row's figures are estimates where it lacks an answer, so only their means count.
    """

    deferred: NDArray[Any]  # [N]: whether it is, or the chance that it is.
    costs: NDArray[np.float64]  # [N]
    right: NDArray[np.float64]  # [N]
    asked: NDArray[np.float64]  # [J]: how many rows each expert is asked about.
    labelled: NDArray[np.float64]  # [K]: how many rows end with each label.
    estimated: float = 0  # The share of rows that needed a missing answer.
    unchecked: float = 0  # The share for which no real answers corrected the channel.

    def mixed(self, other: "Allocation", share: float) -> "Allocation":
        """Returns the allocation with that share of the rows, at random, done the other way."""
        pairs: Iterable[tuple[Any, Any]] = zip(self, other, strict=True)
        return Allocation(*((1 - share) * ours + share * theirs for ours, theirs in pairs)) if share else self


@dataclass(frozen=True)
class RoutedRows:
    """N rows with their truth, the answers that J experts gave, and the rule's assessment of them."""

    rule: Rule
    assessment: Assessment
    truth: Indices
    answers: Indices  # [N, J]
    draws: Indices | None = None  # [N, J, DRAWS]: answers that the channel finds likely, given the truth.

    def with_draws(self, beliefs: Beliefs | None) -> Self:
        """Returns the rows with draws for their missing answers, which takes channels and `beliefs`."""
        rule, random = self.rule, np.random.default_rng(0)
        if beliefs is None or rule.channels is None or not (self.answers == NOT_ASKED).any():
            return self
        draws = [_drawn(rule.channels, beliefs[part], self.truth[part], random) for part in rule.batches(len(self))]
        return replace(self, draws=np.concatenate(draws))

    def __len__(self) -> int:
        return len(self.truth)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        if chosen.all():
            return self
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays: dict[str, Any] = {name: each[chosen] for name, each in values.items() if isinstance(each, np.ndarray)}
        return replace(self, assessment=self.assessment.of_rows(chosen), **arrays)

    @property
    def asked(self) -> NDArray[np.bool_]:
        """Whether any expert answered each row."""
        return np.asarray((self.answers != NOT_ASKED).any(axis=1))

    def where_asked(self) -> Self:
        return self._answered

    @cached_property
    def _answered(self) -> Self:
        return self.where(self.asked)

    @property
    def classes(self) -> int:
        return len(self.rule.classes)

    @property
    def labels(self) -> Indices:
        return self.assessment.labels

    @property
    def gains(self) -> Floats:
        return self.assessment.gains

    @property
    def complete(self) -> bool:
        """Whether everyone who may be asked answered every row."""
        return not (self.answers[:, self.rule.available] == NOT_ASKED).any()

    def mistakes(self, truth: Indices, labels: Indices) -> NDArray[np.float64]:
        return mistakes(truth, labels, self.rule.costs)

    @cached_property
    def expert_mistakes(self) -> NDArray[np.float64]:
        """Each row's cost if it goes to one expert alone, as [N, J], in a form that adds up over any rows."""
        final = np.where(self.answers == OUTSIDE, self.labels[:, None], self.answers)
        real, seen = self.mistakes(self.truth[:, None], final), self.answers != NOT_ASKED
        if self.draws is None or seen.all():
            return real
        expected = np.mean([self.mistakes(self.truth[:, None], each) for each in self.draws.transpose(2, 0, 1)], axis=0)
        correction = _weight(seen.sum(axis=0), len(self)) * (real - expected)
        return np.asarray(expected + np.where(seen, correction, 0), np.float64)

    def first_asked(self, c0: float) -> Indices:
        return self.rule.first_asked(self.assessment, c0)

    def deferred(self, c0: float) -> NDArray[np.bool_]:
        return np.asarray(self.first_asked(c0) != NOBODY)

    @property
    def model_alone(self) -> Allocation:
        return self.sending(np.full(len(self), NOBODY), 0)

    def by_rule(self, c0: float) -> Allocation:
        def follow(rows: Indices, answers: Indices, luck: Floats | None) -> tuple[Indices, Indices]:
            return self.rule.decide(self.assessment, answers, c0, rows, luck)[:2]

        return self.allocate(self.deferred(c0), self.labels, c0, follow)

    def served(self, c0: float) -> DecidedRows:
        """Returns the rows as a service would end them, from real answers alone: a guarantee can't rest on estimates.

        The policy has that `c0`, while the experts really cost what the rule's pricing says. A label is NOT_ASKED where
        it needs a missing answer.
        """
        rows = np.flatnonzero(deferred := self.deferred(c0))
        found = self.rule.decide(self.assessment, self.answers[rows], c0, rows)
        labels, spent = self.labels.copy(), np.zeros(len(self))
        labels[rows], spent[rows] = found.labels, np.append(self.rule.c0s, 0)[found.asked].sum(axis=1)
        return DecidedRows(labels, deferred, spent)

    def for_goals(self, groups: Indices | None = None) -> GoalRows:
        """Returns the rows to test goals on. With a team, agreement is with the expert whom the rule ranks first."""
        net = np.where(self.rule.available, self.gains - (self.rule.c0s - self.rule.pricing.c0), -np.inf)
        answers = self.answers[np.arange(len(self)), net.argmax(axis=1)]
        return GoalRows(self.rule.classes, self.truth, answers, net.max(axis=1), self.served, groups)

    def for_tuning(self) -> GoalRows:
        """Returns rows that only order the c0s to try, so they skip unanswered rows and fill a team's gaps."""
        return (self.where_asked().filled() or self).for_goals()

    def filled(self) -> Self:
        """Returns the rows with a draw from the channel in place of each missing answer."""
        if self.draws is None:
            return self
        return replace(self, answers=np.where(self.answers == NOT_ASKED, self.draws[:, :, 0], self.answers))

    def sending(self, experts: Indices, c0: float, kept: Indices | None = None) -> Allocation:
        """Sends each row to its expert, whose answer stands. Failing that it has the `kept` label, or the model's."""
        kept = self.labels if kept is None else kept

        def follow(rows: Indices, answers: Indices, _luck: Floats | None) -> tuple[Indices, Indices]:
            given = answers[np.arange(len(rows)), experts[rows]]
            return np.where(given == OUTSIDE, kept[rows], given), experts[rows, None]

        return self.allocate(experts != NOBODY, kept, c0, follow)

    def unaided(self, experts: Indices, c0: float) -> Allocation:
        """Sends each row to its expert with no model to fall back on, so an answer that is no class is a mistake."""
        return self.sending(experts, c0, np.where(experts == NOBODY, self.labels, OUTSIDE))

    def allocate(
        self, deferred: NDArray[np.bool_], kept: Indices, c0: float, follow: _Follow, mistake_weight: float = 1
    ) -> Allocation:
        """Costs a strategy that defers those rows, and gives the others their `kept` labels.

        A row is a weighted sum of the ways that it may have gone, and its weights add up to 1.
        """
        count, prices = len(self), np.append(self.rule.c0s_at(c0), 0)  # NOBODY is free.
        costs, right, asks, labelled = (np.zeros(size) for size in (count, count, len(prices), self.classes))

        def add(rows: Indices, weights: Floats, labels: Indices, asked: Indices) -> None:
            errors = mistake_weight * self.mistakes(self.truth[rows], labels)
            costs[rows] += weights * (errors + prices[asked].sum(axis=1))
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
        return Allocation(
            deferred, costs, right, asks[:-1], labelled, estimated / max(count, 1), unchecked / max(count, 1)
        )


def mistakes(truth: ArrayLike, labels: ArrayLike, costs: CostMatrix) -> NDArray[np.float64]:
    """Returns each label's cost: its truth's dearest mistake for one outside the classes, and NaN for a missing one."""
    found = mistake_costs(truth, np.maximum(labels, 0), costs)
    found = np.where(np.equal(labels, OUTSIDE), 1 if costs is None else costs.max(axis=1)[np.asarray(truth)], found)
    return np.where(np.equal(labels, NOT_ASKED), np.nan, found)


def _weight(real: NDArray[Any], rows: NDArray[Any] | int) -> NDArray[np.float64]:
    """Returns how many rows each real answer stands for."""
    return np.where(_too_few(real, rows), 1, rows / np.maximum(real, 1))


def _too_few(real: NDArray[Any], rows: NDArray[Any] | int) -> NDArray[np.bool_]:
    """Returns whether these answers stand only for themselves. Weighted up, their luck would swamp the estimate."""
    return np.asarray(real < np.maximum(_FEWEST_TO_WEIGHT, _ANSWERS_FOR_WEIGHT * rows / np.maximum(real, 1)))


def _drawn(channels: Channels, beliefs: Beliefs, truth: Indices, random: np.random.Generator) -> Indices:
    """Draws one answer from each of DRAWS equal slices of chance, which is far less noisy than as many free draws."""
    rows, (right, scale, lean, _) = np.arange(len(truth)), channels.factors(beliefs)
    chances = scale[:, rows, truth, None] * channels.confusion[:, truth] * lean
    chances[:, rows, truth] = right[:, rows, truth]
    below = chances.transpose(1, 0, 2).cumsum(axis=2)[:, :, None, :-1]
    # Shuffled for each expert, or their mistakes would fall together.
    slices = random.permuted(np.broadcast_to(np.arange(DRAWS), (*below.shape[:2], DRAWS)), axis=2)
    points = (slices + random.random(slices.shape)) / DRAWS
    return np.asarray((points[..., None] >= below).sum(axis=3), np.int32)
