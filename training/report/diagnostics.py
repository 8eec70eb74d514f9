"""What lies behind the figures: how true the probabilities are, who is better on which class, and examples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.rule import ranked
from training.data import NOT_ASKED, OUTSIDE
from training.evaluation.bootstrap import BootstrapEstimate, difference, mean
from training.evaluation.comparison import recall_and_precision
from training.evaluation.scoring import Scored
from training.report.row_choice import Trial

_MOST_BINS = 10
_FEWEST_IN_BIN = 20
_EXAMPLES = 6
_PRIOR_ANSWERS = 5  # The bundle's estimate of an expert counts as this many, so one lucky answer makes no specialist.


@dataclass(frozen=True)
class Bin:
    rows: int
    predicted: float
    observed: BootstrapEstimate


@dataclass(frozen=True)
class Reliability:
    calibration_error: float  # The mean gap between predicted and observed, in points.
    bins: list[Bin]


@dataclass(frozen=True)
class ClassResult:
    name: str
    rows: int
    model_accuracy: float
    expert_accuracy: float
    deferral_rate: float
    expert_lead: BootstrapEstimate
    # Of the final labels, and of the model's, whose recall is its accuracy here. None if the class is never answered.
    recall: float | None
    precision: float | None
    model_precision: float | None
    # Whose accuracy and lead those are, and on how many of the rows. Of a team, it is the best at this class.
    expert: str
    answers: int


@dataclass(frozen=True)
class Example:
    index: int
    where: str
    label: str
    model_answer: str
    expert_answer: str | None  # None where it wasn't asked, and "" for an answer outside the classes.
    gain: float
    deferred: bool
    expert: str  # Who is asked first, or comes nearest to it.


def reliability(predicted: NDArray[np.float32], right: NDArray[np.bool_] | NDArray[np.floating]) -> Reliability:
    """Compares predicted and observed accuracy in bins of about as many rows each. Equal predictions share a bin."""
    count = int(np.clip(len(right) // _FEWEST_IN_BIN, 1, _MOST_BINS))
    bin_of = np.searchsorted(np.quantile(predicted, np.arange(1, count) / count), predicted)
    members = (bin_of == each for each in np.unique(bin_of))
    bins = [Bin(int(rows.sum()), 100 * float(predicted[rows].mean()), mean(right[rows])) for rows in members]
    return Reliability(sum(each.rows * abs(each.predicted - each.observed.value) for each in bins) / len(right), bins)


def by_class(asked: Scored, tuning: Scored, classes: tuple[str, ...], c0: float) -> list[ClassResult]:
    """Returns the figures of each class that has rows, from the expert's largest lead to the model's."""
    ours, alone, results = asked.by_rule(c0), asked.model_alone, []
    for label in np.unique(asked.truth).tolist():
        rows = asked.truth == label
        expert = _best_at(label, asked, tuning)
        answered = rows & (asked.answers[:, expert] != NOT_ASKED)
        expert_right = asked.answers[answered, expert] == label
        results.append(
            ClassResult(
                classes[label],
                int(rows.sum()),
                100 * float(asked.model_right[rows].mean()),
                100 * float(expert_right.mean()),
                100 * float(ours.deferred[rows].mean()),
                difference(expert_right, asked.model_right[answered]),
                *recall_and_precision(asked, ours, label),
                recall_and_precision(asked, alone, label)[1],
                asked.rule.experts[expert],
                len(expert_right),
            )
        )
    return sorted(results, key=lambda result: -result.expert_lead.value)


def _best_at(label: int, asked: Scored, tuning: Scored) -> int:
    """Returns the most accurate on the tuning rows of a class, among the experts who answered a test row of it.

    A team's mean would hide its specialists, and the best on the test rows would be flattered by luck.
    """
    rows, answers = asked.truth == label, tuning.answers[tuning.truth == label]
    right = (answers == label).sum(axis=0) + _PRIOR_ANSWERS * asked.assessment.expert_accuracy[rows].mean(axis=0)
    accuracy = right / ((answers != NOT_ASKED).sum(axis=0) + _PRIOR_ANSWERS)
    return int(np.where((asked.answers[rows] != NOT_ASKED).any(axis=0), accuracy, -1).argmax())


def examples(trial: Trial, c0: float) -> dict[str, list[Example]]:
    order = np.argsort(-trial.test.gain, kind="stable").tolist()
    count = min(_EXAMPLES, len(order) // 2)
    ends = {"most_deferred": order[:count], "least_deferred": order[::-1][:count]}
    return {name: [_example(trial, position, c0) for position in positions] for name, positions in ends.items()}


def _example(trial: Trial, position: int, c0: float) -> Example:
    test, dataset, classes = trial.test, trial.dataset, trial.dataset.classes
    index = int(test.indices[position])
    order, worth = ranked(np.where(test.rule.available, test.gains[position], -np.inf), test.rule.c0s_at(c0))
    expert = int(order[0])
    answer = int(test.answers[position, expert])
    return Example(
        index=index,
        where=dataset.inputs.describe(index),
        label=classes[test.truth[position]],
        model_answer=classes[test.labels[position]],
        expert_answer=None if answer == NOT_ASKED else "" if answer == OUTSIDE else classes[answer],
        gain=float(test.gains[position, expert]),
        deferred=bool(worth[expert]),
        expert=dataset.experts[expert],
    )
