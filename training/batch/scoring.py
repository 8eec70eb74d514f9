"""One pass from a file of inputs to a file of decisions."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray
from tqdm import tqdm

from model_store.errors import DeferralError
from model_store.files import replacing
from model_store.inputs.feature import UNSEEN, Feature
from model_store.inputs.in_bulk import Encoded
from model_store.spelling import fold, quoted
from training.batch.reading import FileInputs
from training.batch.writing import can_hold, format_of
from training.data.tables.parquet_table import parquet_parts

ERROR = "error"
_TYPES = {str: pyarrow.string(), float: pyarrow.float64(), bool: pyarrow.bool_()}
_ERRORS_SHOWN = 3
_FEWEST_ROWS_TO_WARN = 10
_USUAL_UNSEEN_SHARE = 0.1


@dataclass
class ScoringTotals:
    """The counts of one pass through a file, and the messages that they give."""

    rows: int = 0
    failed: int = 0
    deferred: Counter[str] = field(default_factory=Counter)  # By expert.
    first_errors: list[str] = field(default_factory=list)
    # By feature, once there are rows.
    unseen: NDArray[np.intp] = field(default_factory=lambda: np.zeros(1, np.intp))
    empty: NDArray[np.intp] = field(default_factory=lambda: np.zeros(1, np.intp))

    def summary(self, out: Path) -> str:
        scored, deferred = self.rows - self.failed, self.deferred.total()
        share = f" ({deferred / scored:.1%})" if scored else ""
        team = ", ".join(f"{count:,} to {name}" for name, count in self.deferred.most_common())
        whom = f": {team}" if len(self.deferred) > 1 else ""
        return f"Wrote {self.rows:,} rows to {out}. Of {scored:,} decisions, {deferred:,}{share} defer{whom}."

    def warnings(self, features: Sequence[Feature]) -> list[str]:
        """Returns warnings of columns that are spelt otherwise than in the fit, which the model would ignore."""
        if not features or self.rows < _FEWEST_ROWS_TO_WARN:
            return []
        unseen = zip(features, self.unseen / self.rows, strict=True)
        empty = [each.name for each, count in zip(features, self.empty, strict=True) if count == self.rows]
        return [f"Warning: no row has a value for {quoted(empty)}."] * bool(empty) + [
            f"Warning: on {share:.0%} of the rows, {each.name!r} holds none of the model's categories,"
            f" {quoted(each.categories)}."
            for each, share in unseen
            if each.categories and share > _USUAL_UNSEEN_SHARE
        ]

    def complaint(self) -> str:
        said = f"{self.failed:,} of {self.rows:,} inputs couldn't be scored; the last column says why. The first:"
        return "\n  ".join([said, *self.first_errors])


def check_output(source: Path, out: Path) -> None:
    format_of(out)
    if out.exists() and source.exists() and out.samefile(source):
        raise DeferralError(f"--output would replace {source}; name another file")
    if out.suffix.lower() == ".parquet" and out.resolve().is_relative_to(source.resolve()) and parquet_parts(source):
        raise DeferralError(f"{out} would become a part of the table in {source}; write it elsewhere")


def score_file(
    inputs: FileInputs,
    out: Path,
    added: dict[str, type],
    decide: Callable[[Encoded], dict[str, NDArray[Any]]],
    notify: Callable[[str], None],
) -> ScoringTotals:
    """Writes the inputs beside the `added` columns that `decide` gives. The file appears whole or not at all."""
    theirs = list(inputs.schema or [pyarrow.field(name, pyarrow.string()) for name in inputs.columns])
    kept = [position for position, each in enumerate(theirs) if can_hold(out, each.type)]
    for notice in inputs.notices:
        notify(notice)
    if left_out := [each.name for position, each in enumerate(theirs) if position not in kept]:
        notify(f"Only a .parquet output can hold the bytes in {quoted(left_out)}, so that is left out.")
    names = _free_names(inputs.columns, [*added, ERROR], notify)
    ours = [pyarrow.field(name, _TYPES[kind]) for name, kind in zip(names, [*added.values(), str], strict=True)]
    schema, totals = pyarrow.schema([*(theirs[position] for position in kept), *ours]), ScoringTotals()
    try:
        with (
            replacing(out, private=True) as file,
            format_of(out)(file, schema) as write,
            tqdm(total=len(inputs), unit=" rows", unit_scale=True, disable=None, leave=False) as progress,
        ):
            for batch in inputs.batches():
                encoded = inputs.encode(batch, totals.rows)
                columns, count = decide(encoded), len(encoded.tensors)
                decided = [_with_gaps(columns[name], _TYPES[kind], encoded) for name, kind in added.items()]
                errors = list(map(encoded.errors.get, range(count)))
                write([*(batch[position] for position in kept), *decided, errors])
                _count(totals, inputs, encoded, columns)
                progress.update(count)
    except OSError as error:
        raise DeferralError(f"can't write {out} ({error.strerror or error})") from error
    for warning in totals.warnings(inputs.features):
        notify(warning)
    return totals


def _with_gaps(values: NDArray[Any], kind: pyarrow.DataType, encoded: Encoded) -> Any:
    """Returns a column of results, with an empty cell for each input that failed."""
    if encoded.errors:
        cells = np.full(len(encoded.tensors), None)
        cells[encoded.good()] = values
        values = cells
    return values.tolist() if kind == pyarrow.string() else pyarrow.array(values, kind)


def _free_names(theirs: Sequence[str], ours: Sequence[str], notify: Callable[[str], None]) -> list[str]:
    """Returns names for our columns that none of the caller's has, since those keep theirs."""
    taken, names = set(map(fold, theirs)), []
    for name in ours:
        while fold(name) in taken:
            name = f"deferral_{name}"
        names.append(name)
    if renamed := [f"{old} is in {new!r}" for old, new in zip(ours, names, strict=True) if old != new]:
        notify(f"Your own columns keep their names, so the decision's {', '.join(renamed)}.")
    return names


def _count(totals: ScoringTotals, inputs: FileInputs, encoded: Encoded, columns: dict[str, Any]) -> None:
    shown = sorted(encoded.errors)[: _ERRORS_SHOWN - len(totals.first_errors)]
    totals.first_errors += [f"{inputs.describe(totals.rows + each)}: {encoded.errors[each]}" for each in shown]
    totals.rows += len(encoded.tensors)
    totals.failed += len(encoded.errors)
    if inputs.features:
        totals.unseen = totals.unseen + (encoded.codes == UNSEEN).sum(axis=0)
        totals.empty = totals.empty + np.isnan(encoded.codes).sum(axis=0)
    totals.deferred.update(columns["expert_name"][columns["decision"] == "defer"].tolist())
