"""All the figures of one evaluation. As JSON, this is what --json writes."""

import json
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from model_store.manifest import FittedExpert, Measure
from model_store.rule import defers
from model_store.spelling import quoted
from training.evaluation.bootstrap import BootstrapEstimate, difference, mean
from training.evaluation.comparison import (
    AtRate,
    StrategyComparison,
    accuracy_curve,
    cost_curve,
    watched_class,
    with_rates_of,
)
from training.evaluation.held_out import estimate_notes, rival_notes
from training.evaluation.representativeness import answers_cover, assignment_warning, unlike_warning, unsettled_rivals
from training.evaluation.score_coverage import coverage_warnings
from training.evaluation.scoring import Scored
from training.evaluation.simple_rules import best_expert
from training.report.against import Against
from training.report.c0_advice import C0Advisor, C0Setting, Goals
from training.report.diagnostics import ClassResult, Example, Reliability, by_class, examples, reliability
from training.report.experts import ExpertResult, by_expert
from training.report.guarantee import Guarantee
from training.report.row_choice import Trial
from training.report.verdict import FEWEST_ROWS, NO_ANSWERS, Judge, Verdict, idle_rule_verdict

_COSTS_SHOWN = 3


@dataclass(frozen=True)
class Evaluation:
    """A bundle's report as data. Costs are per 100 inputs, and accuracies and rates are percentages."""

    bundle: str
    data: str
    expert: str
    simulated: bool
    goals: Goals
    rows: dict[str, int]
    verdict: Verdict
    rule_verdict: Verdict | None
    cautions: list[str]
    notices: list[str]
    model_accuracy: BootstrapEstimate  # On all test rows.
    comparison: StrategyComparison | None
    settings: list[C0Setting]
    cost_curve: list[StrategyComparison]
    accuracy_curve: list[AtRate]
    reliability: dict[str, Reliability]
    classes: list[ClassResult]
    examples: dict[str, list[Example]]
    experts: list[ExpertResult]  # Empty unless there are several.
    watched_class: str | None  # Of two classes, the one whose recall and precision each strategy gives.
    terms: list[str]  # The policy in words, where it is more than one c0.
    rivals: list[str]  # What the strategies are, where their names don't say.
    estimation: list[str]  # How costs were estimated, if they had to be.
    measure: Measure = "accuracy"  # What every field that is named for accuracy holds.
    guarantee: Guarantee | None = None
    against: Against | None = None

    @property
    def partly_answered(self) -> bool:
        """Whether costs and accuracies are of the answered rows only, while deferral rates are of all."""
        return self.rows["test_answered"] < self.rows["test"] or "whole_log" in self.rows

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=1, allow_nan=False) + "\n"


def evaluate(trial: Trial, goals: Goals) -> Evaluation:
    test, asked, tuning = trial.test, trial.test.where_asked(), trial.validation.where_asked()
    simple, team = test.rule.one_expert_equal_costs, len(test.rule.experts) > 1
    costs = cost_curve(trial.tuning, asked, goals.c0, goals.current) if len(asked) else []
    comparison = next((each for each in costs if each.c0 == goals.c0), None)
    if comparison and not trial.traffic.asked.all():
        comparison = with_rates_of(trial.traffic, comparison, goals.current)
    reliabilities = {"confidence": reliability(test.confidence, test.model_right)}
    if len(asked):
        reliabilities["expert_accuracy"] = reliability(asked.expert_accuracy, asked.expert_right)
    rows = {"validation": trial.validation, "validation_answered": tuning, "test": test, "test_answered": asked}
    rows |= {"whole_log": trial.whole_log} if trial.whole_log else {}
    threshold, classes = goals.current_threshold, len(trial.dataset.classes)
    unsettled = unsettled_rivals(trial.dataset, trial.tuning, test, trial.traffic, goals.c0, goals.current)
    advisor = C0Advisor(trial.validation, test, goals, trial.whole_log)
    settings = advisor.recommend(calibrated=trial.bundle.manifest.calibrated)
    overall, of_rule = NO_ANSWERS, None
    if comparison:
        judge = Judge(comparison, len(asked), unsettled, trial.dataset.classes, team, goals.unit)
        overall, of_rule = judge.verdict(_policy_in_words(settings, goals)), judge.rule_verdict(goals.current)
    if threshold is not None and threshold <= 1 / classes:
        of_rule = idle_rule_verdict(threshold, classes)
        settings = [each for each in settings if not each.goal.startswith("current_")]
    if of_rule and goals.current_band:
        first, second = (repr(name[:60]) for name in trial.dataset.classes)
        reading = f"Your band is read as scores for {second}. Below it the answer is {first}, and above it {second}."
        of_rule = replace(of_rule, reasons=[*of_rule.reasons, reading])
    if overall.code == "expert_not_worth_asking":
        overall, settings = _align_advice(overall, settings, trial, advisor)
    unsupported = [each for each in settings if unsettled and _needs_other_answers(each, trial)]
    withheld = [f'No c0 is given for "{each.title}", as the answered rows can\'t show it.' for each in unsupported]
    bounds = _on_all_rows(test, goals) if unsettled and simple and not trial.whole_log else []
    watched = watched_class(asked) if len(asked) else None
    return Evaluation(
        bundle=trial.bundle.reference,
        data=trial.data,
        expert=quoted(trial.dataset.experts, whole=True) if team else _describe(trial.expert),
        simulated=trial.expert.simulated,
        goals=goals,
        rows={name: len(each) for name, each in rows.items()},
        verdict=overall,
        rule_verdict=of_rule,
        cautions=[*_cautions(trial, goals), *bounds, *withheld],
        notices=[_basis(trial), *_c0_notice(trial, goals), *trial.notices],
        model_accuracy=mean(test.model_right),
        comparison=comparison,
        settings=[each for each in settings if each not in unsupported],
        cost_curve=costs,
        accuracy_curve=accuracy_curve(asked) if len(asked) and simple else [],
        reliability=reliabilities,
        classes=by_class(asked, tuning, trial.dataset.classes, goals.c0),
        examples=examples(trial, goals.c0),
        experts=by_expert(trial.dataset, asked, goals.c0) if team and len(asked) else [],
        watched_class=trial.dataset.classes[watched] if watched is not None else None,
        terms=_pricing_notes(trial, goals),
        rivals=_rivals(comparison, trial, goals) if comparison else [],
        estimation=estimate_notes(asked, comparison.estimated, comparison.unchecked) if comparison else [],
    )


