"""What a bundle records of its fit's rows, and how they are found again. A path or a row's position proves nothing."""

import hashlib
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import AliasPath, BaseModel, Field

from model_store.bundle import Bundle
from model_store.errors import BundleError, DeferralError
from model_store.inputs import InputSpec, RowSpec, ScoreSpec
from model_store.manifest import FittedRows
from model_store.runtime import Scores
from training.data import DataError, DataOptions, Dataset, encoded_array, load_dataset
from training.data.encoding import digests
from training.data.splits import random_rows

OUT_OF_FOLD_FILE = "out-of-fold.npz"
# With many experts or classes, a sample of the rows keeps the bundle small.
_MOST_OUT_OF_FOLD_BYTES = 32 * 2**20
_SAMPLED_ROWS = 256
_SHORT_DIGEST_BYTES = 6
# With the fit's data gone, other rows are refused if the sample shows that this share of them was learnt from.
_MOST_OVERLAP = 0.05
_MOST_REPEATS = 0.01
# A number that was saved with fewer digits has moved by less than this share of its column's standard deviation.
_ROUNDING = 0.05


def record(dataset: Dataset, spec: InputSpec) -> FittedRows:
    """Returns the digests by which a fit's rows will be known."""
    learnt = np.union1d(dataset.rows("train"), dataset.rows("validation"))
    sample = random_rows(learnt, _SAMPLED_ROWS)
    short = sorted(map(_shortened, digests(dataset.inputs, spec, sample)))
    return FittedRows(tested=_test_digest(dataset, spec), learnt=len(learnt), sample=" ".join(short))


class FitRecord(BaseModel):
    """What is known of a fit, from its bundle or from the reply to GET /model."""

    name: str
    version: int
    classes: tuple[str, ...]
    spec: InputSpec = Field(alias="input")
    options: DataOptions | None = Field(None, validation_alias=AliasPath("recipe", "data"))  # None with no data.
    rows: FittedRows | None = Field(None, alias="fitted_rows")

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        return cls.model_validate(dict(bundle.manifest) | {"name": bundle.name, "version": bundle.version})

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"

    def options_with(self, given: Mapping[str, Any]) -> DataOptions:
        """Returns the options for reading rows, in which the `given` fields take the place of the fit's."""
        if self.options is None and "data" not in given:
            raise DeferralError(f"{self.reference} was fitted on no data; pass --data")
        return (self.options or DataOptions()).after_fit(given)

    def names_own_file(self, options: DataOptions) -> bool:
        return self.options is not None and Path(self.options.data).resolve() == Path(options.data).resolve()

    def load(self, options: DataOptions) -> Dataset:
        """Reads rows in the bundle's classes and features."""
        kind = self.spec.kind
        dataset = load_dataset(options.for_kind(kind), classes=self.classes, features=self.spec.features)
        if kind != dataset.inputs.kind:
            raise DataError(f"{self.reference} takes {kind}s, but {options.data} holds {dataset.inputs.kind}s")
        return dataset

    def was_tested_on(self, dataset: Dataset) -> bool:
        """Returns whether the data set's test rows are proved to be the fit's."""
        if self.rows is None or not len(dataset.rows("test")):
            return False
        return self.rows.tested == _test_digest(dataset, self.spec)


@dataclass(frozen=True)
class RowMatch:
    """How a data set's rows relate to those of a fit."""

    dataset: Dataset
    own: bool  # They are the fit's rows, in the fit's splits.
    unseen: NDArray[np.bool_]  # For other data: False where a row may have been learnt from.
    notices: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    overlaps: bool = False  # Some rows that are marked unseen were learnt from, going by the bundle's sample.


