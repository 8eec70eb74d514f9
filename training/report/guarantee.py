"""--guarantee: which rows may certify, and the promise in words that can be handed to someone else."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from model_store.bundle import MODEL_FILE
from model_store.rule import MAX_C0, Rule
from model_store.store import Store
from training.data import NOT_ASKED
from training.data.splits import leaked_rows
from training.evaluation.guarantees import Certificate, Goal, GoalRows, GoalTest, certify, percent_down, refused
from training.evaluation.representativeness import bias_warning, unfair_answers
from training.report.c0_advice import Goals
from training.report.row_choice import Trial, seen_by

_CHECKSUM_SHOWN = 16


@dataclass(frozen=True)
class GoalResult:
    """How one goal fared. `share` repeats the flag, and `measured` and `could_certify` are percentages."""

    measure: str
    of_class: str | None
    share: float
    rows: int
    misses: int
    measured: float | None
    could_certify: float
    p_value: float


@dataclass(frozen=True)
class Guarantee:
    certified: bool
    c0: float | None
    confidence: float
    headline: str
    statement: str  # The promise, or why there is none.
    more_rows: int | None
    tested_c0: float | None
    deferral_rate: float | None
    goals: list[GoalResult]
    policy: dict[str, Any] | None = None  # The body of PATCH /policy.
    basis: dict[str, str] = field(default_factory=dict)
    assumptions: list[str] = field(default_factory=list)


def guarantee(trial: Trial, goals: Goals, store: Store) -> Guarantee:
    assert goals.guarantee is not None
    trial = _without_fitted_rows(trial, store)
    rows = trial.test.for_goals(trial.dataset.groups[trial.test.indices])
    if obstacle := _obstacle(trial, goals):
        found = refused(goals.guarantee, obstacle)
    else:
        tuning = trial.validation.for_tuning()
        found = _blame_missing_answers(certify(goals.wanted, goals.guarantee, tuning, rows), rows, goals)
    rate = None if found.deferral_rate is None else 100 * found.deferral_rate
    shared = (found.more_rows, found.tested_c0, rate, list(map(_result, found.evidence)))
    if found.c0 is None:
        headline = f"Not certified: {_listed(list(map(str, goals.wanted)))}"
        return Guarantee(False, None, found.confidence, headline, str(found.why_not), *shared)
    return Guarantee(
        True,
        found.c0,
        found.confidence,
        f"Certified at c0 = {found.c0:g}: {_listed(list(map(str, goals.wanted)))}",
        f"With {100 * found.confidence:g}% confidence, on traffic like these rows,"
        f" {_listed([_promised(goal, trial) for goal in goals.wanted])}.",
        *shared,
        _policy(trial.test.rule, goals, found.c0),
        _basis(trial, found, rows),
        _assumptions(trial),
    )


def _without_fitted_rows(trial: Trial, store: Store) -> Trial:
    """Drops the test rows that are tied to a fitted one, or that a model which serves as the expert was fitted on."""
    dataset = trial.dataset
    kept = ~np.isin(trial.test.indices, leaked_rows(dataset.splits, dataset.groups) if trial.own_data else [])
    if trial.expert.kind == "model":
        expert = store.open(f"{trial.expert.name}@{trial.expert.version}")
        known = seen_by(expert, trial)
        kept &= known.unseen[trial.test.indices]
        doubts = [f"Of the expert {expert.reference}: {each}" for each in known.doubts]
        trial = replace(trial, doubts=[*trial.doubts, *doubts], overlaps=trial.overlaps or known.overlaps)
    return replace(trial, test=trial.test.where(kept))


def _obstacle(trial: Trial, goals: Goals) -> str | None:
    if not len(trial.test):
        return "Every test row is tied to one that the bundle or its expert was fitted on. Pass --data with new rows."
    if warning := bias_warning(trial.dataset, trial.test.indices):
        return f"The rows are no fair sample. {warning} Label a random sample of your traffic."
    if trial.overlaps:
        return "Some of the rows were fitted on, and can't be told from the rest. Pass --data with new rows."
    if warning := unfair_answers(trial.dataset, trial.tuning, trial.test, trial.traffic):
        return f"The answers are no fair sample. {warning}"
    if trial.dataset.labels_are_answers and goals.accuracy is not None:
        return "The labels are the expert's own answers, so nothing shows which are right. Ask for --agreement."
    return None


def _blame_missing_answers(found: Certificate, rows: GoalRows, goals: Goals) -> Certificate:
    """Blames a refusal on missing answers where they counted as misses, since more such rows won't help."""
    if found.certified or found.tested_c0 is None:
        return found
    gaps = rows.serve(found.tested_c0).labels == NOT_ASKED
    if goals.agreement is not None:
        gaps |= rows.answers == NOT_ASKED
    if not gaps.any():
        return found
    why_not = (
        f"At c0 = {found.tested_c0:g}, where testing starts, {gaps.sum():,} of the {len(rows):,} rows lack an answer"
        " that is needed. A promise can't rest on an estimate, so each counts as a miss, and the rows then fall short."
        " Have every expert answer one random sample, and pass that as --data."
    )
    return replace(found, why_not=why_not, more_rows=None)


