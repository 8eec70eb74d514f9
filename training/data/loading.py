"""From --data to a Dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import Feature
from model_store.spelling import fold
from training.data.cifar import read_cifar
from training.data.classes import class_indices, find_classes, quoted
from training.data.csv_table import CsvTable
from training.data.dataset import NOT_ASKED, OUTSIDE, DataError, Dataset, Source
from training.data.digits import read_digits
from training.data.feature_table import TableRows
from training.data.folders import read_folders
from training.data.image_table import TableImages
from training.data.options import DataOptions
from training.data.parquet_table import ParquetTable
from training.data.splits import assign_splits
from training.data.synthetic import read_synthetic
from training.data.table import Table, find_column, require_column, text_column

_BUILT_IN: dict[str, Callable[[DataOptions], Source]] = {
    "digits": read_digits,
    "synthetic": read_synthetic,
    "cifar10": read_cifar,
    "cifar100": read_cifar,
}
_TABLES: dict[str, Callable[[Path, DataOptions], Table]] = {
    ".csv": CsvTable,
    ".tsv": CsvTable,
    ".txt": CsvTable,
    ".parquet": ParquetTable,
    ".pq": ParquetTable,
}
# Among classes of at least this size, one with a single row stands out.
_USUAL_CLASS_ROWS = 5


def load_dataset(
    options: DataOptions, *, classes: Sequence[str] | None = None, features: Sequence[Feature] | None = None
) -> Dataset:
    """With `classes`, their order is kept, and labels and answers may be their names or their indices.

    With `features`, those of a model, a table gives just these columns, each read as the model takes it.
    """
    source = _read_source(options, features)
    names, merges = find_classes(source.labels) if classes is None else (tuple(classes), [])
    labels = class_indices(source.labels, names, by_index=classes is not None)
    _check_labels(source, labels, names)
    if len(names) < 2:
        raise DataError(f"{options.data} has only the class {quoted(names)}; a classifier needs two or more")
    cells = source.expert_answers or [""] * len(labels)
    answers = class_indices(cells, names, by_index=classes is not None)
    splits, held_out = assign_splits(source, labels, options.seed)
    notices = (*source.notices, *merges, *_lone_notices(labels, names), *_outside_notices(cells, answers), *held_out)
    return Dataset(names, labels, answers, splits, source.inputs, notices)


def _read_source(options: DataOptions, features: Sequence[Feature] | None) -> Source:
    if options.data in _BUILT_IN:
        return _BUILT_IN[options.data](options)
    path = Path(options.data).expanduser()
    choices = f"--data takes {', '.join(_BUILT_IN)}, a folder of class folders, or a .csv, .tsv or .parquet table"
    try:
        if not options.data or not path.exists():
            raise DataError(f"there is no file or folder {options.data!r}; {choices}")
        if path.is_dir():
            return read_folders(path)
        if path.suffix.lower() not in _TABLES:
            raise DataError(f"{path} is of no known format; {choices}")
        return _read_table(_TABLES[path.suffix.lower()](path, options), options, features)
    except OSError as error:
        raise DataError(f"{error.filename or path} can't be read ({error.strerror})") from error


def _read_table(table: Table, options: DataOptions, features: Sequence[Feature] | None) -> Source:
    ignored = {fold(require_column(table, name, "--ignore")) for name in options.ignore}

    def optional(name: str) -> list[str] | None:
        column = None if fold(name) in ignored else find_column(table, name)
        return None if column is None else text_column(table, column)

    labels = text_column(table, require_column(table, options.label_column, "--label-column"))
    if not labels:
        raise DataError(f"{table.path} has no rows")
    if options.expert_column != DataOptions().expert_column:
        require_column(table, options.expert_column, "--expert-column")
    if options.image_column != DataOptions().image_column:
        require_column(table, options.image_column, "--image-column")
    answers, splits = optional(options.expert_column), optional("split")
    image_column = find_column(table, options.image_column)
    if image_column and fold(image_column) not in ignored and not features:
        return Source(TableImages(table, image_column), labels, answers, splits)
    rows = TableRows(table, options, features)
    return Source(rows, labels, answers, splits, tuple(rows.notices))


def _check_labels(source: Source, labels: NDArray[np.int64], classes: Sequence[str]) -> None:
    bad = np.flatnonzero(labels < 0).tolist()
    if not bad:
        return
    where = source.inputs.describe(bad[0])
    others = f" ({len(bad):,} rows have no usable label)" if len(bad) > 1 else ""
    if labels[bad[0]] == NOT_ASKED:
        raise DataError(f"{where} has no label{others}; fill it in or remove the row")
    label = quoted([source.labels[bad[0]]])
    raise DataError(f"{where} has the label {label}{others}, but the model's classes are {quoted(classes)}")


def _lone_notices(labels: NDArray[np.int64], classes: Sequence[str]) -> list[str]:
    counts = np.bincount(labels)
    lone = [classes[index] for index in np.flatnonzero(counts == 1).tolist()]
    if not lone or np.median(counts[counts > 0]) < _USUAL_CLASS_ROWS:
        return []
    return [f"Each of these labels is on a single row, and may be a typo: {quoted(lone)}."]


def _outside_notices(cells: Sequence[str], answers: NDArray[np.int64]) -> list[str]:
    outside = Counter(cells[index] for index in np.flatnonzero(answers == OUTSIDE).tolist())
    if not outside:
        return []
    return [
        f"The expert's answer is outside the classes, and so wrong, on {outside.total():,} of {len(cells):,} rows:"
        f" {quoted(cell for cell, _ in outside.most_common())}. Leave a cell empty where the expert wasn't asked."
    ]
