"""The comparison in plain words, ending with what to do. A difference counts only when its interval leaves out zero."""

from dataclasses import dataclass

from model_store.rule import MAX_C0
from training.evaluation.bootstrap import BootstrapEstimate
from training.evaluation.comparison import StrategyComparison
from training.evaluation.simple_rules import Current
from training.evaluation.strategies import RIVALS
from training.report.money import CostUnit

FEWEST_ROWS = 30
# A saving per 100 inputs that is too large to dismiss, even when the rows are too few to prove it.
_PROMISING = 2
# Each rival as the subject of a headline.
_SUBJECTS = {
    "model_alone": "The model alone",
    "expert_alone": "Sending everything to the expert",
    "current_rule": "Your rule",
    "confidence_threshold": "A confidence threshold",
    "simple_rule": "A simple rule",
}
# The percentage of rows that may be costed by the channels alone, before a headline must say so.
_MOST_UNCHECKED = 2
_ONLY_ANSWERED = ", on the rows that the expert answered"
_UNSETTLED = "The answered rows are unlike the rest, and the choices differ on rows that have no answer."
_GET_ANSWERS = "Have the expert answer more rows, picked at random, and evaluate again."


@dataclass(frozen=True)
class Verdict:
    code: str
    headline: str
    reasons: list[str]
    advice: str = ""  # What to do. The verdict on the user's own rule leaves that to the main one.


NO_ANSWERS = Verdict(
    "no_expert_answers",
    "There is no telling without the expert's answers",
    ["No test row has an answer from the expert."],
    "Have the expert answer a random sample, and name that column with --expert-column; or ask a bundle with"
    " --expert model:NAME.",
)


