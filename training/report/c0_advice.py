"""Which c0 to set for a goal. Each is chosen on the validation rows, then measured on the test rows."""

from bisect import bisect_left
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from model_store.rule import MAX_C0
from model_store.rule.costs import CostTable
from training.evaluation.bootstrap import BootstrapEstimate, difference, mean
from training.evaluation.guarantees import Goal, by_estimate
from training.evaluation.routing import Allocation
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import Current, allocate_current
from training.report.money import CostUnit

_PROBES = 16


@dataclass(frozen=True)
class Goals:
    """What the user asked of an evaluation."""

    c0: float
    current_threshold: float | None = None
    deferral_rate: float | None = None
    accuracy: float | None = None
    c0_given: bool = True  # Otherwise it is the bundle's, which may be nobody's price.
    current_band: tuple[float, float] | None = None
    # The rest repeat the pricing that the rows were scored under.
    costs: CostTable | None = None
    combine: bool = False
    max_experts: int = 1
    expert_c0: dict[str, float] = field(default_factory=dict)
    agreement: float | None = None
    recall: dict[str, float] = field(default_factory=dict)
    guarantee: float | None = None  # The confidence at which to certify accuracy, agreement and recall.
    mistake_value: float | None = None

    @property
    def unit(self) -> CostUnit:
        return CostUnit(self.mistake_value)

    @property
    def wanted(self) -> list[Goal]:
        overall = [Goal("accuracy", self.accuracy)] if self.accuracy is not None else []
        overall += [Goal("agreement", self.agreement)] if self.agreement is not None else []
        return overall + [Goal("recall", share, name) for name, share in self.recall.items()]

    @property
    def current(self) -> Current | None:
        return self.current_band or self.current_threshold


@dataclass(frozen=True)
class C0Setting:
    """A c0 to set for one goal, and what it gives on the test rows."""

    goal: str
    title: str
    reachable: bool  # On the validation rows. If not, c0 is the nearest that there is.
    c0: float
    deferral_rate: BootstrapEstimate  # On all test rows, or the whole of a log.
    accuracy: BootstrapEstimate | None  # On those with an answer from the expert.
    note: str = ""
    # Deferral's less the current rule's.
    deferral_rate_change: BootstrapEstimate | None = None
    accuracy_change: BootstrapEstimate | None = None
    expert_c0: dict[str, float] = field(default_factory=dict)  # What to set for those who have their own.


class _C0Steps:
    """Every distinct way that a c0 can part some rows, from deferring the fewest to deferring the most."""

    def __init__(self, rows: Scored) -> None:
        self.c0 = np.union1d(rows.gain.clip(0, MAX_C0), np.zeros(1, np.float32))[::-1]
        self._rows, self._order = rows, np.argsort(-rows.gain)
        self._counts = np.searchsorted(-rows.gain[self._order], -self.c0)
        self.rate: NDArray[np.float64] = self._counts / len(rows)

    def accuracy(self, wanted: float) -> NDArray[np.float64]:
        """Returns the accuracy at each step.

        With a team, unequal costs or combining, each takes a run of the rule, so only the steps that lead to `wanted`
        are measured.
        """
        rows = self._rows
        if rows.rule.one_expert_equal_costs:
            return self._means(rows.model_right.astype(np.float64), rows.right_if_deferred)
        found = np.full(len(self.c0), -np.inf)

        def reaches(step: int) -> bool:
            found[step] = rows.by_rule(self.shortest(step)).right.mean()
            return bool(found[step] >= wanted - 1e-12)

        low = 0
        for high in np.unique(np.linspace(0, len(found) - 1, _PROBES).astype(int)).tolist():
            if reaches(high):
                bisect_left(range(high), True, low, key=reaches)
                break
            low = high + 1
        return found

    def costs(self, price: float) -> NDArray[np.float64]:
        return self._means(self._rows.costs(False, price), self._rows.costs(True, price))

    def _means(self, if_kept: NDArray[np.float64], if_deferred: NDArray[np.float64]) -> NDArray[np.float64]:
        changes = np.append(0, (if_deferred - if_kept)[self._order].cumsum())
        means: NDArray[np.float64] = (if_kept.sum() + changes[self._counts]) / len(if_kept)
        return means

    def shortest(self, step: int) -> float:
        """Returns the c0 with the fewest digits that parts the rows as this step does, so that it can be typed in."""
        low = float(self.c0[step])
        high = self.c0[step - 1] if step else MAX_C0
        rounded = (round(float(np.ceil(low * 10**digits)) / 10**digits, digits) for digits in range(2, 10))
        return next((c0 for c0 in rounded if low <= np.float32(c0) < high), low)