def _policy_in_words(settings: list[C0Setting], goals: Goals) -> str:
    """Returns the policy that should cost least."""
    c0, own = next(
        ((each.c0, each.expert_c0) for each in settings if each.goal == "lowest_cost"), (goals.c0, goals.expert_c0)
    )
    others = {"costs": goals.costs, "combine": goals.combine, "max_experts": goals.max_experts > 1}
    words = f"c0 = {c0}" + f" ({', '.join(f'{its:g} for {name!r}' for name, its in own.items())})" * bool(own)
    same = " and ".join(name for name, given in others.items() if given)
    return f"{words}, and {same} as in this report" if same else words


def _pricing_notes(trial: Trial, goals: Goals) -> list[str]:
    rule, classes = trial.test.rule, trial.dataset.classes
    lines = []
    if value := goals.mistake_value:
        mistake = "a mistake that costs 1 is worth" if goals.costs else "a wrong answer costs"
        lines.append(f"Costs are in money: {mistake} {value:,.12g}, so a review costs {value * goals.c0:,.12g}.")
    if goals.costs == "distance" and rule.costs is not None:
        lines.append("A wrong answer costs its distance from the truth, in classes.")
    elif rule.costs is not None:
        unusual = rule.costs != 1 - np.eye(len(classes))
        cells = np.argwhere(unusual)[np.argsort(-rule.costs[unusual], kind="stable")].tolist()
        shown = [
            f"{classes[answer][:60]!r} when the truth is {classes[truth][:60]!r} costs {rule.costs[truth, answer]:g}"
            for truth, answer in cells[:_COSTS_SHOWN]
        ]
        more = f"; {len(cells) - _COSTS_SHOWN:,} more are in the table" if len(cells) > _COSTS_SHOWN else ""
        rest = " Any other mistake costs 1." * (len(cells) < len(classes) * (len(classes) - 1))
        lines.append(f"Answering {'; '.join(shown)}{more}.{rest}")
    if own := rule.pricing.expert_c0s_at(goals.c0):
        lines.append(f"These have a c0 of their own: {', '.join(f'{name!r} {c0:g}' for name, c0 in own.items())}.")
    if rule.pricing.combine:
        lines.append("Deferral combines the answers with the model's scores, and may overrule them.")
    if rule.max_experts > 1:
        lines.append(f"Deferral may ask up to {rule.max_experts} experts in turn.")
    return lines


def _rivals(comparison: StrategyComparison, trial: Trial, goals: Goals) -> list[str]:
    experts, rule = trial.test.rule.experts, comparison.tuned.get("simple_rule")
    lines = rival_notes(rule, comparison.best_expert, trial.dataset.classes, team=len(experts) > 1)
    if rule and comparison.rival == "confidence_threshold" and rule != comparison.tuned[comparison.rival]:
        lines.insert(1, "That rule was the cheapest on the validation rows, but on these the threshold costs no more.")
    if goals.current is not None and len(experts) > 1:
        best = experts[best_expert(trial.tuning.where_asked(), trial.test.where_asked(), goals.c0, goals.current)]
        lines.append(f"Your rule's reviews all go to the expert who suits them best, {best!r}.")
    return lines


