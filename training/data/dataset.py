"""A data set as a source gives it, in text, and as training takes it, in class indices."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from model_store import rule
from model_store.errors import DeferralError, InputError
from model_store.inputs import InputSpec, RawInput, RowSpec
from model_store.rule.channels import DEFAULT_EXPERT
from training.options.data import SPLITS as SPLITS
from training.options.data import Split as Split

Indices = Sequence[int] | NDArray[np.integer[Any]]

# Expert answers that are no class index.
NOT_ASKED = -1
OUTSIDE = rule.OUTSIDE
# The split of a row that is in none.
LEFT_OUT = -1


class DataError(DeferralError):
    """The data can't be found or read, or doesn't suit the model."""


class Inputs(Protocol):
    """A data set's inputs, which are read by row when they are needed."""

    @property
    def kind(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """A digest that changes when the content does."""

    def __len__(self) -> int: ...

    def raw(self, indices: Indices) -> Iterator[RawInput]:
        """Yields what a client would send the service for each of these rows. The indices must ascend."""

    def describe(self, index: int) -> str:
        """Returns where a user finds this row."""

    def default_spec(self) -> InputSpec: ...


class InputsView:
    """Some rows of other inputs, in their order. A subclass may read them as another kind."""

    def __init__(self, inputs: Inputs, rows: NDArray[np.intp]) -> None:
        self._inputs, self._rows, self.kind = inputs, rows, inputs.kind

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._inputs.fingerprint.encode() + self._rows.tobytes()).hexdigest()

    def __len__(self) -> int:
        return len(self._rows)

    def raw(self, indices: Indices) -> Iterator[RawInput]:
        return self._inputs.raw(self._rows[np.asarray(indices, np.intp)])

    def describe(self, index: int) -> str:
        return self._inputs.describe(int(self._rows[index]))

    def default_spec(self) -> InputSpec:
        return self._inputs.default_spec()


class JoinedInputs:
    """Several sources' inputs, end to end. `spec` has the categories of them all."""

    def __init__(self, parts: Sequence[Inputs], spec: RowSpec | None) -> None:
        self._parts, self._spec, self.kind = parts, spec, parts[0].kind
        self._starts = np.cumsum([0, *map(len, parts)])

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