@dataclass(frozen=True)
class Judge:
    """Words the verdicts on one comparison."""

    comparison: StrategyComparison
    asked_rows: int
    unsettled: frozenset[str]  # The rivals that the answered rows can't judge. Empty if those are a fair sample.
    classes: tuple[str, ...]
    team: bool
    unit: CostUnit

    def verdict(self, policy: str) -> Verdict:
        """Returns the verdict on whether Deferral pays. `policy` is how to serve it, in words."""
        if self.asked_rows < FEWEST_ROWS:
            reason = f"A verdict needs the expert's answer on {FEWEST_ROWS} test rows, and there are {self.asked_rows}."
            return Verdict("inconclusive", "These rows can't settle whether Deferral pays", [reason], _GET_ANSWERS)
        code, decider = self._finding()
        told = dict.fromkeys([self.comparison.rival, decider, "model_alone"])
        reasons = list(map(self._against, told))
        if losses := [name for name, saving in self._savings.items() if saving.negative and name not in told]:
            where = " on the answered rows" * bool(self.unsettled)
            reasons.append(f"Also clearly cheaper than Deferral{where}: {', '.join(map(self._name, losses))}.")
        if self.unsettled & self._rests_on(code, decider):
            code, reasons = "inconclusive", [_UNSETTLED, *reasons]
        if code == "expert_not_worth_asking":
            reasons.append(self._why_not_worth_asking())
        if not self.comparison.tuned:
            reasons.append("No validation row has an answer from the expert, so no threshold could be tuned.")
        scope = _ONLY_ANSWERED * bool(self.unsettled) + self._channel_caveat()
        headline = self._headline(code, decider) + scope * (code != "inconclusive")
        return Verdict(code, headline, reasons, self._advice(code, policy))

    def rule_verdict(self, current: Current | None) -> Verdict | None:
        """Returns the verdict against the user's own rule: review what scores under a threshold, or within a band."""
        if current is None or self.asked_rows < FEWEST_ROWS:
            return None
        ours, theirs = self.comparison.results["deferral"], self.comparison.results["current_rule"]
        which = f"from {current[0]:g} to {current[1]:g}" if isinstance(current, tuple) else f"under {current:g}"
        saving, rule = self._savings["current_rule"], f"rule of reviewing {which}"
        scope, where = (_ONLY_ANSWERED, " on the answered rows") if self.unsettled else ("", "")
        reasons = [
            self._against("current_rule"),
            f"Your rule reviews {theirs.deferral_rate:.1f}% and gets {theirs.accuracy.value:.1f}% right{where}."
            f" Deferral reviews {ours.deferral_rate:.1f}% and gets {ours.accuracy.value:.1f}% right{where}.",
        ]
        if not (theirs.deferral_rate or self.unsettled):
            scope = ", which reviews none of these rows"
            reasons.append(
                "Check that the band is of the second class's score."
                if isinstance(current, tuple)
                else "So here your rule is the model alone. Check that it is a cut on the largest class probability."
            )
        scope += self._channel_caveat()
        unclear = f"These rows can't settle whether Deferral beats your {rule}"
        if "current_rule" in self.unsettled:
            return Verdict("inconclusive", unclear, [_UNSETTLED, *reasons])
        if saving.positive:
            share = saving.value / theirs.system_cost.value
            return Verdict("deferral_wins", f"Deferral costs {share:.0%} less than your {rule}{scope}", reasons)
        if saving.negative:
            return Verdict("rule_better", f"Your {rule} does better{scope}", reasons)
        if abs(saving.value) >= _PROMISING:
            return Verdict("inconclusive", unclear, reasons)
        return Verdict("rule_as_good", f"Your {rule} does as well{scope}", reasons)

    @property
    def _savings(self) -> dict[str, BootstrapEstimate]:
        """What Deferral saves against each rival, starting with the cheapest."""
        return {name: each.saving for name, each in self.comparison.ranked.items() if name in RIVALS and each.saving}

    @property
    def _unbeaten(self) -> list[str]:
        """The rivals that aren't clearly dearer: the cheapest first, but those that the rows can't judge last."""
        names = [name for name, saving in self._savings.items() if not saving.positive]
        return sorted(names, key=lambda name: name in self.unsettled)

    def _finding(self) -> tuple[str, str]:
        """Returns the verdict's code, and the rival that decides it.

        That is the cheapest, unless a dearer one has a worse result for Deferral, as their intervals differ in width.
        """
        savings, asking, unbeaten = self._savings, self.comparison.savings_over_model.values(), self._unbeaten
        if not any(saving.positive or saving.value >= _PROMISING for saving in asking):
            return "expert_not_worth_asking", self.comparison.rival
        decider = next(iter([name for name in unbeaten if savings[name].negative] + unbeaten), self.comparison.rival)
        # The model alone is a threshold too: one that reviews nothing.
        kind = "expert_alone" if decider == "expert_alone" else "threshold"
        if savings[decider].negative:
            return f"{kind}_better", decider
        if not (self.comparison.tuned and any(saving.positive for saving in asking)):
            return "inconclusive", decider
        if not unbeaten:
            return "deferral_wins", decider
        return f"{kind}_as_good" if savings[decider].value < _PROMISING else "inconclusive", decider

    def _rests_on(self, code: str, decider: str) -> set[str]:
        """Returns the rivals that a verdict is a claim about."""
        if code == "deferral_wins":
            return set(RIVALS) - {"expert_alone"}
        return {"expert_alone"} if code in ("expert_not_worth_asking", "inconclusive") else {decider}

    def _headline(self, code: str, decider: str) -> str:
        if code == "expert_not_worth_asking":
            return "These experts aren't worth asking" if self.team else "This expert isn't worth asking"
        cheapest, saving = self.comparison.rival, self._savings[decider]
        if code == "inconclusive":
            if self._savings[cheapest].positive:
                return "These rows can't settle whether Deferral pays"
            return f"These rows can't settle whether Deferral beats {self._name(cheapest)}"
        amount = f" by {self.unit.written(abs(saving.value))} in money per 100 inputs" * bool(self.unit.mistake_value)
        if code == "deferral_wins":
            return f"Deferral pays: it beats {self._name(cheapest)}{amount}"
        if self._savings[cheapest].positive:
            return f"Deferral beats {self._name(cheapest)}, but not clearly {self._name(decider)}"
        subject = _SUBJECTS[decider].replace("expert", "best expert") if self.team else _SUBJECTS[decider]
        claim = f"{subject} does better{amount}" if saving.negative else f"{subject} does as well"
        return claim if decider == cheapest else f"{claim}, and the cheapest rival is {self._name(cheapest)}"

    def _advice(self, code: str, policy: str) -> str:
        if code == "expert_not_worth_asking":
            return f"Let the model answer everything, by setting c0 to {MAX_C0}, or find a better expert."
        if code == "deferral_wins":
            return f"For the lowest cost, serve this bundle with {policy}."
        if code == "inconclusive":
            return _GET_ANSWERS
        rule = self.comparison.tuned.get(name := self._unbeaten[0])
        rival = f"a rule that {rule.described(self.classes, team=self.team)}" if rule else self._name(name)
        if code.endswith("_better"):
            return f"Don't serve this bundle at this price. Use {rival}."
        return f"Use whichever is easier to run: this bundle with {policy}, or {rival}."

    def _name(self, rival: str) -> str:
        if self.team and rival == "expert_alone":
            return f"the best expert alone ({self.comparison.best_expert!r})"
        return RIVALS[rival]

    def _against(self, rival: str) -> str:
        saving, written = self._savings[rival], self.unit.written
        against = f"{'On the answered rows only, against' if self.unsettled else 'Against'} {self._name(rival)}"
        if not (saving.positive or saving.negative):
            return (
                f"{against} there is no clear difference: Deferral may save up to {written(saving.high)} per 100"
                f" inputs, or lose up to {written(-saving.low)}."
            )
        verb, size = ("saves", saving) if saving.positive else ("loses", saving.negated())
        return (
            f"{against}, Deferral {verb} {written(size.value)} per 100 inputs"
            f" (95% interval {written(size.low)} to {written(size.high)})."
        )

    def _why_not_worth_asking(self) -> str:
        model, expert = (self.comparison.results[name].accuracy.value for name in ("model_alone", "expert_alone"))
        return (
            f"The {'best ' * self.team}expert is right on {expert:.1f}% of these rows, and the model on {model:.1f}%."
            f" At c0 = {self.comparison.c0:g}, no way of asking it that was tried is clearly cheaper than never asking."
        )

    def _channel_caveat(self) -> str:
        return ", if its picture of the experts is true" if self.comparison.unchecked > _MOST_UNCHECKED else ""


def idle_rule_verdict(threshold: float, classes: int) -> Verdict:
    """Returns the verdict on a user's rule that can never review anything.

    Such a rule is a misread flag rather than a rival, so no win over it is claimed.
    """
    reasons = [
        f"The top score among {classes:,} classes is never under {1 / classes:.3g}.",
        "--current-threshold T means: review when the largest class probability is under T. As given, your rule is"
        " the model alone.",
    ]
    if classes == 2 and 0 < threshold < 0.5:
        reasons.append(
            f"If you review when the chance of one class is between {threshold:g} and {1 - threshold:g}, pass"
            f" {1 - threshold:g}. For any other band of one class's chance, there is --current-band."
        )
    return Verdict("inconclusive", f"A rule of reviewing under {threshold:g} can never review anything", reasons)
