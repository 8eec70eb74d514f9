"""All the figures of one evaluation. As JSON, this is what --json writes."""

import json
from dataclasses import asdict, dataclass

import numpy as np

from model_store.manifest import FittedExpert
from training.report.bootstrap import Estimate, mean
from training.report.comparison import AtRate, Comparison, accuracy_curve, cost_curve
from training.report.diagnostics import ClassResult, Example, Reliability, by_class, examples, reliability
from training.report.scored import Scored
from training.report.settings import Goals, Setting, recommend
from training.report.trial import Trial
from training.report.verdict import FEWEST_ROWS, Verdict, rule_verdict, verdict

# How many standard errors apart the answered rows and the rest must be to count as unlike.
_UNLIKE = 3


@dataclass(frozen=True)
class Evaluation:
    """Costs are per 100 inputs. Accuracies and rates are percentages."""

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
    model_accuracy: Estimate  # On all test rows.
    comparison: Comparison | None
    settings: list[Setting]
    cost_curve: list[Comparison]
    accuracy_curve: list[AtRate]
    reliability: dict[str, Reliability]
    classes: list[ClassResult]
    examples: dict[str, list[Example]]

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=1, allow_nan=False) + "\n"


def evaluate(trial: Trial, goals: Goals) -> Evaluation:
    test, asked, tuning = trial.test, trial.test.where_asked(), trial.validation.where_asked()
    costs = cost_curve(tuning, asked, goals.c0, goals.current_threshold) if len(asked) else []
    comparison = next((each for each in costs if each.c0 == goals.c0), None)
    reliabilities = {"confidence": reliability(test.confidence, test.model_right)}
    if len(asked):
        reliabilities["expert_accuracy"] = reliability(asked.expert_accuracy, asked.expert_right)
    rows = {"validation": trial.validation, "validation_answered": tuning, "test": test, "test_answered": asked}
    return Evaluation(
        bundle=trial.bundle.reference,
        data=trial.data,
        expert=_describe(trial.expert),
        simulated=trial.expert.simulated,
        goals=goals,
        rows={name: len(each) for name, each in rows.items()},
        verdict=verdict(comparison, len(asked)),
        rule_verdict=rule_verdict(comparison, len(asked), goals.current_threshold),
        cautions=_cautions(trial, goals),
        notices=[_basis(trial), *trial.notices],
        model_accuracy=mean(test.model_right),
        comparison=comparison,
        settings=recommend(trial.validation, test, goals, trial.bundle.manifest.calibrated),
        cost_curve=costs,
        accuracy_curve=accuracy_curve(asked) if len(asked) else [],
        reliability=reliabilities,
        classes=by_class(asked, trial.dataset.classes, goals.c0),
        examples=examples(trial, goals.c0),
    )


def _describe(expert: FittedExpert) -> str:
    return {
        "column": f"the column {expert.name!r}",
        "model": f"the bundle {expert.name}@{expert.version}",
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
    return f"{used} Thresholds and settings were chosen on {len(trial.validation):,} separate validation rows."


def _cautions(trial: Trial, goals: Goals) -> list[str]:
    """What a reader must know before trusting the verdict."""
    manifest, tuning = trial.bundle.manifest, len(trial.validation.where_asked())
    cautions = [*trial.doubts, *_unlike(trial.test)]
    if trial.expert.simulated:
        cautions.append(f"The expert is simulated ({trial.expert.name}), so these figures say nothing of a real one.")
    if trial.expert.kind != "none" and trial.expert != manifest.expert:
        cautions.append(f"The bundle was fitted for another expert: {_describe(manifest.expert)}. A new fit may help.")
    if not manifest.calibrated:
        cautions.append("The bundle isn't calibrated, so the best c0 to set may be far from a review's price.")
    if 0 < tuning < FEWEST_ROWS:
        cautions.append(f"The expert answered only {tuning} validation rows, so what was chosen on them is rough.")
    if goals.accuracy is not None and not tuning:
        cautions.append("No c0 can be chosen for --accuracy, since the expert answered no validation row.")
    if goals.deferral_rate is not None and not len(trial.validation):
        cautions.append("No c0 can be chosen for --deferral-rate, since there are no validation rows.")
    return cautions


def _unlike(test: Scored) -> list[str]:
    skipped = np.isnan(test.expert_right)
    if skipped.all() or not skipped.any():
        return []
    for name, values in [("accuracy", test.model_right), ("mean top score", test.largest_softmax)]:
        answered, rest = values[~skipped], values[skipped]
        error = values.std() * np.sqrt(1 / len(answered) + 1 / len(rest))
        if abs(answered.mean() - rest.mean()) > max(_UNLIKE * error, 0.01):
            return [
                f"The rows that the expert answered are unlike the rest: the model's {name} is {answered.mean():.0%}"
                f" on them and {rest.mean():.0%} elsewhere. The verdict holds for such rows only. For one on all"
                " your inputs, have the expert answer a random sample."
            ]
    return []