@dataclass(frozen=True)
class Source:
    """One value of --data as it was read, with a cell of text for each row. None stands for a column it lacks."""

    inputs: Inputs
    labels: Sequence[str]
    answers: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By expert.
    splits: Sequence[str] | None = None
    notices: tuple[str, ...] = ()
    expert_labelled: NDArray[np.bool_] | None = None
    ids: Sequence[str] | None = None  # Of exported cases.
    groups: Sequence[str] | None = None  # From --group-column.
    answered_by: Sequence[str] | None = None  # From --expert-name-column: who gave the default expert's answers.
    exported: bool = False
    weights: NDArray[np.float64] | None = None
    text_column: str | None = None  # Of a table whose input is one text.

    @property
    def by_expert(self) -> NDArray[np.bool_]:
        """Whether each row's label is only the expert's answer."""
        return np.full(len(self.labels), False) if self.expert_labelled is None else self.expert_labelled

    def subset(self, rows: NDArray[np.intp]) -> "Source":
        """Returns some rows of a source that is no export. The indices must ascend."""

        def kept(cells: Sequence[str]) -> list[str]:
            return [cells[row] for row in rows.tolist()]

        return replace(
            self,
            inputs=self.inputs if len(rows) == len(self.labels) else InputsView(self.inputs, rows),
            labels=kept(self.labels),
            answers={name: kept(cells) for name, cells in self.answers.items()},
            answered_by=self.answered_by and kept(self.answered_by),
            splits=self.splits and kept(self.splits),
            groups=self.groups and kept(self.groups),
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows of a fit or a report: their inputs, labels, experts' answers and splits."""

    classes: tuple[str, ...]
    labels: NDArray[np.int64]
    answers: NDArray[np.int64]  # [row, expert]: a class index, NOT_ASKED or OUTSIDE.
    splits: NDArray[np.int8]  # An index into SPLITS, or LEFT_OUT.
    inputs: Inputs
    exported: NDArray[np.bool_]  # The row is a case from a service, and so no fair sample of its traffic.
    expert_labelled: NDArray[np.bool_]  # Its label is only the expert's answer, so it can judge nobody.
    split_at_random: bool  # The main data has no splits of its own.
    groups: NDArray[np.int64]  # Rows with one number are copies or share a --group-column, and must never be parted.
    notices: tuple[str, ...] = ()
    # The labels are the expert's own answers, so nothing shows its mistakes, and accuracy is only agreement.
    labels_are_answers: bool = False
    experts: tuple[str, ...] = (DEFAULT_EXPERT,)  # Data with no answers has the default one, who was never asked.
    # How many requests each row stands for, where some are audits: one over its chance of reaching the expert.
    weights: NDArray[np.float64] | None = None
    near_groups: NDArray[np.int64] | None = None  # The groups, joined where they hold near-duplicates.
    own_validation: bool = False  # The main data says which rows are for validation.
    own_test: bool = False  # Likewise, for testing.
    text_column: str | None = None  # Of the main data, if that is a table whose input is one text.

    @property
    def drawn_groups(self) -> NDArray[np.int64]:
        """The groups that stay whole when rows are drawn for a split or a fold."""
        return self.groups if self.near_groups is None else self.near_groups

    @property
    def expert_answers(self) -> NDArray[np.int64]:
        """The first expert's answers, for code that knows of only one."""
        return self.answers[:, 0]

    @property
    def expert_right(self) -> NDArray[np.float32]:
        """The share of each row's answers that are right, and NaN where it has none or the truth isn't known."""
        given, right = (self.answers != NOT_ASKED).sum(axis=1), (self.answers == self.labels[:, None]).sum(axis=1)
        return np.where((given == 0) | self.expert_labelled, np.nan, right / np.maximum(given, 1)).astype(np.float32)

    @property
    def fingerprint(self) -> str:
        """A digest that changes with anything that a fit learns from, but not with where the data lies."""
        columns = (self.labels, self.answers, self.splits, self.exported, self.expert_labelled)
        names = b"" if self.experts == (DEFAULT_EXPERT,) else repr(self.experts).encode()
        content = b"".join(each.tobytes() for each in columns) + names
        return self.inputs.fingerprint + hashlib.sha256(content).hexdigest()

    def answered_by_one(self, answers: NDArray[np.int64]) -> "Dataset":
        """Returns the data set with one expert's answers in place of its own."""
        return replace(self, answers=answers[:, None], experts=(DEFAULT_EXPERT,), labels_are_answers=False)

    def rows(self, split: Split) -> NDArray[np.intp]:
        return np.flatnonzero(self.splits == SPLITS.index(split))

    def untested_truth(self) -> NDArray[np.intp]:
        """Returns the train and validation rows whose label is the truth."""
        rows = np.union1d(self.rows("train"), self.rows("validation"))
        return rows[~self.expert_labelled[rows]]

    def without(self, rows: NDArray[np.intp], why: str) -> "Dataset":
        """Returns the data set with some rows in no split. `why` follows their count in a notice."""
        if not len(rows):
            return self
        splits = self.splits.copy()
        splits[rows] = LEFT_OUT
        return replace(self, splits=splits, notices=(*self.notices, f"{len(rows):,} {why}"))


def content_fingerprint(contents: Iterable[bytes]) -> str:
    """Returns a digest of inputs alone, so that a corrected label or a moved folder keeps what is cached."""
    digest = hashlib.sha256()
    for content in contents:
        digest.update(hashlib.sha256(content).digest())
    return digest.hexdigest()


@contextmanager
def naming_unreadable(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{error.filename or path} can't be read ({error.strerror})") from error


@contextmanager
def naming_row(describe: Callable[[int], str], index: int | np.integer) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise DataError(f"{describe(int(index))}: {error}") from error