def match_rows(fit: FitRecord, dataset: Dataset, options: DataOptions, *, trust_path: bool = True) -> RowMatch:
    """Finds the rows of a data set that a fit learnt from, and refuses one in which they can't be told apart.

    Without `trust_path`, the data set may have been split otherwise than the fit's, even if it is the same file.
    """
    everything = np.full(len(dataset.labels), True)
    if fit.options is None:
        return RowMatch(dataset, False, everything)
    if fit.was_tested_on(dataset):
        return RowMatch(dataset, True, everything)
    same_path, found = trust_path and fit.names_own_file(options), _row_digests(dataset, fit.spec)
    original, fitted = (None, []) if same_path else _read_again(fit, fit.options)
    if fit.rows is None:
        original, fitted = (dataset, found) if same_path else (original, fitted)
        # With no digests, nothing proves that a split which is drawn now is the one that was drawn then.
        intact = original is not None and original.own_test
        problem = f"{fit.reference} has no record of its test rows, and its data doesn't name them"
        unproven = f"{fit.reference} has no record of its rows, so the figures hold only if its data is as it was."
        doubts = [f"{unproven} Fit it again to be sure."] * (original is not None)
    else:
        intact, doubts = original is not None and fit.was_tested_on(original), []
        problem = f"{fit.options.data} doesn't give the test rows that {fit.reference} was fitted with"
        if same_path and dataset.split_at_random:
            raise _indistinguishable(f"{problem}, and has no split column")
    if original and intact and (same := _as_fitted(original, fitted, dataset, found, fit.spec)):
        differs = same.inputs is not dataset.inputs or not np.array_equal(same.splits, dataset.splits)
        notice = "These are the rows that the bundle was fitted on, so each keeps the split that it had."
        return RowMatch(same, True, everything, [notice] * differs, doubts)

    if isinstance(fit.spec, ScoreSpec) and (_many_repeat(found) or _many_repeat(fitted)):
        doubt = (
            "Many rows have the same scores, so those that were fitted on can't be told from new ones. The figures hold"
            " only if none of them was fitted on."
        )
        return RowMatch(dataset, False, everything, [], [doubt])
    held_out = set(original.rows("test").tolist()) if original and intact else set()
    seen = {digest for row, digest in enumerate(fitted) if row not in held_out}
    unseen = np.array([each not in seen for each in found], np.bool_)
    if not intact and not unseen.any():
        raise _indistinguishable(problem, restorable=fit.rows is not None)
    overlap = 0.0
    if not intact and not doubts:
        state = "has changed since" if same_path or original else "can't be read here"
        doubts.append(
            f"The data that the bundle was fitted on, {fit.options.data}, {state}, so these rows weren't checked"
            " against all of it. The figures hold only if none of them was fitted on."
        )
        if fit.rows:
            unseen, overlap = _against_sample(fit.rows, dataset, found, unseen)
            about = f"About {overlap:.0%} of the rows to test on were fitted on, going by a sample in the bundle."
            if overlap > _MOST_OVERLAP and dataset.split_at_random:
                cause = f"The fit's data, {fit.options.data}, {state}, and {options.data} has no split column"
                raise _indistinguishable(f"{about} {cause}")
            doubts += [about] * bool(overlap)
    left_out = f"{(~unseen).sum():,} of {len(unseen):,} rows repeat an input that was fitted on, and are left out."
    return RowMatch(dataset, False, unseen, [] if unseen.all() else [left_out], doubts, overlaps=bool(overlap))


def out_of_fold_file(dataset: Dataset, spec: InputSpec, rows: NDArray[np.intp], scores: Scores) -> bytes:
    """Returns the content of the file that keeps a cross-fitted bundle's out-of-fold scores.

    A row is known by a digest of its input, so it is found again in any order, and can't be read back.
    """
    arrays = {name: values for name, values in vars(scores).items() if values is not None}
    room = _MOST_OUT_OF_FOLD_BYTES // sum(values[0].nbytes for values in arrays.values())
    kept = random_rows(len(rows), room)
    arrays = {name: values[kept] for name, values in arrays.items()}
    np.savez(file := io.BytesIO(), digests=_digest_array(dataset, spec, rows[kept]), **arrays)
    return file.getvalue()


def out_of_fold(bundle: Bundle, dataset: Dataset, among: NDArray[np.intp]) -> tuple[NDArray[np.intp], Scores] | None:
    """Returns the rows `among` these that have out-of-fold scores, and the scores; None unless it was cross-fitted.

    Such a bundle has trained on its validation rows. So whatever is tuned on them, such as a rival threshold, must be
    tuned on these scores and not on the graph's.
    """
    if (checksum := bundle.manifest.checksums.get(OUT_OF_FOLD_FILE)) is None:
        return None
    path = bundle.path / OUT_OF_FOLD_FILE
    if not path.is_file() or hashlib.sha256(content := path.read_bytes()).hexdigest() != checksum:
        raise BundleError(f"bundle {bundle.reference} is damaged: {OUT_OF_FOLD_FILE} doesn't match its checksum")
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        arrays = dict(file)
    kept = {digest: place for place, digest in enumerate(arrays.pop("digests").tolist())}
    wanted = _digest_array(dataset, bundle.manifest.input, among).tolist()
    places = np.array([kept.get(each, -1) for each in wanted], int)
    return among[places >= 0], Scores(**{name: values[places[places >= 0]] for name, values in arrays.items()})


