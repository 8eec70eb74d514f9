"""The comparison in plain words. A difference counts only when its interval leaves out zero."""

from dataclasses import dataclass

from model_store.rule import MAX_C0
from training.report.bootstrap import Estimate
from training.report.comparison import Comparison, Result

FEWEST_ROWS = 30
# A saving per 100 inputs that is too large to dismiss, even when the rows are too few to prove it.
_PROMISING = 2
_RIVALS = {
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


@dataclass(frozen=True)
class Verdict:
    code: str
    headline: str
    reasons: list[str]


def verdict(comparison: Comparison | None, asked_rows: int) -> Verdict:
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
    code, savings = _code(comparison), _savings(results)
    reasons = [_against(rival, savings[name]) for name, rival in _RIVALS.items() if name in savings]
    if code == "expert_not_worth_asking":
        model, expert = (results[name].accuracy.value for name in ("model_alone", "expert_alone"))
        reasons.insert(
            0,
            f"The expert is right on {expert:.1f}% of these rows, and the model on {model:.1f}%. At c0 ="
            f" {comparison.c0:g}, no way of asking it that was tried is clearly cheaper than never asking.",
        )
        reasons.append(f"Let the model answer everything, by setting c0 to {MAX_C0}, or find a better expert.")
    if "confidence_threshold" not in results:
        reasons.append("No validation row has an answer from the expert, so no threshold could be tuned.")
    return Verdict(code, _HEADLINES[code], reasons)


def rule_verdict(comparison: Comparison | None, asked_rows: int, threshold: float | None) -> Verdict | None:
    """Against the user's own rule, "review whatever scores under the threshold"."""
    if comparison is None or threshold is None or asked_rows < FEWEST_ROWS:
        return None
    ours, theirs = comparison.results["deferral"], comparison.results["current_rule"]
    saving, rule = _savings(comparison.results)["current_rule"], f"rule of reviewing under {threshold:g}"
    reasons = [
        _against("your rule", saving),
        f"Your rule reviews {theirs.deferral_rate:.1f}% and gets {theirs.accuracy.value:.1f}% right."
        f" Deferral reviews {ours.deferral_rate:.1f}% and gets {ours.accuracy.value:.1f}% right.",
    ]
    if saving.positive:
        share = saving.value / theirs.system_cost.value
        return Verdict("deferral_wins", f"Deferral costs {share:.0%} less than your {rule}", reasons)
    if saving.negative:
        return Verdict("rule_better", f"Your {rule} does better", reasons)
    if abs(saving.value) >= _PROMISING:
        return Verdict("inconclusive", f"These rows can't settle whether Deferral beats your {rule}", reasons)
    return Verdict("rule_as_good", f"Your {rule} does as well", reasons)


def _savings(results: dict[str, Result]) -> dict[str, Estimate]:
    return {name: result.saving for name, result in results.items() if result.saving}


def _code(comparison: Comparison) -> str:
    savings, asking = _savings(comparison.results), comparison.savings_over_model
    if not any(saving.positive for saving in asking.values()):
        promising = max(saving.value for saving in asking.values()) >= _PROMISING
        return "inconclusive" if promising else "expert_not_worth_asking"
    threshold = savings.get("confidence_threshold")
    if threshold and threshold.negative:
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


def _against(rival: str, saving: Estimate) -> str:
    if not (saving.positive or saving.negative):
        return (
            f"Against {rival} there is no clear difference: Deferral may save up to {saving.high:.2f}"
            f" per 100 inputs, or lose up to {abs(saving.low):.2f}."
        )
    verb, size = ("saves", saving) if saving.positive else ("loses", saving.negated())
    return (
        f"Against {rival}, Deferral {verb} {size.value:.2f} per 100 inputs"
        f" (95% interval {size.low:.2f} to {size.high:.2f})."
    )
