"""The comparison in plain words. A difference counts only when its interval leaves out zero."""

from dataclasses import dataclass

from training.evaluation.bootstrap import BootstrapEstimate
from training.evaluation.comparison import StrategyComparison, StrategyResult
from training.evaluation.simple_rules import Current

FEWEST_ROWS = 30
# A saving per 100 inputs that is too large to dismiss, even when the rows are too few to prove it.
_PROMISING = 2
_RIVALS = {
    "simple_rule": "the best simple rule",
    "confidence_threshold": "a tuned confidence threshold",
    "model_alone": "the model alone",
    "expert_alone": "the expert alone",
}
_HEADLINES = {
    "deferral_wins": "Deferral pays: it beats a tuned confidence threshold",
    "threshold_as_good": "A confidence threshold does as well",
    "threshold_better": "A confidence threshold does better",
    "expert_not_worth_asking": "This expert isn't worth asking",
    "expert_alone_as_good": "Sending everything to the expert does as well",
    "expert_alone_better": "Sending everything to the expert does better",
    "inconclusive": "These rows can't settle whether Deferral pays",
}
_SIMPLE_RULE_HEADLINES = {
    "deferral_wins": "Deferral pays: it beats the best simple rule",
    "threshold_as_good": "A simple rule does as well",
    "threshold_better": "A simple rule does better",
}
_TEAM_HEADLINES = {
    "expert_not_worth_asking": "These experts aren't worth asking",
    "expert_alone_as_good": "Sending everything to the best expert does as well",
    "expert_alone_better": "Sending everything to the best expert does better",
}
_THRESHOLDS = ("simple_rule", "confidence_threshold")
# The percentage of rows that may be costed by the channels alone, before a headline must say so.
_MOST_UNCHECKED = 2

# The rivals that each verdict is a claim about.
_RESTS_ON = {
    "deferral_wins": {*_THRESHOLDS, "model_alone"},
    "threshold_as_good": {*_THRESHOLDS},
    "threshold_better": {*_THRESHOLDS},
    "expert_not_worth_asking": {"expert_alone"},
    "expert_alone_as_good": {"expert_alone"},
    "expert_alone_better": {"expert_alone"},
}
_ONLY_ANSWERED = ", on the rows that the expert answered"
_UNSETTLED = (
    "The answered rows are unlike the rest, and the choices differ on rows that have no answer. Have the expert"
    " answer a random sample."
)


@dataclass(frozen=True)
class Verdict:
    code: str
    headline: str
    reasons: list[str]


def verdict(
    comparison: StrategyComparison | None, asked_rows: int, unsettled: frozenset[str], *, team: bool = False
) -> Verdict:
    """Returns the verdict on whether Deferral pays.

    `unsettled` names the rivals that the answered rows can't judge, and is empty if they are a fair sample.
    """
    if comparison is None:
        advice = (
            "No test row has an answer from the expert. Have it answer a random sample, and name that column with"
            " --expert-column; or ask a bundle with --expert model:NAME."
        )
        return Verdict("no_expert_answers", "There is no telling without the expert's answers", [advice])
    if asked_rows < FEWEST_ROWS:
        reason = f"A verdict needs the expert's answer on {FEWEST_ROWS} test rows, and there are {asked_rows}."
        return Verdict("inconclusive", _HEADLINES["inconclusive"], [reason])
    results = comparison.results
    code, savings = _verdict_code(comparison), _savings(results)
    rivals = _RIVALS | ({"expert_alone": f"the best expert alone ({comparison.best_expert!r})"} if team else {})
    reasons = [_describe_saving(rival, savings[name], unsettled) for name, rival in rivals.items() if name in savings]
    if unsettled & _RESTS_ON.get(code, unsettled):
        code, reasons = "inconclusive", [_UNSETTLED, *reasons]
    if code == "expert_not_worth_asking":
        model, expert = (results[name].accuracy.value for name in ("model_alone", "expert_alone"))
        reasons.insert(
            0,
            f"The {'best ' * team}expert is right on {expert:.1f}% of these rows, and the model on {model:.1f}%."
            f" At c0 = {comparison.c0:g}, no way of asking it that was tried is clearly cheaper than never asking.",
        )
    if "confidence_threshold" not in results:
        reasons.append("No validation row has an answer from the expert, so no threshold could be tuned.")
    scope = _ONLY_ANSWERED if unsettled and code != "inconclusive" else ""
    headlines = (
        _HEADLINES | (_SIMPLE_RULE_HEADLINES if "simple_rule" in results else {}) | (_TEAM_HEADLINES if team else {})
    )
    return Verdict(code, headlines[code] + scope + _channel_caveat(comparison) * (code != "inconclusive"), reasons)


