"""One run of `deferral evaluate`, from its config to its figures. The command and the Python API both call it."""

from collections.abc import Sequence
from dataclasses import replace

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.rule import MAX_C0, Pricing, Rule
from model_store.rule.costs import cost_matrix
from model_store.spelling import fold, quoted
from model_store.store import Store
from training.command_line import GoalOptions
from training.evaluation.guarantees import Goal
from training.evaluation.pricing import bundle_rule, expert_c0s
from training.report.against import against
from training.report.agreement import as_agreement
from training.report.c0_advice import Goals
from training.report.config import EvaluateConfig
from training.report.evaluation import Evaluation, evaluate
from training.report.guarantee import guarantee
from training.report.row_choice import Trial, prepare


def evaluate_bundle(bundle: Bundle, config: EvaluateConfig) -> tuple[Evaluation, Trial]:
    """Returns the figures, and the scored rows that they come from."""
    store = Store(config.store)
    other = None if config.against is None else store.open(config.against)
    goals, rule = _goals_and_rule(config, bundle)
    trial = prepare(bundle, store, config.data_overrides, config.expert, config.device, rule)
    evaluation = replace(
        evaluate(trial, goals),
        guarantee=guarantee(trial, goals, store) if goals.guarantee else None,
        against=against(trial, other, goals, config.device) if other else None,
    )
    return as_agreement(evaluation) if trial.dataset.labels_are_answers else evaluation, trial


def goals_from(options: GoalOptions, classes: Sequence[str]) -> list[Goal]:
    """Returns the goals that were set, with each class as the bundle spells it."""
    goals = [Goal("accuracy", options.accuracy)] if options.accuracy is not None else []
    goals += [Goal("agreement", options.agreement)] if options.agreement is not None else []
    spellings = {fold(name): name for name in classes}
    for name, share in options.recall:
        if (of_class := spellings.get(fold(name))) is None:
            raise DeferralError(f"--recall: the bundle has no class {name[:60]!r}, only {quoted(classes)}")
        if any(goal.of_class == of_class for goal in goals):
            raise DeferralError(f"--recall gives {name[:60]!r} twice")
        goals.append(Goal("recall", share, of_class))
    if options.guarantee is not None and not goals:
        raise DeferralError("--guarantee needs a goal to certify: --accuracy, --agreement or --recall")
    if options.guarantee is not None and any(goal.share == 1 for goal in goals):
        raise DeferralError("no number of rows can certify a goal of 100%; ask for less, such as 0.999")
    return goals


def _goals_and_rule(config: EvaluateConfig, bundle: Bundle) -> tuple[Goals, Rule]:
    manifest = bundle.manifest
    if config.current_band and len(manifest.classes) != 2:
        raise DeferralError(
            f"--current-band is for two classes, and {bundle.reference} has {len(manifest.classes):,}; use"
            " --current-threshold"
        )
    cost_matrix(config.costs, manifest.classes)  # A rule would pass over a class that is misspelt.
    own = expert_c0s(config.expert_c0, bundle)
    given = own.popitem()[1] if own and len(manifest.experts) <= 1 else config.c0
    c0 = min(manifest.c0, MAX_C0) if given is None else given
    rule = bundle_rule(bundle, Pricing(c0, config.costs, config.combine, config.max_experts, own))
    goals = Goals(
        c0,
        config.current_threshold,
        config.deferral_rate,
        config.accuracy,
        c0_given=given is not None or len(own) == len(rule.experts),
        current_band=config.current_band,
        costs=rule.pricing.costs,
        combine=rule.pricing.combine,
        max_experts=config.max_experts,
        expert_c0=own,
        agreement=config.agreement,
        recall={
            goal.of_class: goal.share for goal in goals_from(config, manifest.classes) if goal.of_class is not None
        },
        guarantee=config.guarantee,
        mistake_value=config.mistake_value,
    )
    return goals, rule
