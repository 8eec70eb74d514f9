"""Which rows settings are chosen on, and which they are judged on. None of the latter was fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.inputs import ScoreSpec
from model_store.manifest import FittedExpert
from model_store.rule import Rule
from model_store.runtime import Device
from model_store.store import Store
from training.data import NOT_ASKED, DataError, DataOptions, Dataset, load_dataset
from training.data.classes import class_indices
from training.data.experts import with_expert, with_experts_of
from training.data.splits import tuning_rows, untrained_rows
from training.evaluation.fitted_rows import FitRecord, RowMatch, match_rows, out_of_fold
from training.evaluation.pricing import bundle_rule, without_silent_experts
from training.evaluation.representativeness import bias_warning
from training.evaluation.score_coverage import whole_log
from training.evaluation.scoring import Scored, score, scored
from training.options.data import check_expert_choice

_VALIDATION_SHARE = 0.3

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Trial:
    """A bundle's scored validation and test rows, with what is known of where they came from."""

    bundle: Bundle
    data: str
    dataset: Dataset
    expert: FittedExpert
    validation: Scored
    tuning: Scored  # Those that a threshold is tuned on: all, unless the fit had so many that it took a sample.
    test: Scored
    # All of a log's rows, where most have no label and so are in no split. Their truth is a placeholder.
    whole_log: Scored | None
    notices: list[str]
    doubts: list[str]  # Why the test rows may mislead, as when one was fitted on after all.
    options: DataOptions
    with_all_experts: Dataset  # Also those that the bundle has no channel for.
    own_data: bool
    overlaps: bool  # Some test rows are known to have been fitted on, but not which.

    @property
    def traffic(self) -> Scored:
        """The rows that a rate is a share of."""
        return self.whole_log or self.test


def prepare(
    bundle: Bundle,
    store: Store,
    given: Mapping[str, Any],
    expert: str | None,
    device: Device,
    rule: Rule | None = None,
) -> Trial:
    """Loads and scores the rows for a report.

    `given` holds the fields of DataOptions that differ from the bundle's recipe. The rule defaults to its own.
    """
    if expert is not None:
        check_expert_choice(expert, given.get("experts"))
    fit = FitRecord.of(bundle)
    options = fit.options_with(given)
    known = match_rows(fit, fit.load(options), options)
    dataset, own_data = known.dataset, known.own
    notices, doubts = [*dataset.notices, *known.notices], [*known.doubts]
    if own_data:
        validation = untrained_rows(dataset, kept_classifier=bool(bundle.manifest.recipe.get("base")))
        test = dataset.rows("test")
    else:
        validation, test = _other_rows(dataset, known.unseen, options.seed, notices)
    if not len(test):
        raise DataError(f"{options.data} has no test rows that {bundle.reference} wasn't fitted on")
    if warning := bias_warning(dataset, test):
        doubts.append(warning)
    choice = expert or ("column" if "expert_column" in given else _fitted_choice(bundle, dataset, own_data))
    answered, who = with_expert(dataset, choice, options, store, device)
    dataset, on_experts = with_experts_of(answered, bundle.manifest.experts, options)
    notices += on_experts
    rule = without_silent_experts(rule or bundle_rule(bundle), dataset)
    if own_data and (kept := out_of_fold(bundle, dataset, dataset.untested_truth())):
        chosen_on = tuning = scored(dataset, *kept, rule)
    else:
        chosen_on = score(bundle, dataset, validation, device, rule)
        tuned_on = tuning_rows(dataset, validation, options.seed) if own_data else validation
        tuning = chosen_on.where(np.isin(validation, tuned_on))
    judged_on = score(bundle, dataset, test, device, rule)
    log = whole_log(dataset)
    rows = (chosen_on, tuning, judged_on, score(bundle, *log, device, rule) if log else None)
    return Trial(
        bundle, options.data, dataset, who, *rows, notices, doubts, options, answered, own_data, known.overlaps
    )


def seen_by(other: Bundle, trial: Trial) -> RowMatch:
    """Returns the data as another bundle takes it, in its classes, and the rows that it wasn't fitted on."""
    known = match_rows(FitRecord.of(other), _as_taken_by(other, trial), trial.options, trust_path=False)
    if not known.own:
        return known
    tested = np.isin(np.arange(len(known.unseen)), known.dataset.rows("test"))
    return replace(known, unseen=tested)


def _as_taken_by(other: Bundle, trial: Trial) -> Dataset:
    dataset, ours, theirs = trial.with_all_experts, trial.bundle.manifest, other.manifest
    names = f"{trial.bundle.reference} and {other.reference}"
    if ours.input.kind != theirs.input.kind:
        raise DataError(f"{names} can't share rows: one takes {ours.input.kind}s, and the other {theirs.input.kind}s")
    if isinstance(ours.input, ScoreSpec) and ours.classes != theirs.classes:
        raise DataError(f"{names} can't share rows: they take the scores of different classes")
    if ours.input.features != theirs.input.features:
        options = trial.options.for_kind(theirs.input.kind)
        read = load_dataset(options, classes=ours.classes, features=theirs.input.features)
        if not np.array_equal(read.labels, dataset.labels):
            raise DataError(f"{names} can't share rows: their features part {trial.data} into different inputs")
        dataset = replace(dataset, inputs=read.inputs)
    order = class_indices(dataset.classes, theirs.classes, by_index=False)
    answers = np.where(dataset.answers < 0, dataset.answers, order[dataset.answers])
    return replace(dataset, classes=theirs.classes, labels=order[dataset.labels], answers=answers)


def _fitted_choice(bundle: Bundle, dataset: Dataset, own_data: bool) -> str:
    expert = bundle.manifest.expert
    if expert.kind == "model":
        return f"model:{expert.name}@{expert.version}" if expert.version else f"model:{expert.name}"
    if expert.kind in ("specialist", "remote") and (own_data or (dataset.answers == NOT_ASKED).all()):
        return str(expert.name)
    return "column"


def _other_rows(dataset: Dataset, unseen: NDArray[np.bool_], seed: int, notices: list[str]) -> tuple[Rows, Rows]:
    if by_expert := int(dataset.expert_labelled.sum()):
        unseen = unseen & ~dataset.expert_labelled
        notices.append(f"{by_expert:,} rows are labelled by the expert alone, can judge nobody, and are left out.")
    if dataset.split_at_random:
        groups = np.random.default_rng(seed).permutation(np.unique(dataset.drawn_groups[unseen]))
        chosen_on = np.isin(dataset.drawn_groups, groups[: int(_VALIDATION_SHARE * len(groups))])
        validation, test = np.flatnonzero(unseen & chosen_on), np.flatnonzero(unseen & ~chosen_on)
        notices.append(
            f"The data has no split column, so its rows were drawn at random: {len(validation):,} to choose"
            f" settings on, and the other {len(test):,} to test on."
        )
        return validation, test
    if unused := len(dataset.rows("train")):
        notices.append(f"The data's {unused:,} training rows aren't used; pass `--ignore split` to use them.")
    validation, test = dataset.rows("validation"), dataset.rows("test")
    return validation[unseen[validation]], test[unseen[test]]
