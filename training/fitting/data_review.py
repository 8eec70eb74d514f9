"""What a fit says of its data before it trains, and its refusal of a column that gives the answer away."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, timedelta

import numpy as np

from model_store.bundle import Bundle
from model_store.errors import BundleError
from model_store.inputs import Feature
from model_store.inputs.dates import Dates
from model_store.spelling import fold, quoted
from training.config import FitConfig
from training.data import Dataset
from training.data.dataset import LEFT_OUT, SPLITS, DataError
from training.fitting.leaks import find_leaks
from training.fitting.retraining import refit_flags
from training.networks import Network
from training.options.base import is_onnx

_CLASSES_SHOWN = 20
_COLUMNS_SHOWN = 30


def description(dataset: Dataset, features: Sequence[Feature]) -> str:
    """Returns the splits, the classes and how each column was read, in words."""
    counts = np.bincount(dataset.labels[dataset.splits != LEFT_OUT], minlength=len(dataset.classes))
    splits = ", ".join(f"{len(dataset.rows(split)):,} {split}" for split in SPLITS)
    lines = [f"Read {counts.sum():,} rows: {splits}.", _classes(dataset.classes, counts.tolist())]
    if dataset.text_column is not None:
        lines.append(f"The input is the text in the column {dataset.text_column!r}.")
    if texts := [repr(each.name) for each in features if each.is_text]:
        lines.append(f"Columns read as free text ({len(texts):,}): {', '.join(_some(texts))}.")
    if dates := [f"{each.name!r}: {_dates(each.dates)}" for each in features if each.dates]:
        lines += [f"Columns read as dates ({len(dates):,}):", *(f"  {each}" for each in _some(dates))]
    if numeric := [repr(each.name) for each in features if each.is_numeric]:
        lines.append(f"Columns read as numbers ({len(numeric):,}): {', '.join(_some(numeric))}.")
    if categorical := [_categories(each) for each in features if each.categories is not None]:
        lines += [f"Columns read as categories ({len(categorical):,}):", *(f"  {each}" for each in _some(categorical))]
    return "\n".join(lines)


def check_leaks(
    config: FitConfig, dataset: Dataset, base: Network | None, last: Callable[[], Bundle | None]
) -> FitConfig:
    """Refuses a feature that seems to give the answer away, unless it is known before the decision.

    Returns the config with the columns that are kept: in a refit on cases, also those that the `last` version kept.
    """
    spec = base.spec if base else dataset.inputs.default_spec()
    names, refit = [feature.name for feature in spec.features], dataset.exported.any()
    if not refit and (unknown := [name for name in config.keep_column if fold(name) not in map(fold, names)]):
        raise DataError(f"--keep-column names {quoted(unknown)}, which the model has no feature for")
    if not names or spec.kind != dataset.inputs.kind:
        return config
    kept = set(map(fold, config.keep_column))
    with suppress(BundleError):
        if refit and (bundle := last()):
            kept.update(map(fold, refit_flags(bundle.manifest).get("keep_column", ())))
    known = {name for name in names if fold(name) in kept}
    if findings := find_leaks(dataset, spec, known):
        raise DataError(leak_refusal(findings, in_base=is_onnx(config.base), refit=bool(refit)))
    return config.model_copy(update={"keep_column": tuple(name for name in names if name in known)})


def leak_refusal(findings: Mapping[str, str], *, in_base: bool, refit: bool = False) -> str:
    found = _some([f"the feature {name!r} {finding}" for name, finding in findings.items()])
    columns = shlex.join(findings)
    leave_out = "train the --base without it" if in_base else f"leave it out: --ignore {columns}"
    lines = [
        "the data seems to give the answer away, so nothing was fitted:",
        *(f"  {each}" for each in found),
        f"If a column is filled in after the decision, a model that reads it fails on real requests, so {leave_out}",
        f"If every request will have its real value, say so: --keep-column {columns}",
    ]
    unseen = "The service's cases hold none of its values. Give either flag to `deferral fit`; refits then keep it."
    return "\n".join([*lines, unseen] if refit else lines)


def _classes(classes: Sequence[str], counts: Sequence[int]) -> str:
    def listed(indices: Sequence[int]) -> str:
        return ", ".join(f"{classes[index][:60]!r} {counts[index]:,}" for index in indices)

    everyone = range(len(classes))
    if len(classes) <= _CLASSES_SHOWN:
        return f"{len(classes)} classes, with their rows: {listed(everyone)}."
    present = sorted((index for index in everyone if counts[index]), key=lambda index: -counts[index])
    half = _CLASSES_SHOWN // 2
    absent = f", {len(classes) - len(present):,} of them with no rows" if len(present) < len(classes) else ""
    rarest = f"\n  Rarest: {listed(present[half:][-half:])}." if len(present) > half else ""
    return f"{len(classes):,} classes{absent}.\n  Commonest, with their rows: {listed(present[:half])}.{rarest}"


def _categories(feature: Feature) -> str:
    return f"{feature.name!r}: {quoted(feature.categories or ()) or 'no value occurs twice'}"


def _dates(dates: Dates) -> str:
    first, last = (date(1970, 1, 1) + timedelta(days) for days in (dates.first_day, dates.last_day))
    written = f", written with the {dates.order}" if dates.order else ""
    return f"{first} to {last}{', with times' * dates.has_times}{written}"


def _some(items: list[str]) -> list[str]:
    more = len(items) - _COLUMNS_SHOWN
    return items if more <= 0 else [*items[:_COLUMNS_SHOWN], f"and {more:,} more"]
