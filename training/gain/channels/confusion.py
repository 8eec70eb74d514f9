"""Smoothed counts of how often each expert is right on each class, and of what it says when it isn't.

Each share is drawn toward a broader one, such as the team's, by some rows' worth. How many is whatever best predicts
each answer from those on other rows. So counts that are only noise leave no mark. The whole row is left out because
experts err together: a colleague's mistake on the same input would pass for a habit of the team.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, logit

from training.gain.answers import CheckedAnswers
from training.gain.softmax import Indices

Shares = NDArray[np.float64]

_PRIOR_ROWS = (1e6, 1024.0, 256.0, 64.0, 16.0, 4.0, 1.0)
# A weaker prior must make the answers e times likelier for this many powers.
_LEAD = 1.0


class _LeftOut(NamedTuple):
    """The part of a count that came from each answer's own row."""

    hits: Shares | int = 0
    trials: Shares | int = 0


@dataclass(frozen=True)
class _ShrunkRates:
    """Hits among trials, by key, with the weight of the prior."""

    hits: Shares
    trials: Shares
    prior_rows: float

    def share(self, keys: tuple[Indices, ...], prior: Shares, without: _LeftOut) -> Shares:
        hits, trials = self.hits[keys] - without.hits, self.trials[keys] - without.trials
        return np.asarray((hits + self.prior_rows * prior) / (trials + self.prior_rows))


class ConfusionCounts:
    """A team's confusion matrices, as counts that are shrunk toward broader ones."""

    def __init__(self, answers: CheckedAnswers, experts: int, classes: int) -> None:
        self._classes, self._is_team = classes, experts > 1
        j, y, right = answers.experts, answers.truths, (answers.given == answers.truths).astype(np.float64)
        # Half a row of each outcome keeps it short of certainty when only one was seen.
        self._overall = np.asarray((right.sum() + 0.5) / (len(right) + 1))
        self._right_by_row, self._answers_by_row = np.bincount(answers.rows, right), np.bincount(answers.rows)
        own, row = self._left_out(answers)
        self._by_expert = _shrunk_rates((j,), (experts,), right, self._overall, own, self._is_team)
        self._by_class = _shrunk_rates((y,), (classes,), right, self._overall, row, True)
        self._by_both = _shrunk_rates(
            (j, y), (experts, classes), right, self._expected(j, y, own, row), own, self._is_team
        )

        wrong = answers.where((answers.given != y) & (answers.given >= 0))
        j, y, m = wrong.experts, wrong.truths, wrong.given
        self._own = np.zeros((experts, classes, classes), np.float32)
        np.add.at(self._own, (j, y, m), 1)
        self._team, self._own_totals = self._own.sum(0), self._own.sum(2)
        shape = len(self._answers_by_row), classes
        self._mistakes_by_row = csr_array((np.ones(len(m), np.float32), (wrong.rows, m)), shape)
        _, mistake, repeats = np.unique(wrong.rows * classes + m, return_inverse=True, return_counts=True)
        alike = self._team[y, m] - repeats[mistake]
        totals = self._team.sum(1)[y] - np.bincount(wrong.rows)[wrong.rows]

        def team(rows: float) -> Shares:
            return np.asarray((alike + rows / (classes - 1)) / (totals + rows))

        def of_expert(rows: float) -> Shares:
            prior = team(self._team_rows)
            return np.asarray((self._own[j, y, m] - 1 + rows * prior) / (self._own_totals[j, y] - 1 + rows))

        self._team_rows = _best_prior(team)
        self._own_rows = _best_prior(of_expert) if self._is_team else _PRIOR_ROWS[0]

    @property
    def by_class(self) -> bool:
        """Returns whether the class makes a difference."""
        return min(self._by_class.prior_rows, self._by_both.prior_rows, self._team_rows, self._own_rows) < 1e6

    @property
    def error_rates(self) -> Shares:
        return 1 - self._by_expert.share((np.arange(len(self._own)),), self._overall, _LeftOut())

    def odds(self, j: Indices, y: Indices, counted: CheckedAnswers | None = None) -> tuple[Shares, Shares]:
        """Returns the log-odds that expert j is right, and what the truth being y adds to them.

        For answers that were `counted`, each one's row is left out of its figures, or it would seem to foretell itself.
        """
        own, row = (_LeftOut(), _LeftOut()) if counted is None else self._left_out(counted)
        overall = logit(self._by_expert.share((j,), self._overall, own))
        return overall, logit(self._by_both.share((j, y), self._expected(j, y, own, row), own)) - overall

    def mistakes(self, j: Indices, y: Indices, counted: CheckedAnswers | None = None) -> NDArray[np.float32]:
        """Returns [M, K]: the log of each wrong answer's share of the mistakes, over an even share. It is 0 at y."""
        own, team, each_answer = self._own[j, y], self._team[y], np.arange(len(y))
        if counted is not None:
            own[each_answer, counted.given.clip(0)] -= (counted.given != y) & (counted.given >= 0)
            team -= self._mistakes_by_row[counted.rows].toarray()
        others = self._classes - 1
        team = (team + self._team_rows / others) / (team.sum(1, keepdims=True) + self._team_rows)
        logs = np.log(others * (own + self._own_rows * team) / (own.sum(1, keepdims=True) + self._own_rows))
        logs[each_answer, y] = 0
        return np.asarray(logs, np.float32)

    def _left_out(self, counted: CheckedAnswers) -> tuple[_LeftOut, _LeftOut]:
        """Returns what to leave out of an expert's own counts, and out of the team's."""
        own = _LeftOut((counted.given == counted.truths).astype(np.float64), 1)
        return own, _LeftOut(
            *(each[counted.rows].astype(np.float64) for each in (self._right_by_row, self._answers_by_row))
        )

    def _expected(self, j: Indices, y: Indices, own: _LeftOut, row: _LeftOut) -> Shares:
        """Returns an expert's accuracy on a class, were it as hard for that expert as for the team."""
        of_expert = self._by_expert.share((j,), self._overall, own)
        of_class = self._by_class.share((y,), self._overall, row)
        return np.asarray(expit(logit(of_expert) + logit(of_class) - logit(self._overall)))


def _shrunk_rates(
    keys: tuple[Indices, ...],
    shape: tuple[int, ...],
    right: Shares,
    prior: Shares,
    without: _LeftOut,
    learns_prior: bool,
) -> _ShrunkRates:
    hits, trials = np.zeros(shape), np.zeros(shape)
    np.add.at(hits, keys, right)
    np.add.at(trials, keys, 1)

    def likelihoods(rows: float) -> Shares:
        return np.asarray(abs(1 - right - _ShrunkRates(hits, trials, rows).share(keys, prior, without)))

    return _ShrunkRates(hits, trials, _best_prior(likelihoods) if learns_prior else _PRIOR_ROWS[0])


def _best_prior(likelihoods: Callable[[float], Shares]) -> float:
    """Returns the prior's weight, in rows, under which the left-out answers are likeliest."""
    totals = np.array([np.log(likelihoods(rows)).sum() for rows in _PRIOR_ROWS])
    totals[0] += _LEAD
    return _PRIOR_ROWS[int(totals.argmax())]
