"""Which rows settings are chosen on, and which they are judged on. None of the latter was fitted on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from model_store.runtime import Device
from model_store.store import Store
from training.data import NOT_ASKED, DataError, DataOptions, Dataset, load_dataset
from training.data.encoding import digests
from training.expert_choice import check_choice, with_expert
from training.report.scored import Scored, score
from training.retraining import bias_warning

_VALIDATION_SHARE = 0.3
_GAIN_TOLERANCE = {"fp32": 1e-3, "fp16": 1e-2, "int8": 1e-1}

Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Trial:
    bundle: Bundle
    data: str
    dataset: Dataset
    expert: FittedExpert
    validation: Scored
    test: Scored
    notices: list[str]
    doubts: list[str]  # Why the test rows may mislead, as when one was fitted on after all.


def prepare(bundle: Bundle, store: Store, given: Mapping[str, Any], expert: str | None, device: Device) -> Trial:
    """`given` holds the fields of DataOptions that differ from the bundle's recipe."""
    if expert is not None:
        check_choice(expert)
    recipe = bundle.manifest.recipe.get("data")
    if not recipe and "data" not in given:
        raise DeferralError(f"{bundle.reference} was fitted on no data; pass --data")
    fitted = DataOptions.model_validate(recipe) if recipe else None
    options = (fitted or DataOptions()).after_fit(given)
    dataset = _load(bundle, options)
    own_data = fitted is not None and _is_as_fitted(bundle, dataset, device)
    notices: list[str] = list(dataset.notices)
    doubts: list[str] = []
    if own_data:
        validation, test = _tuning_rows(bundle, dataset), dataset.rows("test")
    else:
        validation, test = _other_rows(bundle, dataset, options, fitted, notices, doubts)
    if not len(test):
        raise DataError(f"{options.data} has no test rows that {bundle.reference} wasn't fitted on")
    if warning := bias_warning(dataset, test):
        doubts.append(warning)
    choice = expert or ("column" if "expert_column" in given else _fitted_choice(bundle, dataset, own_data))
    dataset, who = with_expert(dataset, choice, options, store, device)
    scored = (score(bundle, dataset, rows, device) for rows in (validation, test))
    return Trial(bundle, options.data, dataset, who, next(scored), next(scored), notices, doubts)


def _load(bundle: Bundle, options: DataOptions) -> Dataset:
    spec = bundle.manifest.input
    features = spec.features if spec.kind == "row" else None
    dataset = load_dataset(options, classes=bundle.manifest.classes, features=features)
    if spec.kind != dataset.inputs.kind:
        raise DataError(f"{bundle.reference} takes {spec.kind}s, but {options.data} holds {dataset.inputs.kind}s")
    return dataset


def _fitted_choice(bundle: Bundle, dataset: Dataset, own_data: bool) -> str:
    expert = bundle.manifest.expert
    if expert.kind == "model":
        return f"model:{expert.name}@{expert.version}" if expert.version else f"model:{expert.name}"
    if expert.kind == "specialist" and (own_data or (dataset.expert_answers == NOT_ASKED).all()):
        return str(expert.name)
    return "column"


def _is_as_fitted(bundle: Bundle, dataset: Dataset, device: Device) -> bool:
    """Whether the test rows are the fit's own, going by the gains that it recorded. A path proves nothing."""
    held_out, test = bundle.manifest.held_out, dataset.rows("test")
    if held_out is None or held_out.rows != len(test):
        return False
    found = np.percentile(score(bundle, dataset, test, device).gain, np.arange(101))
    gaps = np.abs(found - held_out.gain_percentiles) / np.maximum(1, np.abs(found))
    return bool(np.percentile(gaps, 75) <= _GAIN_TOLERANCE[bundle.manifest.precision])


def _tuning_rows(bundle: Bundle, dataset: Dataset) -> Rows:
    """As in the fit: a base wasn't trained on the training rows, so they count too."""
    return dataset.untested_truth() if bundle.manifest.recipe.get("base") else dataset.rows("validation")


def _other_rows(
    bundle: Bundle,
    dataset: Dataset,
    options: DataOptions,
    fitted: DataOptions | None,
    notices: list[str],
    doubts: list[str],
) -> tuple[Rows, Rows]:
    count = len(dataset.labels)
    same_path = fitted is not None and Path(fitted.data).resolve() == Path(options.data).resolve()
    unsplit = dataset.split_at_random
    if same_path and unsplit:
        raise DataError(
            f"{options.data} doesn't give the test rows that {bundle.reference} was fitted with, and has no split"
            " column, so the rows that were trained on can't be told apart. Fit again, or pass --data with new rows"
        )
    unseen = np.full(count, True)
    if same_path:
        doubts.append("The data has changed since the fit. The figures hold only if no test row was fitted on.")
    elif fitted is not None:
        unseen = _unseen(bundle, dataset, fitted, notices, doubts)
    if by_expert := int(dataset.expert_labelled.sum()):
        unseen &= ~dataset.expert_labelled
        notices.append(f"{by_expert:,} rows are labelled by the expert alone, can judge nobody, and are left out.")
    if unsplit:
        rows = np.random.default_rng(options.seed).permutation(np.flatnonzero(unseen))
        validation, test = map(np.sort, np.split(rows, [int(_VALIDATION_SHARE * len(rows))]))
        notices.append(
            f"The data has no split column, so its rows were drawn at random: {len(validation):,} to choose"
            f" settings on, and the other {len(test):,} to test on."
        )
        return validation, test
    if unused := len(dataset.rows("train")):
        notices.append(f"The data's {unused:,} training rows aren't used; pass `--ignore split` to use them.")
    validation, test = dataset.rows("validation"), dataset.rows("test")
    return validation[unseen[validation]], test[unseen[test]]


def _unseen(
    bundle: Bundle, dataset: Dataset, fitted: DataOptions, notices: list[str], doubts: list[str]
) -> NDArray[np.bool_]:
    """False for each row whose input the fit learnt from."""
    try:
        original = _load(bundle, fitted)
        rows = np.arange(len(original.labels))
        held_out = bundle.manifest.held_out
        if held_out and held_out.rows == len(original.rows("test")):
            rows = np.setdiff1d(rows, original.rows("test"))
        seen = set(digests(original.inputs, bundle.manifest.input, rows))
    except DataError:
        doubts.append(
            f"The data that the bundle was fitted on, {fitted.data}, can't be read here, so these rows weren't"
            " checked against it. The figures hold only if none of them was fitted on."
        )
        return np.full(len(dataset.labels), True)
    everything = np.arange(len(dataset.labels))
    unseen = np.array([each not in seen for each in digests(dataset.inputs, bundle.manifest.input, everything)])
    if repeats := int((~unseen).sum()):
        notices.append(f"{repeats:,} of {len(unseen):,} rows repeat an input that was fitted on, and are left out.")
    return unseen
