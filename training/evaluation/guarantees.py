"""The cheapest c0 that can be promised to meet some goals, by Learn-then-Test (Angelopoulos et al., 2021).

Tuning rows fix a list of c0s and its order. Other rows then test each in turn, with exact binomial tails, up to the
first that fails. So the chance that any c0 which passed misses a goal is at most 1 − confidence. Everything is pure.
"""

import decimal
import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from model_store.rule import MAX_C0
from model_store.rule.channels import Floats, Indices

_STEPS = 100
_QUANTILES_A_STEP = 5
_THREE_DIGITS = decimal.Context(3, decimal.ROUND_CEILING)
_MOST_ROWS = 10**8


@dataclass(frozen=True)
class Goal:
    """The least share of final labels that must be right, equal the expert's answer, or be right within a class."""

    measure: Literal["accuracy", "agreement", "recall"]
    share: float
    of_class: str | None = None  # For recall, spelt as in the sample's classes.

    @property
    def name(self) -> str:
        return self.measure if self.of_class is None else f"recall of {self.of_class[:60]!r}"

    def __str__(self) -> str:
        return f"{self.name} of at least {100 * self.share:g}%"


class DecidedRows(NamedTuple):
    """The rule's decision on each row, at one c0."""

    labels: Indices  # The final ones. A negative one, as when an answer that the rule needs is missing, is a miss.
    deferred: NDArray[np.bool_]
    spent: Floats  # On experts, at their real prices, which don't move with the c0 that is tried.


class MissCount(NamedTuple):
    """The number of rows that miss a goal, out of those that count for it."""

    misses: int
    rows: int

    def p_value(self, share: float) -> float:
        """Returns the p-value of "the true share of hits is under `share`": P(Binomial(rows, 1 − share) ≤ misses)."""
        return float(special.bdtr(self.misses, self.rows, 1 - share)) if self.misses < self.rows else 1.0

    def lower_bound(self, confidence: float) -> float:
        """Returns the highest share that passes, which is Clopper and Pearson's bound."""
        hits = self.rows - self.misses
        return float(special.betaincinv(hits, self.misses + 1, 1 - confidence)) if hits else 0.0


@dataclass(frozen=True)
class GoalRows:
    """Rows to test goals on, with the rule that decides them.

    Labels are class indices. A negative truth or answer is unknown, and counts as a miss for a goal that needs it.
    """

    classes: Sequence[str]
    truth: Indices
    answers: Indices  # What agreement is with.
    gains: Floats  # The c0 under which each row is deferred.
    serve: Callable[[float], DecidedRows]
    groups: Indices | None = None  # Rows with one number aren't independent.

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def independent(self) -> NDArray[np.bool_]:
        """Returns a mask with one row of each group, drawn at random."""
        if self.groups is None:
            return np.full(len(self), True)
        order = np.random.default_rng(0).permutation(len(self))
        return np.isin(np.arange(len(self)), order[np.unique(self.groups[order], return_index=True)[1]])

    def count_misses(self, goal: Goal, labels: Indices, among: NDArray[np.bool_] | None = None) -> MissCount:
        counted = np.full(len(self), True) if among is None else among
        if goal.of_class is not None:
            counted = counted & ((self.truth == self.classes.index(goal.of_class)) | (self.truth < 0))
        missed = (labels != (self.answers if goal.measure == "agreement" else self.truth)) | (labels < 0)
        return MissCount(int((missed & counted).sum()), int(counted.sum()))


@dataclass(frozen=True)
class GoalTest:
    """The result of testing one goal at one c0. Shares are from 0 to 1."""

    goal: Goal
    rows: int
    misses: int
    p_value: float
    could_certify: float


@dataclass(frozen=True)
class Certificate:
    """The c0 that is promised to meet some goals, or the reason that none can be."""

    certified: bool
    c0: float | None
    confidence: float
    why_not: str | None = None
    # These three are at the certified c0, or else at the first that was tested.
    tested_c0: float | None = None
    deferral_rate: float | None = None  # From 0 to 1.
    evidence: list[GoalTest] = field(default_factory=list)
    more_rows: int | None = None  # For an even chance of passing. None where more rows aren't expected to help.


def refused(confidence: float, why_not: str) -> Certificate:
    """Returns the certificate of rows that can certify nothing, such as those that are no fair sample."""
    return Certificate(False, None, confidence, why_not)


def certify(goals: Sequence[Goal], confidence: float, tuning: GoalRows | None, rows: GoalRows) -> Certificate:
    """Certifies the cheapest c0 that passes every goal's test.

    `rows` must be a fair sample of the traffic, and have fitted or chosen nothing. Any others do for `tuning`.
    """
    if not len(rows):
        return refused(confidence, "There are no rows to certify on.")
    passed: list[tuple[float, Certificate]] = []
    for c0 in c0s_to_test(goals, tuning):
        served = rows.serve(c0)
        evidence, rate = [_test_goal(goal, confidence, rows, served) for goal in goals], float(served.deferred.mean())
        if failed := [each for each in evidence if each.p_value > 1 - confidence]:
            if passed:
                break
            needs = [_more_rows(each, confidence, len(rows)) for each in failed]
            more = None if None in needs else max(each or 0 for each in needs)
            return Certificate(False, None, confidence, _why_not(failed, c0, more), c0, rate, evidence, more)
        passed.append((float(served.spent.mean()), Certificate(True, c0, confidence, None, c0, rate, evidence)))
    return min(reversed(passed), key=lambda each: each[0])[1]


