"""Fitting a model again on a service's cases: the flags that it keeps, and what the fit checks and says of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from model_store.bundle import Bundle
from model_store.manifest import REFIT_FLAGS, Manifest
from model_store.runtime import Device
from model_store.spelling import quoted
from model_store.store import Store
from training.config import FitConfig
from training.data import DataOptions, Dataset
from training.data.dataset import LEFT_OUT

# In the recipe of a bundle whose classifier the fit chose.
COMPARISON = "comparison"
# In the recipe of a refit that has heads.
HEAD_SETTINGS = "head_settings"


def refit_flags(manifest: Manifest) -> dict[str, Any]:
    """Returns the fields of a FitConfig that fits the bundle again. Its data names only original sources."""
    if isinstance(kept := manifest.recipe.get(REFIT_FLAGS), dict):
        return dict(kept)
    flags: dict[str, Any] = manifest.recipe | {"costs": manifest.costs}
    if not flags.get("fast"):  # Which chooses the precision afresh.
        flags["precision"] = manifest.precision
    if comparison := flags.pop(COMPARISON, None):  # The choice stays the fit's, rather than become the user's.
        flags |= comparison["given"]
    if not flags.get("data"):  # A base that was wrapped as it is, and had nothing to fit a rule on.
        return flags | {"data": {}, "rule": None, "calibration": None}
    return flags | {"data": DataOptions.model_validate(flags["data"]).model_dump(mode="json")}


def refit_config(flags: dict[str, Any], cases: Path, device: Device) -> FitConfig:
    """Returns the config with the cases as its last source. A remote expert's earlier answers come from the cache."""
    data = flags["data"] | {"max_calls": 0}
    data = data | ({"more_data": [*data["more_data"], str(cases)]} if "data" in data else {"data": str(cases)})
    return FitConfig.model_validate(flags | {"data": data, "device": device, "checkpoint": None})


def stated_classes(manifest: Manifest) -> tuple[str, ...]:
    """Returns the classes if --classes gave them to this version, or to one that it came from."""
    return manifest.classes if refit_flags(manifest)["data"].get("classes") else ()


def stated_descriptions(manifest: Manifest) -> dict[str, str]:
    return dict(refit_flags(manifest)["data"].get("descriptions", {}))


def predecessor(store: Store, name: str | None) -> Bundle | None:
    """Returns the version that a service of this name is serving."""
    return store.open(name) if name and store.versions(name) else None


def check_exports(dataset: Dataset, notify: Callable[[str], None], *, trains: bool) -> None:
    """Says how the exported cases are used, and warns of a class that has no row to train on."""
    used = dataset.exported & (dataset.splits != LEFT_OUT)
    if not used.any():
        return
    true, by_expert = (int((used & rows).sum()) for rows in (~dataset.expert_labelled, dataset.expert_labelled))
    use = "only train the classifier" if trains else "aren't used, since --base trains no classifier"
    if not dataset.labels_are_answers:
        notify(f"Of the exported cases, {true:,} have the truth. The {by_expert:,} labelled by the expert alone {use}.")
    absent = np.setdiff1d(np.arange(len(dataset.classes)), dataset.labels[dataset.rows("train")])
    if trains and len(absent):
        names = quoted(dataset.classes[index] for index in absent)
        notify(f"Warning: no training row is of {names}, which the model won't learn. Add the original data.")
