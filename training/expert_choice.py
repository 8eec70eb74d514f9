"""Gives a data set the answers of the expert that --expert names."""

import re
from dataclasses import replace

import numpy as np

from model_store.errors import DeferralError
from model_store.manifest import FittedExpert
from model_store.runtime import Device
from model_store.store import Store
from training.data import DataOptions, Dataset, with_model_expert, with_specialist

_CHOICE = re.compile(r"column|model:.+|specialist:[0-9]{1,9}:(0?\.[0-9]+|[01](\.0*)?)")
# Built-in data that comes with no answers, and the expert that stands in.
_SIMULATED = {"digits": "specialist:10:0.98", "synthetic": "specialist:2:0.98"}


def check_choice(choice: str) -> None:
    if not _CHOICE.fullmatch(choice):
        raise DeferralError(
            "--expert must be column, model:NAME or specialist:CLASSES:ACCURACY with an accuracy from 0 to 1,"
            f" not {choice!r}"
        )


def with_expert(
    dataset: Dataset, choice: str, options: DataOptions, store: Store, device: Device
) -> tuple[Dataset, FittedExpert]:
    if choice == "column" and (simulated := [_SIMULATED[name] for name in options.sources if name in _SIMULATED]):
        filled, expert = with_expert(dataset, simulated[0], options, store, device)
        # An export has the answers that were really given.
        answers = np.where(dataset.exported, dataset.expert_answers, filled.expert_answers)
        return replace(dataset, expert_answers=answers), expert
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