def c0s_to_test(goals: Sequence[Goal], tuning: GoalRows | None) -> list[float]:
    """Returns the c0s in testing order: from the one that does best on the tuning rows, towards never asking.

    An expert who errs makes deferring the most a poor place to start, and the first failure ends the search.
    """
    grid = _c0_grid(tuning)
    if not tuning:
        return grid

    def weakest_margin(c0: float) -> float:
        labels = tuning.serve(c0).labels
        return min(_margin(goal, tuning.count_misses(goal, labels)) for goal in goals)

    margins = np.array([weakest_margin(c0) for c0 in grid])
    best = np.flatnonzero(margins == margins.max())
    # Of those that tie, the outer ones are a step from doing worse.
    return grid[best[(len(best) - 1) // 2] :]


def by_estimate(goals: Sequence[Goal], rows: GoalRows) -> tuple[float, bool]:
    """Returns the cheapest c0 that meets the goals on these very rows and True, or else the nearest and False.

    Unlike a certificate, this promises nothing about other rows.
    """
    tried = []
    for c0 in _c0_grid(rows):
        served = rows.serve(c0)
        counts = [(goal, rows.count_misses(goal, served.labels)) for goal in goals]
        gap = max(goal.share - (1 - each.misses / each.rows if each.rows else 0) for goal, each in counts)
        tried.append((max(round(gap, 12), 0), float(served.spent.mean()), -c0))
    gap, _, negated = min(tried)
    return -negated, gap == 0


def _c0_grid(rows: GoalRows | None) -> list[float]:
    """Returns ascending c0s that are short enough to type. The steps are finest where few rows are deferred."""
    gains = rows.gains[rows.gains > 0] if rows else np.empty(0)
    steps = np.linspace(0, 1, _STEPS + 1)
    if len(gains):  # Even steps too, since quantiles skip the gap between two clusters of gains.
        steps = np.append(np.quantile(gains, 1 - steps**2), steps[::_QUANTILES_A_STEP] * gains.max())
    # Rounded up, so that rows which tie at a step stay on its cheap side.
    rounded = (float(_THREE_DIGITS.create_decimal(f"{step:.7g}")) for step in steps.clip(0, MAX_C0).round(6))
    return sorted({0.0, float(MAX_C0), *rounded})


def _margin(goal: Goal, count: MissCount) -> float:
    """Returns the lead over a goal in standard errors, so that goals with few rows and with many compare."""
    spread = math.sqrt(max(goal.share * (1 - goal.share), 1e-9) * count.rows)
    return ((1 - goal.share) * count.rows - count.misses) / spread if count.rows else math.inf


def _test_goal(goal: Goal, confidence: float, rows: GoalRows, served: DecidedRows) -> GoalTest:
    # One row a group makes the test exact. All rows must pass too, or a large group of misses would count just once.
    counts = [rows.count_misses(goal, served.labels, among) for among in (rows.independent, None)]
    weaker = max(counts, key=lambda each: each.p_value(goal.share))
    bound = min(each.lower_bound(confidence) for each in counts)
    return GoalTest(goal, weaker.rows, weaker.misses, weaker.p_value(goal.share), bound)


def _more_rows(found: GoalTest, confidence: float, total: int) -> int | None:
    """Returns how many more rows would pass, if misses kept their rate.

    The number counts rows of every class, and is rounded up to two digits.
    """
    if not found.rows or (rate := found.misses / found.rows) >= 1 - found.goal.share:
        return None

    def passes(rows: int) -> bool:
        # The binomial tail, made smooth in the misses so that it falls steadily as rows are added.
        return bool(special.betainc(rows * (1 - rate), rows * rate + 1, found.goal.share) <= 1 - confidence)

    if (needed := bisect_left(range(_MOST_ROWS), True, found.rows + 1, key=passes)) >= _MOST_ROWS:
        return None
    more = (needed - found.rows) * total / found.rows
    unit = int(10 ** max(0, int(math.log10(more)) - 1))
    return math.ceil(more / unit) * unit


def _why_not(failed: Sequence[GoalTest], c0: float, more: int | None) -> str:
    parts = [
        f"the {each.goal.name} is {percent_down(1 - each.misses / each.rows)} on {each.rows:,} rows, which can certify"
        f" {percent_down(each.could_certify)} but not {100 * each.goal.share:g}%"
        if each.rows
        else f"no row shows the {each.goal.name}"
        for each in failed
    ]
    if more is not None:
        remedy = f"About {more:,} more rows like these would give an even chance of passing."
    elif all(each.rows for each in failed):
        remedy = "More rows aren't expected to help there. Try a lower goal, or a better model or expert."
    else:
        remedy = "Add rows of that class."
    return f"At c0 = {c0:g}, where testing starts, {'; '.join(parts)}. {remedy}"


def percent_down(share: float) -> str:
    """Returns a percentage that is rounded down, so that a share which is called certifiable really is."""
    return f"{math.floor(1000 * share + 1e-9) / 10:.1f}%"