def _read_again(fit: FitRecord, options: DataOptions) -> tuple[Dataset | None, list[bytes]]:
    """Returns the data that is now at the fit's path, if it can be read, and each row's digest."""
    try:
        original = fit.load(options)
        return original, _row_digests(original, fit.spec)
    except DataError:
        return None, []


def _shortened(digest: bytes) -> str:
    return digest[:_SHORT_DIGEST_BYTES].hex()


def _test_digest(dataset: Dataset, spec: InputSpec) -> str:
    return hashlib.sha256(b"".join(sorted(digests(dataset.inputs, spec, dataset.rows("test"))))).hexdigest()


def _row_digests(dataset: Dataset, spec: InputSpec) -> list[bytes]:
    return list(digests(dataset.inputs, spec, np.arange(len(dataset.labels))))


def _digest_array(dataset: Dataset, spec: InputSpec, rows: NDArray[np.intp]) -> NDArray[np.bytes_]:
    return np.array(list(digests(dataset.inputs, spec, rows)), np.bytes_)


def _many_repeat(found: list[bytes]) -> bool:
    return len(found) - len(set(found)) > _MOST_REPEATS * len(found)


def _indistinguishable(problem: str, *, restorable: bool = True) -> DataError:
    first = "Put the fit's data back as it was, fit again" if restorable else "Fit it again"
    return DataError(
        f"{problem}, so the rows that were trained on can't be told apart. {first}, or pass --data with new rows"
    )


def _as_fitted(
    original: Dataset, fitted: list[bytes], dataset: Dataset, found: list[bytes], spec: InputSpec
) -> Dataset | None:
    """Returns the data set in the original's splits, if it holds the same rows: in any order, or with fewer digits."""
    if len(fitted) != len(found):
        return None

    def by_answer(rows: Dataset) -> Iterable[int]:  # So that copies of an input pair up with their own answers.
        return map(int, np.lexsort(np.sort(rows.answers, axis=1).T))

    waiting = defaultdict(list)
    for row in reversed(list(by_answer(original))):
        waiting[fitted[row], original.labels[row]].append(original.splits[row])
    splits = dataset.splits.copy()
    for row in by_answer(dataset):
        if not (copies := waiting[found[row], dataset.labels[row]]):
            rounded = _is_rounded(original, dataset, spec)
            return replace(dataset, inputs=original.inputs, splits=original.splits) if rounded else None
        splits[row] = copies.pop()
    return replace(dataset, splits=splits)


def _is_rounded(original: Dataset, dataset: Dataset, spec: InputSpec) -> bool:
    """Returns whether a table is the original, row for row, but for the last digits of its numbers.

    A spreadsheet saves such a copy. No digest would know its rows, so those that were trained on would be tested.
    """
    if not spec.features or not np.array_equal(original.labels, dataset.labels):
        return False
    if isinstance(spec, RowSpec) and spec.has_text:
        spec, rows = RowSpec(features=spec.features), range(len(dataset.labels))
        pairs = zip(original.inputs.raw(rows), dataset.inputs.raw(rows), strict=True)
        if any(spec.text_of(one) != spec.text_of(other) for one, other in pairs):
            return False
    ours, theirs = encoded_array(original, spec), encoded_array(dataset, spec)
    shares = [_ROUNDING if each.is_numeric else 0 for feature in spec.features for each in feature.fields]
    return np.allclose(ours, theirs, atol=shares * np.nan_to_num(ours).std(axis=0, dtype=float), equal_nan=True)


def _against_sample(
    rows: FittedRows, dataset: Dataset, found: list[bytes], unseen: NDArray[np.bool_]
) -> tuple[NDArray[np.bool_], float]:
    """Leaves out the sampled rows too, and estimates the share of those still to be tested that were learnt from."""
    sample = rows.sample.split()
    hit = np.isin([_shortened(each) for each in found], sample)
    tested = unseen if dataset.split_at_random else unseen & np.isin(np.arange(len(found)), dataset.rows("test"))
    hits = len({found[row] for row in np.flatnonzero(hit & tested)})
    # One stray copy says little of how many others there are, so it stands only for itself.
    others = max(0, hits - 1) * (rows.learnt / max(1, len(sample)) - 1)
    return unseen & ~hit, min(1.0, others / max(1, int((tested & ~hit).sum())))
