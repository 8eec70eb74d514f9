"""Loads --data, given once or more, as one Dataset. Each source keeps the split that it would have by itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.inputs import Feature, RowSpec
from model_store.spelling import fold, missing_from, quoted
from training.data.answers import (
    FLAWLESS_ANSWERS,
    agreement_notices,
    flawless_notices,
    labelled_by_answers,
    lacks_truth,
    outside_notices,
    to_wide_form,
    unify_experts,
)
from training.data.classes import class_indices, find_classes
from training.data.dataset import LEFT_OUT, NOT_ASKED, DataError, Dataset, Indices, JoinedInputs, Source
from training.data.encoding import digests
from training.data.score_log import LoggedScores, without_unknown_rows
from training.data.sources import Reader
from training.data.splits import SPLIT_NAMES, GroupKeys, assign_splits, group_keys, joined_keys
from training.data.tables.class_labels import in_stated_order, with_names
from training.data.tables.feature_columns import FeatureColumns, with_categories_of
from training.options.data import DataOptions

# Among classes of at least this size, one with a single row stands out.
_USUAL_CLASS_ROWS = 5


def load_dataset(
    options: DataOptions,
    *,
    classes: Sequence[str] | None = None,
    features: Sequence[Feature] | None = None,
    predecessor: Callable[[], Bundle | None] = lambda: None,
) -> Dataset:
    """Reads, groups and splits the data that the options name.

    With `classes`, their order is kept, and labels and answers may be their names or their indices.
    With `features`, those of a model, a table gives just these columns, each read as the model takes it.
    Exports alone may lack a class or hide a feature's type, so they take both from the `predecessor`, if there is one.
    """
    if len({Path(name).expanduser().resolve() for name in options.sources}) < len(options.sources):
        raise DataError("--data names the same data twice, which would put its test rows into training")
    readers = sorted((Reader(name, options, classes) for name in options.sources), key=lambda reader: reader.exported)
    only_exports, by_index, fixed_features = readers[0].exported, classes is not None, bool(features)
    notices = []
    if only_exports and classes is None and (bundle := predecessor()):
        classes, spec = options.classes or bundle.manifest.classes, bundle.manifest.input
        ignored = set(map(fold, options.ignore))
        features = [each for each in spec.features if fold(each.name) not in ignored]
        kept = "classes and features" if classes == bundle.manifest.classes else "features"
        notices.append(f"The {kept} are those of {bundle.reference}; another --name starts afresh.")
    if classes is None and options.classes:
        classes = options.classes
    read = _read(readers, features)
    known = list(map(without_unknown_rows, read)) if options.scores else read
    wide = [to_wide_form(source, scores=options.scores) for source in known]
    experts, sources = unify_experts(list(map(labelled_by_answers, wide)))
    agreement = lacks_truth(sources)
    if classes is None:
        stated = next((reader.stated_classes for reader in readers if reader.stated_classes), ())
        sources = [with_names(source, stated) for source in sources]
        deciding = [source for source in sources if only_exports or not source.exported]
        classes, notices = find_classes([label for source in deciding for label in source.labels])
        classes = in_stated_order(classes, stated)
    if not by_index and not options.classes and (added := _added_classes(sources, classes)):
        classes = (*classes, *added)
        notices.append(f"The exported cases add to the classes: {quoted(added)}.")
    notices += agreement_notices(sources)
    if options.group_column and all(source.groups is None for source in sources):
        notices.append(f"Warning: the data has no column {options.group_column!r} to take its groups from.")
    found = (group_keys(source, copies=not options.scores, near=options.near_duplicates_together) for source in sources)
    keys, group_notices = zip(*found, strict=True)
    parts = [
        # Beside other data an export gives no test rows, so the figures compare with those of a fit without it.
        _as_dataset(
            source,
            each,
            tuple(classes),
            experts,
            by_index,
            options,
            tested=only_exports or not source.exported,
            agreement=agreement,
        )
        for source, each in zip(sources, keys, strict=True)
    ]
    if len(classes) < 2:
        raise DataError(f"{readers[0].name} has only the class {quoted(classes)}; a classifier needs two or more")
    dataset = parts[0]
    if only_exports or len(parts) > 1:
        dataset = _joined(parts, None if fixed_features else _row_spec(read), joined_keys(keys))
        dataset = dataset.without(_superseded_cases(sources), "cases are in a later export too, and count once.")
        dataset = _without_held_out_copies(dataset)
    if options.scores:
        dataset = replace(dataset, inputs=LoggedScores(dataset.inputs, classes, read[0]))
    dataset = _without_parted_groups(dataset)
    rare = _rare_label_notices(dataset.labels, classes)
    return replace(dataset, notices=tuple(chain(rare, notices, dataset.notices, *group_notices)))


def _read(readers: Sequence[Reader], features: Sequence[Feature] | None) -> list[Source]:
    """Reads every source. The first settles the kind of input, and the features unless they are given."""
    first = readers[0].read(features)
    sources = [first]
    for reader in readers[1:]:
        spec = first.inputs.default_spec()
        sources.append(reader.read(spec.features, first.text_column))
        if (kind := sources[-1].inputs.kind) != spec.kind:
            raise DataError(f"{readers[0].name} holds {spec.kind}s, but {reader.name} holds {kind}s")
    return sources


def _added_classes(sources: Sequence[Source], classes: Sequence[str]) -> tuple[str, ...]:
    """Returns the classes that only exported cases have. They go last, so that the others keep their places."""
    labels = [label for source in sources if source.exported for label in source.labels]
    return find_classes(missing_from(labels, classes))[0]


def _row_spec(sources: Sequence[Source]) -> RowSpec | None:
    tables = [each.inputs for each in sources if isinstance(each.inputs, FeatureColumns)]
    return with_categories_of(sources[0].inputs.default_spec().features, tables) if tables else None


def _as_dataset(
    source: Source,
    keys: GroupKeys,
    classes: tuple[str, ...],
    experts: tuple[str, ...],
    by_index: bool,
    options: DataOptions,
    *,
    tested: bool,
    agreement: bool,
) -> Dataset:
    labels = class_indices(source.labels, classes, by_index=by_index)
    _check_labels(source, labels, classes)
    cells = [source.answers.get(name) or [""] * len(labels) for name in experts]
    answers = np.stack([class_indices(each, classes, by_index=by_index) for each in cells], axis=1)
    groups, near_groups = keys.groups(), keys.near_groups()
    # When the answers are the measure, it is the few true labels that can judge nobody.
    splitting = replace(source, expert_labelled=~source.by_expert) if agreement else source
    splits, held_out = assign_splits(splitting, labels, options.seed, groups, near_groups, tested=tested)
    one_column = fold(options.label_column) == fold(options.expert_column)
    enough = one_column or len(labels) >= FLAWLESS_ANSWERS
    copied = agreement or (source.expert_labelled is None and enough and bool((answers == labels[:, None]).all()))
    notices, true = outside_notices(experts, cells, answers), ~source.by_expert
    notices += [] if copied or source.exported else flawless_notices(experts, labels[true], answers[true])
    given_splits = {SPLIT_NAMES.get(fold(cell)) for cell in set(source.splits or ())}
    return Dataset(
        classes,
        labels,
        answers,
        splits,
        source.inputs,
        exported=np.full(len(labels), source.exported),
        expert_labelled=source.by_expert & (not agreement),
        split_at_random=source.splits is None,
        groups=groups,
        notices=(*source.notices, *notices, *held_out),
        labels_are_answers=copied,
        experts=experts,
        weights=source.weights,
        near_groups=near_groups,
        own_validation="validation" in given_splits,
        own_test="test" in given_splits,
        text_column=source.text_column,
    )


def _superseded_cases(sources: Sequence[Source]) -> NDArray[np.intp]:
    """Returns the cases that a later export has too, perhaps with a correction or the truth."""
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


def _rare_label_notices(labels: NDArray[np.int64], classes: Sequence[str]) -> list[str]:
    counts = np.bincount(labels)
    lone = [classes[index] for index in np.flatnonzero(counts == 1).tolist()]
    if not lone or np.median(counts[counts > 0]) < _USUAL_CLASS_ROWS:
        return []
    return [f"Each of these labels is on a single row, and may be a typo: {quoted(lone)}."]


def _joined(parts: Sequence[Dataset], spec: RowSpec | None, keys: GroupKeys) -> Dataset:
    """Joins data sets that have the same classes, experts and kind. Images take their default size from the first."""
    names = ("labels", "answers", "splits", "exported", "expert_labelled")
    columns: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
    weights = [np.ones(len(part.labels)) if part.weights is None else part.weights for part in parts]
    return replace(
        parts[0],
        inputs=JoinedInputs([part.inputs for part in parts], spec),
        notices=tuple(notice for part in parts for notice in part.notices),
        groups=keys.groups(),
        near_groups=keys.near_groups(),
        weights=np.concatenate(weights) if any(part.weights is not None for part in parts) else None,
        labels_are_answers=any(part.labels_are_answers for part in parts),
        **columns,
    )


def _without_held_out_copies(dataset: Dataset) -> Dataset:
    """Leaves out exported cases that repeat a held-out row, as a replay sends, so that those aren't learnt."""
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


def _without_parted_groups(dataset: Dataset) -> Dataset:
    """Leaves out rows whose group has another split in an earlier data set, whose own rows so never move."""
    used = np.flatnonzero(dataset.splits != LEFT_OUT)
    _, firsts, group = np.unique(dataset.groups[used], return_index=True, return_inverse=True)
    parted = used[dataset.splits[used] != dataset.splits[used[firsts]][group]]
    notice = "rows have a copy or their group in another split of earlier data, and are left out."
    return dataset.without(parted, notice)
