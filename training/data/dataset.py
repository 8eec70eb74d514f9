"""A data set as a source gives it, in text, and as training takes it, in class indices."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError, InputError
from model_store.inputs import ImageSpec, RawInput, RowSpec

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Indices = Sequence[int] | NDArray[np.integer[Any]]

# Expert answers that are no class index.
NOT_ASKED = -1
OUTSIDE = -2
# The split of a row that is in none.
LEFT_OUT = -1


class DataError(DeferralError):
    """The data can't be found or read, or doesn't suit the model."""


class Inputs(Protocol):
    @property
    def kind(self) -> Literal["image", "row"]: ...

    @property
    def fingerprint(self) -> str:
        """Changes when the content does."""

    def __len__(self) -> int: ...

    def raw(self, indices: Indices) -> Iterator[RawInput]:
        """What a client would send the service for each of these rows. The indices must ascend."""

    def describe(self, index: int) -> str:
        """Where a user finds this row."""

    def default_spec(self) -> ImageSpec | RowSpec: ...


@dataclass(frozen=True)
class Source:
    """One cell of text for each row, "" where it is empty. None stands for a column that the data lacks."""

    inputs: Inputs
    labels: Sequence[str]
    expert_answers: Sequence[str] | None = None
    splits: Sequence[str] | None = None
    notices: tuple[str, ...] = ()
    # These two are for exported cases alone.
    expert_labelled: NDArray[np.bool_] | None = None
    ids: Sequence[str] | None = None

    @property
    def exported(self) -> bool:
        return self.expert_labelled is not None


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    expert_answers: NDArray[np.int64]  # A class index, NOT_ASKED or OUTSIDE.
    splits: NDArray[np.int8]  # An index into SPLITS, or LEFT_OUT.
    inputs: Inputs
    exported: NDArray[np.bool_]  # The row is a case from a service, and so no fair sample of its traffic.
    expert_labelled: NDArray[np.bool_]  # Its label is only the expert's answer, so it can judge nobody.
    split_at_random: bool  # The main data has no splits of its own.
    notices: tuple[str, ...] = ()

    @property
    def expert_right(self) -> NDArray[np.float32]:
        """1 or 0, and NaN where the expert wasn't asked or the truth isn't known."""
        unknown = (self.expert_answers == NOT_ASKED) | self.expert_labelled
        return np.where(unknown, np.nan, self.expert_answers == self.labels).astype(np.float32)

    @property
    def fingerprint(self) -> str:
        """Changes with anything that a fit learns from, but not with where the data lies."""
        columns = (self.labels, self.expert_answers, self.splits, self.exported, self.expert_labelled)
        return self.inputs.fingerprint + hashlib.sha256(b"".join(each.tobytes() for each in columns)).hexdigest()

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def untested_truth(self) -> NDArray[np.intp]:
        """The train and validation rows whose label is the truth."""
        rows = np.union1d(self.rows("train"), self.rows("validation"))
        return rows[~self.expert_labelled[rows]]

    def without(self, rows: NDArray[np.intp], why: str) -> "Dataset":
        """`why` follows their count in a notice."""
        if not len(rows):
            return self
        splits = self.splits.copy()
        splits[rows] = LEFT_OUT
        return replace(self, splits=splits, notices=(*self.notices, f"{len(rows):,} {why}"))


@contextmanager
def naming_row(inputs: Inputs, index: int | np.integer) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DataError(f"{inputs.describe(int(index))}: {error}") from error
