"""One run of `deferral evaluate`, from its config to its figures. The command and the Python API both call it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, NonNegativeInt, model_validator

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.flags import flag
from model_store.rule import MAX_C0, Pricing, Rule
from model_store.rule.costs import cost_matrix
from model_store.spelling import DecimalMark, fold, quoted
from model_store.store import Store
from training.command_line import BundleOptions, Costs, GoalOptions, Share, named_number, up_to
from training.data import DataOptions
from training.evaluation.guarantees import Goal
from training.evaluation.pricing import bundle_rule, expert_c0s
from training.report.against import against
from training.report.agreement import as_agreement
from training.report.c0_advice import Goals
from training.report.evaluation import Evaluation, evaluate
from training.report.guarantee import guarantee
from training.report.row_choice import Trial, prepare

_LONGEST_CHAIN = 10  # As in a service's policy.
_AS_FOR_FIT = "as for deferral fit"


def _chain_length(count: int) -> int:
    if not 1 <= count <= _LONGEST_CHAIN:
        raise ValueError(f"must be a whole number from 1 to {_LONGEST_CHAIN}")
    return count


_ExpertC0 = Annotated[tuple[str, float], BeforeValidator(named_number(MAX_C0, "a name and its c0, such as senior=0.2"))]


class _ReportOptions(BundleOptions):
    """An evaluation's options but for its goals. They are a base of their own so that --help lists them first."""

    data: str | None = flag(
        None,
        "a table, class folders or a built-in set, in place of all of the fit's data",
        section="the data (default: as the bundle was fitted)",
    )
    more_data: tuple[str, ...] | None = None
    tables: Mapping[str, Any] | None = None  # As in DataOptions.
    label_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    expert_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    expert_name_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    image_column: str | None = flag(None, _AS_FOR_FIT, "COLUMN")
    text_column: tuple[str, ...] | None = flag(None, _AS_FOR_FIT, "COLUMN", repeats=True)
    ignore: tuple[str, ...] | None = flag(None, "columns to leave out", "COLUMN", nargs="*", repeats=True)
    decimal: DecimalMark | None = flag(None, "the decimal mark, where the table leaves it in doubt", "MARK")
    experts: str | None = flag(None, "the service's experts file, for asking its url or llm expert", "FILE.toml")
    max_calls: NonNegativeInt | None = flag(
        None, "ask that expert about N rows (default: use cached answers alone)", "N"
    )
    expert: str | None = flag(
        None, "whose answers to use: column, model:NAME, specialist:CLASSES:ACCURACY, or a name in --experts"
    )

    costs: Costs | None = flag(
        None,
        "what each mistake costs (default: the bundle's; {} makes all 1)",
        "JSON|FILE|distance",
        section="the policy",
    )
    combine: bool = flag(False, "the final label is the cheapest given the model and the answers")
    max_experts: Annotated[int, AfterValidator(_chain_length)] = flag(1, "the most answers for one input", "N")
    expert_c0: tuple[_ExpertC0, ...] = flag((), "an expert's own c0", "NAME=C", repeats=True)

    c0: Annotated[float, BeforeValidator(up_to(MAX_C0))] | None = flag(
        None, "the cost of a review, where a wrong answer costs 1 (default: the bundle's)", section="your questions"
    )
    current_threshold: Share | None = flag(None, "compare with reviewing whatever scores under T", "T")
    current_band: tuple[Share, Share] | None = flag(
        None, "for two classes: compare with reviewing when the second class scores from LOW to HIGH", ("LOW", "HIGH")
    )
    deferral_rate: Share | None = flag(
        None, "find the c0 that defers most without passing this share, such as 0.2 or 20%", "SHARE"
    )
    against: str | None = flag(None, "compare with another bundle, on the same rows", "NAME[@VERSION]")

    @property
    def data_overrides(self) -> dict[str, Any]:
        """The fields of DataOptions that differ from the fit's."""
        return {name: value for name, value in self if name in DataOptions.model_fields and value is not None}

    @model_validator(mode="after")
    def _check_current_rule(self) -> Self:
        if band := self.current_band:
            if self.current_threshold is not None:
                raise DeferralError("--current-band is not allowed with --current-threshold; keep one")
            if band[0] > band[1]:
                raise DeferralError(f"--current-band takes the lower score first: {band[1]:g} {band[0]:g}")
        return self


class EvaluateConfig(GoalOptions, _ReportOptions):
    """Everything that decides an evaluation's figures. None leaves a value as the bundle has it."""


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
    )
    return goals, rule