@dataclass(frozen=True)
class C0Advisor:
    """Chooses a c0 for each of the user's goals. Rates are shares of the whole `log`, if there is one."""

    validation: Scored
    test: Scored
    goals: Goals
    log: Scored | None = None

    def recommend(self, *, calibrated: bool) -> list[C0Setting]:
        """Returns a c0 for the lowest cost, and for each goal that was set."""
        goals, asked, traffic = self.goals, self.validation.where_asked(), self.log or self.validation
        choices = []
        if calibrated:
            choices.append(("lowest_cost", "Reviews only where they should pay", goals.c0, ""))
        elif len(asked):  # An uncalibrated gain is no difference of probabilities, so the price isn't the best cut.
            steps = _C0Steps(asked)
            cheapest = steps.shortest(int(steps.costs(goals.c0).round(12).argmin()))
            choices.append(("lowest_cost", "Reviews only where they should pay", cheapest, ""))
        if goals.current is not None and len(self.validation):
            rate = float(self._by_current_rule(traffic).deferred.mean())
            choices.append(("current_deferral_rate", "Your rule's number of reviews", *_for_rate(traffic, rate)))
        if goals.current is not None and len(asked):
            accuracy = float(self._by_current_rule(asked).right.mean())
            choices.append(("current_accuracy", "Your rule's accuracy", *_for_accuracy(asked, accuracy)))
        if goals.deferral_rate is not None and len(self.validation):
            title = f"Deferring {100 * goals.deferral_rate:g}% of inputs"
            choices.append(("deferral_rate", title, *_for_rate(traffic, goals.deferral_rate)))
        if goals.accuracy is not None and len(asked):
            title = f"An accuracy of {100 * goals.accuracy:g}%"
            choices.append(("accuracy", title, *_for_accuracy(asked, goals.accuracy)))
        return [self._measure(*each) for each in choices] + self._for_other_goals()

    def never_asking(self) -> C0Setting:
        return self._measure("lowest_cost", "No reviews, as none clearly pays", MAX_C0, "")

    def _for_other_goals(self) -> list[C0Setting]:
        """Returns a c0 for agreement, for each recall, and for all goals together. Accuracy has a finer search."""
        wanted = self.goals.wanted
        asks: list[tuple[str, str, list[Goal]]] = [
            (goal.measure, str(goal)[0].upper() + str(goal)[1:], [goal])
            for goal in wanted
            if goal.measure != "accuracy"
        ]
        asks += [("all_goals", "All those goals together", wanted)] * (len(wanted) > 1)
        if not asks or not len(self.validation.where_asked()):
            return []
        tuning, rows, settings = self.validation.for_tuning(), self.test.for_tuning(), []
        about = "" if self.test.where_asked().complete else ", with missing answers drawn from the channels"
        for code, title, these in asks:
            c0, reached = by_estimate(these, tuning)
            shortfall = "" if reached else "Out of reach: no c0 that was tried meets it on the validation rows."
            counts = [(goal, rows.count_misses(goal, rows.serve(c0).labels)) for goal in these]
            found = [f"{goal.name} {1 - each.misses / each.rows:.1%}" for goal, each in counts if each.rows]
            measured = f"On the test rows{about}: {', '.join(found)}." if found else ""
            settings.append(replace(self._measure(code, title, c0, shortfall), note=f"{shortfall} {measured}".strip()))
        return settings

    def _by_current_rule(self, rows: Scored) -> Allocation:
        assert self.goals.current is not None
        return allocate_current(self.validation.where_asked(), rows, self.goals.c0, self.goals.current)

    def _measure(self, goal: str, title: str, c0: float, shortfall: str) -> C0Setting:
        asked, traffic = self.test.where_asked(), self.log or self.test
        deferred, right = traffic.deferred(c0), asked.by_rule(c0).right
        accuracy = mean(right) if len(asked) else None
        note, rate_change, accuracy_change = shortfall, None, None
        wanted = self.goals.accuracy if goal == "accuracy" else None
        if not shortfall and accuracy and wanted is not None and accuracy.low < 100 * wanted:
            held = "falls short of it" if accuracy.high < 100 * wanted else "may be under it"
            note = f"Reached on the validation rows, but the accuracy on the test rows {held}."
        if self.goals.current is not None:
            rate_change = difference(deferred, self._by_current_rule(traffic).deferred)
            accuracy_change = difference(right, self._by_current_rule(asked).right) if len(asked) else None
        if not shortfall and goal == "current_accuracy" and accuracy_change and accuracy_change.negative:
            note = "Reached on the validation rows, but the accuracy on the test rows falls short of it."
        own, rate = self.test.rule.pricing.expert_c0s_at(c0), mean(deferred)
        return C0Setting(goal, title, not shortfall, c0, rate, accuracy, note, rate_change, accuracy_change, own)