def _align_advice(
    found: Verdict, settings: list[C0Setting], trial: Trial, advisor: C0Advisor
) -> tuple[Verdict, list[C0Setting]]:
    """Makes the verdict and the table name the same c0, when asking doesn't pay at the price."""
    asked, price, unit = trial.test.where_asked(), advisor.goals.c0, advisor.goals.unit
    for each in [] if trial.bundle.manifest.calibrated else settings:
        saving = difference(asked.costs(False, price), asked.costs(defers(asked.gain, each.c0), price))
        if each.goal == "lowest_cost" and saving.positive:  # An uncalibrated gain may pay at another cut.
            saved = f"{unit.written(saving.value)} per 100 inputs"
            advice = f"Set c0 to {each.c0}. At the same price, Deferral then saves {saved} against the model alone."
            return replace(found, headline=f"{found.headline} at c0 = {price:g}", advice=advice), settings
    others = [each for each in settings if each.goal != "lowest_cost"]
    return found, [advisor.never_asking(), *others]


def _needs_other_answers(setting: C0Setting, trial: Trial) -> bool:
    """Returns whether a setting's goal rests on how the expert does on rows that it never answered."""
    searched = setting.goal == "current_accuracy" or (
        setting.goal == "lowest_cost" and not trial.bundle.manifest.calibrated
    )
    covered = answers_cover(trial.traffic, defers(trial.traffic.gain, setting.c0))
    return setting.goal in ("accuracy", "agreement", "recall", "all_goals") or (searched and not covered)


def _on_all_rows(test: Scored, goals: Goals) -> list[str]:
    """Bounds the costs, between an expert who is always right where it wasn't asked and one who never is."""
    right, wrong = test.truth[:, None], (test.truth[:, None] + 1) % test.classes
    best, worst = (replace(test, answers=np.where(test.asked[:, None], test.answers, each)) for each in (right, wrong))

    def span(deferred: NDArray[np.bool_] | bool) -> str:
        ends = (goals.unit.written(100 * rows.costs(deferred, goals.c0).mean()) for rows in (best, worst))
        return " to ".join(dict.fromkeys(ends))

    return [
        f"On all {len(test):,} test rows, however the expert would have answered the rest, the model alone costs"
        f" {span(False)}, Deferral {span(test.deferred(goals.c0))}, and the expert alone {span(True)}."
    ]


def _c0_notice(trial: Trial, goals: Goals) -> list[str]:
    if goals.c0_given:
        return []
    fitted = trial.bundle.manifest.c0
    cut = f", cut from {fitted:g} to the most that a policy takes" if fitted > goals.c0 else ""
    return [
        f"c0 = {goals.c0:g} is the bundle's own{cut}. It may not be your price, or the policy in force: pass --c0"
        " with a review's cost divided by that of a wrong answer."
    ]


def _describe(expert: FittedExpert) -> str:
    return {
        "column": f"the column {expert.name!r}",
        "model": f"the bundle {expert.name}@{expert.version}",
        "remote": f"{expert.name}, asked over HTTP",
        "specialist": f"simulated ({expert.name})",
        "none": "none",
    }[expert.kind]


def _basis(trial: Trial) -> str:
    total, asked = len(trial.test), len(trial.test.where_asked())
    if asked in (0, total):
        used = f"The figures are from {total:,} test rows."
    else:
        used = (
            f"Costs and accuracies are from the {asked:,} of {total:,} test rows that the expert answered. The other"
            f" {total - asked:,} count neither for it nor against it."
        )
    used += " Deferral rates are shares of all the log's rows." * bool(trial.whole_log)
    chosen = f"{used} Thresholds and settings were chosen on {len(trial.validation):,} separate validation rows."
    if trial.validation.where_asked().complete:
        return chosen
    return (
        f"{chosen} Not every expert answered each of those, so the costs there were estimated from the experts'"
        " channels, corrected by their real answers (doubly robust)."
    )


def _cautions(trial: Trial, goals: Goals) -> list[str]:
    """Returns what a reader must know before trusting the verdict."""
    manifest, tuning = trial.bundle.manifest, len(trial.validation.where_asked())
    cautions = [*trial.doubts, *coverage_warnings(trial.dataset, manifest.input)]
    if warning := unlike_warning(trial.dataset, trial.tuning, trial.test):
        cautions.append(warning)
    if warning := assignment_warning(trial.test.where_asked()):
        cautions.append(warning)
    if trial.expert.simulated:
        cautions.append(f"The expert is simulated ({trial.expert.name}), so these figures say nothing of a real one.")
    if trial.expert.kind != "none" and trial.expert != manifest.expert and len(manifest.experts) < 2:
        cautions.append(f"The bundle was fitted for another expert: {_describe(manifest.expert)}. A new fit may help.")
    if not manifest.calibrated:
        cautions.append("The bundle isn't calibrated, so the best c0 to set may be far from a review's price.")
    if 0 < tuning < FEWEST_ROWS:
        cautions.append(f"The expert answered only {tuning} validation rows, so what was chosen on them is rough.")
    if goals.wanted and not tuning:
        flag = f"--{goals.wanted[0].measure}"
        cautions.append(f"No c0 can be chosen for {flag}, since the expert answered no validation row.")
    if goals.deferral_rate is not None and not len(trial.validation):
        cautions.append("No c0 can be chosen for --deferral-rate, since there are no validation rows.")
    return cautions