def _result(found: GoalTest) -> GoalResult:
    goal, measured = found.goal, 100 * (1 - found.misses / found.rows) if found.rows else None
    bound = 100 * found.could_certify
    return GoalResult(goal.measure, goal.of_class, goal.share, found.rows, found.misses, measured, bound, found.p_value)


def _listed(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _promised(goal: Goal, trial: Trial) -> str:
    share = f"at least {100 * goal.share:g}% of"
    if goal.of_class is not None:
        which = "the expert calls" if trial.dataset.labels_are_answers else "truly are"
        return f"{share} the inputs that {which} {goal.of_class[:60]!r} end with that label"
    if goal.measure == "accuracy":
        return f"{share} the final labels are right"
    team = len(trial.test.rule.experts) > 1
    whose = "the answer of the expert whom the rule ranks first" if team else "the expert's answer"
    return f"{share} the final labels equal {whose}"


def _policy(rule: Rule, goals: Goals, c0: float) -> dict[str, Any]:
    """Returns a policy with every field that the promise rests on, so that none is left from the one in force."""
    own = rule.pricing.expert_c0s_at(c0)
    policy: dict[str, Any] = {"c0": c0, "costs": goals.costs, "combine": rule.pricing.combine}
    policy["max_experts"] = rule.max_experts
    if len(rule.experts) > 1:
        policy["experts"] = {
            name: {"c0": own.get(name, c0), "paused": name in rule.pricing.paused} for name in rule.experts
        }
    return policy


def _basis(trial: Trial, found: Certificate, rows: GoalRows) -> dict[str, str]:
    checksum, count = trial.bundle.manifest.checksums[MODEL_FILE][:_CHECKSUM_SHOWN], int(rows.independent.sum())
    tied = f" They hold {count:,} groups of related rows; one row of each passed, and so did all." * (count < len(rows))
    seen = [
        f"{each.goal.name} {percent_down(1 - each.misses / each.rows)} (missed on {each.misses:,} of {each.rows:,})"
        for each in found.evidence
    ]
    sent = "No input is sent" if found.c0 == MAX_C0 else f"{found.deferral_rate:.1%} of the rows are sent"
    return {
        "Bundle": f"{trial.bundle.reference}, whose graph's SHA-256 starts {checksum}.",
        "Rows": f"{len(rows):,} test rows of {trial.data}, kept out of the fit and its calibration.{tied}",
        "Measured": f"{sent} for review, with {_listed(seen)}.",
        "Method": "Learn-then-Test, with exact binomial tails, on values of c0 that were ordered without these rows.",
    }


def _assumptions(trial: Trial) -> list[str]:
    dataset = trial.dataset
    lines = [
        "The rows are a random sample of the traffic to come. Nothing is promised after drift.",
        "Each expert answers as it did on these rows, and answers whatever it is sent: no cap, limit, deadline or"
        " outage leaves an input to the model.",
        "The bundle and the goals were chosen before these rows' results were seen.",
    ]
    if trial.expert.simulated:
        lines.insert(0, f"The expert is simulated ({trial.expert.name}), so this says nothing of a real one.")
    if dataset.labels_are_answers:
        lines.append("The expert's answers stand in for the truth. Nothing shows how often it is right.")
    else:
        lines.append("The data's labels are the truth.")
    if unchecked := int(dataset.expert_labelled.sum()):
        lines.append(f"Chance decided which rows have the truth: {unchecked:,} others have only an answer.")
    if trial.bundle.manifest.recipe.get("base"):
        lines.append("The classifier that the bundle wraps wasn't trained on these rows, which can't be checked.")
    return [*lines, *trial.doubts]
