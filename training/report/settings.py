"""Which c0 to set for a goal. Each is chosen on the validation rows, then measured on the test rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from model_store.rule import MAX_C0, defers
from training.baselines import oracle_gain
from training.report.bootstrap import Estimate, difference, mean
from training.report.scored import Scored


@dataclass(frozen=True)
class Goals:
    c0: float
    current_threshold: float | None = None
    deferral_rate: float | None = None
    accuracy: float | None = None


@dataclass(frozen=True)
class Setting:
    goal: str
    title: str
    reachable: bool  # On the validation rows. If not, c0 is the nearest that there is.
    c0: float
    deferral_rate: Estimate  # On all test rows.
    accuracy: Estimate | None  # On those with an answer from the expert.
    note: str = ""
    # Deferral's less the current rule's.
    deferral_rate_change: Estimate | None = None
    accuracy_change: Estimate | None = None


class _Ladder:
    """Every distinct way that a c0 can part some rows, from deferring the fewest to deferring the most."""

    def __init__(self, rows: Scored) -> None:
        self.c0 = np.union1d(rows.gain.clip(0, MAX_C0), np.zeros(1, np.float32))[::-1]
        order = np.argsort(-rows.gain)
        counts = np.searchsorted(-rows.gain[order], -self.c0)
        gained = np.append(0, oracle_gain(rows.model_right, rows.expert_right)[order].cumsum())
        self.rate: NDArray[np.float64] = counts / len(rows)
        self.accuracy: NDArray[np.float64] = (rows.model_right.sum() + gained[counts]) / len(rows)

    def shortest(self, step: int) -> float:
        """The c0 with the fewest digits that parts the rows as this step does, so that it can be typed in."""
        low = float(self.c0[step])
        high = self.c0[step - 1] if step else MAX_C0
        rounded = (round(float(np.ceil(low * 10**digits)) / 10**digits, digits) for digits in range(2, 10))
        return next((c0 for c0 in rounded if low <= np.float32(c0) < high), low)


def recommend(validation: Scored, test: Scored, goals: Goals, calibrated: bool) -> list[Setting]:
    asked, threshold = validation.where_asked(), goals.current_threshold
    settings = []

    def add(goal: str, title: str, c0: float, shortfall: str = "", wanted: float | None = None) -> None:
        settings.append(_measure(goal, title, c0, shortfall, test, threshold, wanted))

    if calibrated:
        add("lowest_cost", "Reviews only where they should pay", goals.c0)
    elif len(asked):  # An uncalibrated gain is no difference of probabilities, so the price isn't the best cut.
        ladder = _Ladder(asked)
        cheapest = (goals.c0 * ladder.rate - ladder.accuracy).round(12).argmin()
        add("lowest_cost", "Reviews only where they should pay", ladder.shortest(int(cheapest)))
    if threshold is not None and len(validation):
        rate = float((validation.largest_softmax < threshold).mean())
        add("current_deferral_rate", "Your rule's number of reviews", *_for_rate(validation, rate))
    if threshold is not None and len(asked):
        accuracy = float(asked.right(asked.largest_softmax < threshold).mean())
        add("current_accuracy", "Your rule's accuracy", *_for_accuracy(asked, accuracy))
    if goals.deferral_rate is not None and len(validation):
        title = f"Deferring {100 * goals.deferral_rate:g}% of inputs"
        add("deferral_rate", title, *_for_rate(validation, goals.deferral_rate))
    if goals.accuracy is not None and len(asked):
        title = f"An accuracy of {100 * goals.accuracy:g}%"
        add("accuracy", title, *_for_accuracy(asked, goals.accuracy), wanted=100 * goals.accuracy)
    return settings


def _for_rate(rows: Scored, wanted: float) -> tuple[float, str]:
    """The c0 that defers most without passing the wanted share."""
    ladder = _Ladder(rows)
    step = max(0, int(np.searchsorted(ladder.rate, wanted + 1e-12, side="right")) - 1)
    reached, slack = ladder.rate[step], max(0.02, 1 / len(rows))
    if abs(wanted - reached) <= slack:
        return ladder.shortest(step), ""
    if step == len(ladder.rate) - 1 and reached < wanted:
        why = (
            f"even c0 = 0 defers only {reached:.1%} of the validation rows, as the expert promises no gain on the rest"
        )
    else:
        why = f"no c0 parts the validation rows there, and this one defers {reached:.1%} of them"
    return ladder.shortest(step), f"Out of reach: {why}."


def _for_accuracy(rows: Scored, wanted: float) -> tuple[float, str]:
    """The c0 that defers least and reaches the wanted accuracy."""
    ladder = _Ladder(rows)
    if (enough := ladder.accuracy >= wanted - 1e-12).any():
        return ladder.shortest(int(enough.argmax())), ""
    shortfall = f"Out of reach: the best that any c0 gives on the validation rows is {ladder.accuracy.max():.1%}."
    return ladder.shortest(int(ladder.accuracy.argmax())), shortfall


def _measure(
    goal: str, title: str, c0: float, shortfall: str, test: Scored, threshold: float | None, wanted: float | None
) -> Setting:
    asked = test.where_asked()
    deferred, right = defers(test.gain, c0), asked.right(defers(asked.gain, c0))
    accuracy = mean(right) if len(asked) else None
    note, rate_change, accuracy_change = shortfall, None, None
    if not shortfall and accuracy and wanted is not None and accuracy.low < wanted:
        held = "falls short of it" if accuracy.high < wanted else "may be under it"
        note = f"Reached on the validation rows, but the accuracy on the test rows {held}."
    if threshold is not None:
        rate_change = difference(deferred, test.largest_softmax < threshold)
        accuracy_change = difference(right, asked.right(asked.largest_softmax < threshold)) if len(asked) else None
    if not shortfall and goal == "current_accuracy" and accuracy_change and accuracy_change.negative:
        note = "Reached on the validation rows, but the accuracy on the test rows falls short of it."
    return Setting(goal, title, not shortfall, c0, mean(deferred), accuracy, note, rate_change, accuracy_change)