def _channel_caveat(comparison: StrategyComparison) -> str:
    return ", if its picture of the experts is true" if comparison.unchecked > _MOST_UNCHECKED else ""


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


def rule_verdict(
    comparison: StrategyComparison | None, asked_rows: int, current: Current | None, unsettled: frozenset[str]
) -> Verdict | None:
    """Returns the verdict against the user's own rule: review whatever scores under a threshold, or within a band."""
    if comparison is None or current is None or asked_rows < FEWEST_ROWS:
        return None
    ours, theirs = comparison.results["deferral"], comparison.results["current_rule"]
    which = f"from {current[0]:g} to {current[1]:g}" if isinstance(current, tuple) else f"under {current:g}"
    saving, rule = _savings(comparison.results)["current_rule"], f"rule of reviewing {which}"
    scope, where = (_ONLY_ANSWERED, " on the answered rows") if unsettled else ("", "")
    reasons = [
        _describe_saving("your rule", saving, unsettled),
        f"Your rule reviews {theirs.deferral_rate:.1f}% and gets {theirs.accuracy.value:.1f}% right{where}."
        f" Deferral reviews {ours.deferral_rate:.1f}% and gets {ours.accuracy.value:.1f}% right{where}.",
    ]
    if not (theirs.deferral_rate or unsettled):
        scope = ", which reviews none of these rows"
        reasons.append(
            "Check that the band is of the second class's score."
            if isinstance(current, tuple)
            else "So here your rule is the model alone. Check that it is a cut on the largest class probability."
        )
    scope += _channel_caveat(comparison)
    unclear = f"These rows can't settle whether Deferral beats your {rule}"
    if "current_rule" in unsettled:
        return Verdict("inconclusive", unclear, [_UNSETTLED, *reasons])
    if saving.positive:
        share = saving.value / theirs.system_cost.value
        return Verdict("deferral_wins", f"Deferral costs {share:.0%} less than your {rule}{scope}", reasons)
    if saving.negative:
        return Verdict("rule_better", f"Your {rule} does better{scope}", reasons)
    if abs(saving.value) >= _PROMISING:
        return Verdict("inconclusive", unclear, reasons)
    return Verdict("rule_as_good", f"Your {rule} does as well{scope}", reasons)


def _savings(results: dict[str, StrategyResult]) -> dict[str, BootstrapEstimate]:
    return {name: result.saving for name, result in results.items() if result.saving}


def _verdict_code(comparison: StrategyComparison) -> str:
    savings, asking = _savings(comparison.results), comparison.savings_over_model
    if not any(saving.positive for saving in asking.values()):
        promising = max(saving.value for saving in asking.values()) >= _PROMISING
        return "inconclusive" if promising else "expert_not_worth_asking"
    # A win must be over both, whichever was the stronger on the rows that they were tuned on.
    thresholds = [savings[name] for name in _THRESHOLDS if name in savings]
    threshold = min(thresholds, key=lambda saving: (saving.positive, saving.value), default=None)
    if any(saving.negative for saving in thresholds):
        return "threshold_better"
    if savings["expert_alone"].negative:
        return "expert_alone_better"
    if threshold is None:
        return "inconclusive"
    if not threshold.positive:
        return "threshold_as_good" if threshold.value < _PROMISING else "inconclusive"
    if not savings["expert_alone"].positive:
        return "expert_alone_as_good" if savings["expert_alone"].value < _PROMISING else "inconclusive"
    return "deferral_wins" if savings["model_alone"].positive else "inconclusive"


def _describe_saving(rival: str, saving: BootstrapEstimate, unsettled: frozenset[str]) -> str:
    against = "On the answered rows only, against" if unsettled else "Against"
    if not (saving.positive or saving.negative):
        return (
            f"{against} {rival} there is no clear difference: Deferral may save up to {saving.high:.2f}"
            f" per 100 inputs, or lose up to {abs(saving.low):.2f}."
        )
    verb, size = ("saves", saving) if saving.positive else ("loses", saving.negated())
    return (
        f"{against} {rival}, Deferral {verb} {size.value:.2f} per 100 inputs"
        f" (95% interval {size.low:.2f} to {size.high:.2f})."
    )
