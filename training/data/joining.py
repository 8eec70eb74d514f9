"""Several data sets as one, each with the split that it was given by itself."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from model_store.inputs import InputSpec, RawInput, RowSpec
from training.data.dataset import LEFT_OUT, Dataset, Indices, Inputs
from training.data.encoding import digests
from training.data.groups import Ties


class JoinedInputs:
    def __init__(self, parts: Sequence[Inputs], spec: RowSpec | None) -> None:
        self._parts, self._spec = parts, spec
        self._starts = np.cumsum([0, *map(len, parts)])

    @property
    def kind(self) -> str:
        return self._parts[0].kind

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(" ".join(part.fingerprint for part in self._parts).encode()).hexdigest()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def raw(self, indices: Indices) -> Iterator[RawInput]:
        wanted = np.asarray(indices, np.intp)
        for part, start in zip(self._parts, self._starts, strict=False):
            yield from part.raw(wanted[(start <= wanted) & (wanted < start + len(part))] - start)

    def describe(self, index: int) -> str:
        part = int(self._starts.searchsorted(index, "right")) - 1
        return self._parts[part].describe(index - int(self._starts[part]))

    def default_spec(self) -> InputSpec:
        return self._spec or self._parts[0].default_spec()


def joined(parts: Sequence[Dataset], spec: RowSpec | None, ties: Ties) -> Dataset:
    """They have the same classes, experts and kind of input. Images take their default size from the first."""
    names = ("labels", "answers", "splits", "exported", "expert_labelled")
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    weights = [np.ones(len(part.labels)) if part.weights is None else part.weights for part in parts]
    return replace(
        parts[0],
        inputs=JoinedInputs([part.inputs for part in parts], spec),
        notices=tuple(notice for part in parts for notice in part.notices),
        groups=ties.groups(),
        near_groups=ties.near_groups(),
        weights=np.concatenate(weights) if any(part.weights is not None for part in parts) else None,
        labels_are_answers=any(part.labels_are_answers for part in parts),
        **columns,
    )


def without_held_out_copies(dataset: Dataset) -> Dataset:
    """A held-out row that was sent to the service, as a replay does, must not come back in an export to be learnt."""
    cases = np.flatnonzero(dataset.exported & (dataset.splits != LEFT_OUT))
    if not len(cases) or dataset.exported.all():
        return dataset
    spec = dataset.inputs.default_spec()

    def originals(rows: Indices) -> Iterator[bytes]:
        return digests(dataset.inputs, spec, np.setdiff1d(rows, np.flatnonzero(dataset.exported)))

    held_out = set(originals(np.union1d(dataset.rows("validation"), dataset.rows("test"))))
    # An input that the original data trains on too is a common one, and a new case of it gives nothing away.
    held_out.difference_update(originals(dataset.rows("train")))
    copies = cases[[digest in held_out for digest in digests(dataset.inputs, spec, cases)]]
    notice = "exported cases repeat a validation or test row of the other data, and are left out."
    return dataset.without(copies, notice)


def without_parted_groups(dataset: Dataset) -> Dataset:
    """A group that spans several data sets keeps the split that it has in the first, whose rows so never move."""
    used = np.flatnonzero(dataset.splits != LEFT_OUT)
    _, firsts, group = np.unique(dataset.groups[used], return_index=True, return_inverse=True)
    parted = used[dataset.splits[used] != dataset.splits[used[firsts]][group]]
    return dataset.without(
        parted, "rows have a copy or their group in another split of earlier data, and are left out."
    )
