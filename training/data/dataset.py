"""A data set as a source gives it, in text, and as training takes it, in class indices."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, RawInput, RowSpec

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
Indices = Sequence[int] | NDArray[np.integer[Any]]

# Expert answers that are no class index.
NOT_ASKED = -1
OUTSIDE = -2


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


@dataclass(frozen=True, eq=False)
class Dataset:
    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    expert_answers: NDArray[np.int64]  # A class index, NOT_ASKED or OUTSIDE.
    splits: NDArray[np.int8]  # An index into SPLITS.
    inputs: Inputs
    notices: tuple[str, ...] = ()

    @property
    def expert_right(self) -> NDArray[np.float32]:
        """1 or 0, and NaN where the expert wasn't asked."""
        right = self.expert_answers == self.labels
        return np.where(self.expert_answers == NOT_ASKED, np.nan, right).astype(np.float32)

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self.splits == SPLITS.index(split))