def _for_rate(rows: Scored, wanted: float) -> tuple[float, str]:
    """Returns the c0 that defers most without passing the wanted share, and why it falls short, if it does."""
    steps = _C0Steps(rows)
    step = max(0, int(np.searchsorted(steps.rate, wanted + 1e-12, side="right")) - 1)
    reached, slack = steps.rate[step], max(0.02, 1 / len(rows))
    if abs(wanted - reached) <= slack:
        return steps.shortest(step), ""
    if step == len(steps.rate) - 1 and reached < wanted:
        why = (
            f"even c0 = 0 defers only {reached:.1%} of the validation rows, as the expert promises no gain on the rest"
        )
    else:
        why = f"no c0 parts the validation rows there, and this one defers {reached:.1%} of them"
    return steps.shortest(step), f"Out of reach: {why}."


def _for_accuracy(rows: Scored, wanted: float) -> tuple[float, str]:
    """Returns the c0 that defers least and reaches the wanted accuracy, or the nearest and why it falls short."""
    steps = _C0Steps(rows)
    accuracy = steps.accuracy(wanted)
    if (enough := accuracy >= wanted - 1e-12).any():
        return steps.shortest(int(enough.argmax())), ""
    # Rounded down, or 99.96% would be said to fall short of 100% as "100.0%".
    best, either = (
        np.floor(1000 * share + 1e-9) / 1000
        for share in (accuracy.max(), np.maximum(rows.model_right, rows.expert_right).mean())
    )
    why = (
        f"Both are wrong on {1 - either:.1%}, so it takes a better model or a better expert."
        if either < wanted
        else f"One or the other is right on {either:.1%}, but the gain can't tell which well enough."
    )
    shortfall = f"Out of reach: the best c0 that was tried gives {best:.1%} on the validation rows."
    if rows.rule.one_expert_equal_costs:
        shortfall = (
            f"Out of reach: the best that any c0 gives on the validation rows is {best:.1%}. There the model is right"
            f" on {rows.model_right.mean():.1%}, and the expert on {rows.expert_right.mean():.1%}. {why}"
        )
    return steps.shortest(int(accuracy.argmax())), shortfall
