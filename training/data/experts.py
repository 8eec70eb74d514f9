"""The answers of the expert that --expert names: a column, a simulated specialist, a model, or a remote one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.inputs import KINDS
from model_store.manifest import FittedExpert
from model_store.rule.channels import DEFAULT_EXPERT
from model_store.runtime import Device, Runtime
from model_store.spelling import fold, missing_from, quoted, same, tidy
from model_store.store import Store
from training.data.asking import remote_answers
from training.data.cache import cached_array
from training.data.classes import class_indices
from training.data.dataset import NOT_ASKED, DataError, Dataset
from training.data.encoding import encoded_batches, encoding_key, with_progress
from training.data.tables.label_columns import names_expert
from training.options.data import EXPERT_CHOICE, DataOptions

# Keeps the specialist's draws apart from the split's, which have the same seed.
_SPECIALIST_STREAM = 1
# Built-in data that comes with no answers, and the expert that stands in.
_SIMULATED = {"digits": "specialist:10:0.98", "synthetic": "specialist:2:0.98"}


def with_expert(
    dataset: Dataset, choice: str, options: DataOptions, store: Store, device: Device
) -> tuple[Dataset, FittedExpert]:
    if choice == "column" and (simulated := [_SIMULATED[name] for name in options.sources if name in _SIMULATED]):
        filled, expert = with_expert(dataset, simulated[0], options, store, device)
        # An export has the answers that were really given.
        answers = dataset.answers.copy()
        answers[~dataset.exported, 0] = filled.expert_answers[~dataset.exported]
        return replace(dataset, answers=answers), expert
    if options.experts and not EXPERT_CHOICE.fullmatch(choice):
        return with_remote_expert(dataset, choice, options), FittedExpert(kind="remote", name=choice)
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
    plain = dataset.experts[0] == DEFAULT_EXPERT or options.expert_name_column
    return dataset, FittedExpert(kind="column", name=options.expert_column if plain else f"expert:{dataset.experts[0]}")


def with_experts_of(dataset: Dataset, channels: Sequence[str], options: DataOptions) -> tuple[Dataset, list[str]]:
    """Returns the data set with a column for each of a bundle's channels, and notices of experts who don't match."""
    wanted, found = tuple(channels) or (DEFAULT_EXPERT,), dataset.experts
    if len(wanted) == len(found) == 1:
        return replace(dataset, experts=wanted), []
    if names_expert(options.expert_column) and found == (DEFAULT_EXPERT,):
        found = (tidy(options.expert_column.partition(":")[2]),)
    answers = {fold(name): column for name, column in zip(found, dataset.answers.T, strict=True)}
    notices, unasked = [], np.full(len(dataset.labels), NOT_ASKED)
    others = [name for name in missing_from(found, wanted) if (answers[fold(name)] != NOT_ASKED).any()]
    if names := quoted(others, whole=True):
        notices.append(f"The bundle wasn't fitted for the experts {names}, whose answers are ignored.")
    if silent := quoted(missing_from(wanted, found), whole=True):
        notices.append(f"The data has no answers from the bundle's experts {silent}, who are left out.")
    columns = np.stack([answers.get(fold(name), unasked) for name in wanted], axis=1)
    return replace(dataset, answers=columns, experts=wanted), notices


def with_remote_expert(dataset: Dataset, name: str, options: DataOptions) -> Dataset:
    """Adds a remote expert to the named ones, or fills the gaps in its column. It replaces one that has no name."""
    answered = zip(dataset.experts, dataset.answers.T, strict=True)
    team = {each: answers for each, answers in answered if each != DEFAULT_EXPERT or same(each, name)}
    copied = dataset.labels_are_answers and bool(team)  # The answers that gave the labels are still among them.
    name = next((each for each in team if same(each, name)), name)
    known = team.get(name, np.full(len(dataset.labels), NOT_ASKED))
    file = Path(str(options.experts)).expanduser()
    team[name] = remote_answers(dataset, file, name, known, options.max_calls, options.seed)
    return replace(
        dataset, answers=np.stack(list(team.values()), axis=1), experts=tuple(team), labels_are_answers=copied
    )


def with_specialist(dataset: Dataset, classes: int, accuracy: float, seed: int) -> Dataset:
    """Gives the rows a simulated expert, who has `accuracy` on the first `classes` classes and else guesses."""
    labels, count = dataset.labels, len(dataset.classes)
    if not 0 <= classes <= count:
        raise DataError(f"a specialist can know 0 to {count} of the data's classes, not {classes}")
    if not 0 <= accuracy <= 1:
        raise DataError(f"a specialist's accuracy is from 0 to 1, not {accuracy:g}")
    random = np.random.default_rng([seed, _SPECIALIST_STREAM])
    right = random.random(len(labels)) < np.where(labels < classes, accuracy, 1 / count)
    mistakes = (labels + random.integers(1, count, len(labels))) % count
    return dataset.answered_by_one(np.where(right, labels, mistakes))


def with_model_expert(dataset: Dataset, bundle: Bundle, device: Device = "cpu") -> Dataset:
    """Makes a bundle the expert, with its label for every row as the service would get it."""
    _check_expert(dataset, bundle)
    inputs, spec, rows = dataset.inputs, bundle.manifest.input, len(dataset.labels)

    def labels() -> Iterator[NDArray[Any]]:
        runtime = Runtime(bundle.model_path, device)
        for batch in encoded_batches(inputs, spec, range(rows), KINDS[spec.kind].batch_rows):
            yield runtime.score(batch).labels

    answers = cached_array(
        ["expert", bundle.manifest.checksums[MODEL_FILE], *encoding_key(inputs, spec)],
        rows,
        lambda: with_progress(labels(), rows, f"Asking {bundle.reference}"),
    )
    in_data_order = class_indices(bundle.manifest.classes, dataset.classes, by_index=False)
    return dataset.answered_by_one(in_data_order[answers])


def _check_expert(dataset: Dataset, bundle: Bundle) -> None:
    expert, manifest = f"the expert {bundle.reference}", bundle.manifest
    if manifest.input.kind != dataset.inputs.kind:
        raise DataError(f"{expert} takes {manifest.input.kind}s, but the data holds {dataset.inputs.kind}s")
    odd = {
        "lacks": missing_from(dataset.classes, manifest.classes),
        "adds": missing_from(manifest.classes, dataset.classes),
    }
    if problems := [f"{verb} {quoted(names)}" for verb, names in odd.items() if names]:
        raise DataError(f"{expert} must have the model's classes, but it {' and '.join(problems)}")
