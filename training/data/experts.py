"""Expert answers that don't come with the data: a simulated specialist's, or a stronger model's."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.runtime import Device, Runtime
from model_store.spelling import fold
from training.data.cache import cached_array
from training.data.classes import class_indices, quoted
from training.data.dataset import DataError, Dataset
from training.data.encoding import encoded_batches, encoding_key, with_progress

_BATCH_ROWS = 16
# Keeps the specialist's draws apart from the split's, which have the same seed.
_SPECIALIST_STREAM = 1


def with_specialist(dataset: Dataset, classes: int, accuracy: float, seed: int) -> Dataset:
    """A simulated expert: right with probability `accuracy` on the first `classes` classes, guessing on the rest."""
    labels, count = dataset.labels, len(dataset.classes)
    if not 0 <= classes <= count:
        raise DataError(f"a specialist can know 0 to {count} of the data's classes, not {classes}")
    if not 0 <= accuracy <= 1:
        raise DataError(f"a specialist's accuracy is from 0 to 1, not {accuracy:g}")
    random = np.random.default_rng([seed, _SPECIALIST_STREAM])
    right = random.random(len(labels)) < np.where(labels < classes, accuracy, 1 / count)
    mistakes = (labels + random.integers(1, count, len(labels))) % count
    return replace(dataset, expert_answers=np.where(right, labels, mistakes))


def with_model_expert(dataset: Dataset, bundle: Bundle, device: Device = "cpu") -> Dataset:
    """The bundle's label for every row, as the service would get it."""
    _check_expert(dataset, bundle)
    inputs, spec, rows = dataset.inputs, bundle.manifest.input, len(dataset.labels)

    def labels() -> Iterator[NDArray[Any]]:
        runtime = Runtime(bundle.model_path, device)
        for batch in encoded_batches(inputs, spec, range(rows), _BATCH_ROWS):
            yield runtime.score(batch).labels

    answers = cached_array(
        ["expert", bundle.manifest.checksums[MODEL_FILE], *encoding_key(inputs, spec)],
        rows,
        lambda: with_progress(labels(), rows, f"Asking {bundle.reference}"),
    )
    in_data_order = class_indices(bundle.manifest.classes, dataset.classes, by_index=False)
    return replace(dataset, expert_answers=in_data_order[answers])


def _check_expert(dataset: Dataset, bundle: Bundle) -> None:
    expert, manifest = f"the expert {bundle.reference}", bundle.manifest
    if manifest.input.kind != dataset.inputs.kind:
        raise DataError(f"{expert} takes {manifest.input.kind}s, but the data holds {dataset.inputs.kind}s")
    problems = []
    for these, those, verb in [
        (dataset.classes, manifest.classes, "lacks"),
        (manifest.classes, dataset.classes, "adds"),
    ]:
        known = set(map(fold, those))
        if names := [name for name in these if fold(name) not in known]:
            problems.append(f"{verb} {quoted(names)}")
    if problems:
        raise DataError(f"{expert} must have the model's classes, but it {' and '.join(problems)}")
