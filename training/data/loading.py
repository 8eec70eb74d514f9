"""From --data, given once or more, to a Dataset."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.inputs import Feature, RowSpec
from model_store.spelling import fold
from training.data.classes import class_indices, find_classes, quoted
from training.data.dataset import NOT_ASKED, OUTSIDE, DataError, Dataset, Source
from training.data.feature_table import TableRows, with_categories_of
from training.data.joining import joined, without_held_out_copies
from training.data.options import DataOptions
from training.data.sources import Reader
from training.data.splits import assign_splits

# Among classes of at least this size, one with a single row stands out.
_USUAL_CLASS_ROWS = 5


def load_dataset(
    options: DataOptions,
    *,
    classes: Sequence[str] | None = None,
    features: Sequence[Feature] | None = None,
    predecessor: Callable[[], Bundle | None] = lambda: None,
) -> Dataset:
    """With `classes`, their order is kept, and labels and answers may be their names or their indices.

    With `features`, those of a model, a table gives just these columns, each read as the model takes it.
    Exports alone may lack a class or hide a feature's type, so they take both from the `predecessor`, if there is one.
    """
    if len({Path(name).expanduser().resolve() for name in options.sources}) < len(options.sources):
        raise DataError("--data names the same data twice, which would put its test rows into training")
    readers = sorted((Reader(name, options) for name in options.sources), key=lambda reader: reader.exported)
    only_exports, by_index, fixed_features = readers[0].exported, classes is not None, bool(features)
    notices = []
    if only_exports and classes is None and (bundle := predecessor()):
        classes, spec = bundle.manifest.classes, bundle.manifest.input
        ignored = set(map(fold, options.ignore))
        features = [each for each in spec.features if fold(each.name) not in ignored] if spec.kind == "row" else None
        notices.append(f"The classes and features are those of {bundle.reference}; another --name starts afresh.")
    sources = _read(readers, features)
    if classes is None:
        deciding = [source for source in sources if only_exports or not source.exported]
        classes, notices = find_classes([label for source in deciding for label in source.labels])
    parts = [
        # Beside other data an export gives no test rows, so the figures compare with those of a fit without it.
        _part(source, tuple(classes), by_index, options.seed, tested=only_exports or not source.exported)
        for source in sources
    ]
    if len(classes) < 2:
        raise DataError(f"{readers[0].name} has only the class {quoted(classes)}; a classifier needs two or more")
    dataset = parts[0]
    if only_exports or len(parts) > 1:
        dataset = joined(parts, None if fixed_features else _row_spec(sources))
        dataset = dataset.without(_superseded(sources), "cases are in a later export too, and count once.")
        dataset = without_held_out_copies(dataset)
    return replace(dataset, notices=(*notices, *_lone_notices(dataset.labels, classes), *dataset.notices))


def _read(readers: Sequence[Reader], features: Sequence[Feature] | None) -> list[Source]:
    """The first settles the kind of input, and the features unless they are given."""
    first = readers[0].read(features)
    sources = [first]
    for reader in readers[1:]:
        spec = first.inputs.default_spec()
        sources.append(reader.read(spec.features if spec.kind == "row" else None))
        if (kind := sources[-1].inputs.kind) != spec.kind:
            raise DataError(f"{readers[0].name} holds {spec.kind}s, but {reader.name} holds {kind}s")
    return sources


def _row_spec(sources: Sequence[Source]) -> RowSpec | None:
    if sources[0].inputs.kind != "row":
        return None
    spec = sources[0].inputs.default_spec()
    assert isinstance(spec, RowSpec)
    return with_categories_of(spec.features, [each.inputs for each in sources if isinstance(each.inputs, TableRows)])


def _part(source: Source, classes: tuple[str, ...], by_index: bool, seed: int, *, tested: bool) -> Dataset:
    labels = class_indices(source.labels, classes, by_index=by_index)
    _check_labels(source, labels, classes)
    cells = source.expert_answers or [""] * len(labels)
    answers = class_indices(cells, classes, by_index=by_index)
    splits, held_out = assign_splits(source, labels, seed, tested=tested)
    return Dataset(
        classes,
        labels,
        answers,
        splits,
        source.inputs,
        exported=np.full(len(labels), source.exported),
        expert_labelled=np.full(len(labels), False) if source.expert_labelled is None else source.expert_labelled,
        split_at_random=source.splits is None,
        notices=(*source.notices, *_outside_notices(cells, answers), *held_out),
    )


def _superseded(sources: Sequence[Source]) -> NDArray[np.intp]:
    """Where exports overlap, the later one may have a correction or the truth."""
    ids = [each for source in sources for each in source.ids or [""] * len(source.labels)]
    last = {each: row for row, each in enumerate(ids)}
    return np.flatnonzero([bool(each) and last[each] != row for row, each in enumerate(ids)])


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
