"""Gives a data set the answers of the expert that --expert names."""

import numpy as np

from model_store.manifest import FittedExpert
from model_store.runtime import Device
from model_store.store import Store
from training.data import DataOptions, Dataset, with_model_expert, with_specialist

# Built-in data that comes with no answers, and the expert that stands in.
_SIMULATED = {"digits": "specialist:10:0.98", "synthetic": "specialist:2:0.98"}


def with_expert(
    dataset: Dataset, choice: str, options: DataOptions, store: Store, device: Device
) -> tuple[Dataset, FittedExpert]:
    if choice == "column":
        choice = _SIMULATED.get(options.data, choice)
    kind, _, detail = choice.partition(":")
    if kind == "model":
        bundle = store.open(detail)
        expert = FittedExpert(kind="model", name=bundle.name, version=bundle.version)
        return with_model_expert(dataset, bundle, device), expert
    if kind == "specialist":
        classes, accuracy = detail.split(":")
        expert = FittedExpert(kind="specialist", name=choice, simulated=True)
        return with_specialist(dataset, int(classes), float(accuracy), options.seed), expert
    if np.isnan(dataset.expert_right).all():
        return dataset, FittedExpert(kind="none")
    return dataset, FittedExpert(kind="column", name=options.expert_column)
