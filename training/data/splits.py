"""Which rows are for training, validation and testing, and the groups of rows that must share a split or a fold."""

import hashlib
import marshal
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from model_store.inputs import RawInput
from model_store.spelling import fold
from training.data.dataset import LEFT_OUT, SPLITS, DataError, Dataset, Inputs, Source, Split
from training.data.near_duplicates import near_duplicates

SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}
_TRAIN = SPLITS.index("train")
_HELD_OUT_SHARE = 0.2
# More held-out rows than this would add little precision, and are better spent on training.
_MOST_HELD_OUT: dict[Split, int] = {"test": 10_000, "validation": 5_000}
_FEWEST_HELD_OUT = 5  # What calibration needs.
# These rows are held in memory, and more would add little to a rule or a calibration.
_MOST_TUNING_ROWS = 20_000
_WANTED_ANSWERS = 5_000
_MOST_NEAR_SHARE = 0.5  # Of the test rows. Ordinary short texts give a fifth.

# With fewer, a split would hold out one or two whole inputs, and measure next to nothing.
_FEWEST_INPUTS = 15
_NO_KEY = 0

Keys = NDArray[np.uint64]


def assign_splits(
    source: Source,
    labels: NDArray[np.int64],
    seed: int,
    groups: NDArray[np.int64],
    near_groups: NDArray[np.int64],
    *,
    tested: bool = True,
) -> tuple[NDArray[np.int8], list[str]]:
    """Keeps the source's splits, and takes those that it lacks from the training rows, with a notice.

    Unless `tested`, it takes no test rows. A label that is only the expert's is always for training.
    Each of the `groups`, which are known by their first rows, ends in one split. The `near_groups` stay whole
    in the splits that are drawn here, but the source's own may part them.
    """
    splits = _given_splits(source)
    expert_labelled = source.by_expert
    splits[expert_labelled] = _TRAIN
    notices = []
    if len(leaked := leaked_rows(splits, groups)):
        splits[leaked] = LEFT_OUT
        notices.append(
            f"Warning: the data's own splits separate copies of an input or rows of a group, as at"
            f" {source.inputs.describe(int(leaked[0]))}. {len(leaked):,} validation or test rows are left out, since"
            " the fit learns from a copy or from their group; `--ignore split` splits a table afresh."
        )
    free = np.flatnonzero((splits == _TRAIN) & ~np.isin(groups, groups[expert_labelled]))
    spare, firsts, sizes = np.unique(near_groups[free], return_index=True, return_counts=True)
    order = stratified_order(labels[free[firsts]], seed)
    rows_wanted = max(1, round(_HELD_OUT_SHARE * len(free)))
    # A group that would fill a held-out split by itself is the last to be taken.
    order = order[np.argsort(sizes[order] <= rows_wanted, kind="stable")]
    share = round(_HELD_OUT_SHARE * len(spare))
    for split, most in _MOST_HELD_OUT.items():
        if SPLITS.index(split) in splits or len(order) < 2 or (split == "test" and not tested):
            continue
        rows = sizes[order[:0:-1]].cumsum()
        enough = int(rows.searchsorted(min(rows_wanted, _FEWEST_HELD_OUT))) + 1
        count = min(len(rows), max(enough, min(share, int(rows.searchsorted(most, "right")))))
        order, taken = order[:-count], free[np.isin(near_groups[free], spare[order[-count:]])]
        splits[taken] = SPLITS.index(split)
        if source.splits is not None:
            notices.append(
                f"The data has no {split} rows, so {len(taken):,} of its training rows are held out as such."
            )
    return splits, notices + _near_notices(splits, near_groups)


def assign_folds(groups: NDArray[np.integer], strata: NDArray[np.generic], folds: int, seed: int) -> NDArray[np.int64]:
    """Returns stratified fold numbers that keep each group together. A group's stratum is the largest of its rows'.

    scikit-learn's StratifiedGroupKFold takes seconds on a large table and refuses one whose classes are all rare, and
    its GroupKFold may leave a fold with none of a small stratum.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    stratum = np.zeros(len(names), np.int64)
    np.maximum.at(stratum, group_of, strata.astype(np.int64))
    shuffled = np.random.default_rng(seed).permutation(len(names))
    fold_of = np.empty_like(shuffled)
    fold_of[shuffled[np.argsort(stratum[shuffled], kind="stable")]] = np.arange(len(names)) % folds
    return fold_of[group_of]


def _near_notices(splits: NDArray[np.int8], near_groups: NDArray[np.int64]) -> list[str]:
    test = splits == SPLITS.index("test")
    leaked = int(test[leaked_rows(splits, near_groups)].sum())
    if leaked <= _MOST_NEAR_SHARE * test.sum():
        return []
    return [
        f"Warning: {leaked:,} of the data's {test.sum():,} test rows nearly repeat a train or validation row, so the"
        " figures hold only if new inputs will too. `--ignore split` splits a table afresh."
    ]


def leaked_rows(splits: NDArray[np.int8], groups: NDArray[np.int64]) -> NDArray[np.intp]:
    """Returns the held-out rows whose group is also in a split that the fit uses earlier."""
    used = splits != LEFT_OUT
    earliest = np.full(len(splits), len(SPLITS), np.int8)
    np.minimum.at(earliest, groups[used], splits[used])
    return np.flatnonzero(splits > earliest[groups])


def _given_splits(source: Source) -> NDArray[np.int8]:
    if source.splits is None:
        return np.full(len(source.labels), _TRAIN, np.int8)
    codes = {}
    for cell in dict.fromkeys(source.splits):
        if fold(cell) not in SPLIT_NAMES:
            found = f"the split {cell[:60]!r}" if fold(cell) else "no split"
            raise DataError(
                f"{source.inputs.describe(source.splits.index(cell))} has {found}; write train, validation or test,"
                " or pass `--ignore split` for a random split"
            )
        codes[cell] = SPLITS.index(SPLIT_NAMES[fold(cell)])
    return np.array([codes[cell] for cell in source.splits], np.int8)


def random_rows(rows: NDArray[np.intp] | int, most: int, seed: int = 0) -> NDArray[np.intp]:
    """Returns a sample of these rows, or of so many, in ascending order."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def stratified_order(labels: NDArray[np.int64], seed: int) -> NDArray[np.intp]:
    """Returns a shuffle in which every stretch holds each class in proportion, after one row of each class.

    So a class with a single row is trained on. How the classes are numbered has no effect.
    """
    random = np.random.default_rng(seed)
    draws, offsets = random.random((2, len(labels)))
    by_class = np.lexsort((draws, labels))
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    ranks = np.arange(len(labels)) - np.repeat(starts, sizes)
    offset = np.repeat(offsets[by_class[starts]], sizes)
    positions = np.where(ranks == 0, offset - 1, (ranks + offset) / np.repeat(sizes, sizes))
    return by_class[np.argsort(positions)]


def untrained_rows(dataset: Dataset, *, kept_classifier: bool) -> NDArray[np.intp]:
    """Returns the rows that are neither tested nor trained on. A kept classifier leaves the train rows free too."""
    return dataset.untested_truth() if kept_classifier else dataset.rows("validation")


def tuning_rows(dataset: Dataset, untrained: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """Returns the rows that a rule, a calibration and the rival threshold are fitted on."""
    if len(untrained) <= _MOST_TUNING_ROWS:
        return untrained
    shuffled = np.random.default_rng(seed).permutation(untrained)
    answered = shuffled[~np.isnan(dataset.expert_right[shuffled])]
    return np.union1d(shuffled[:_MOST_TUNING_ROWS], answered[:_WANTED_ANSWERS])


class GroupKeys(NamedTuple):
    """Keys for each row: of its input, its --group-column and its near-duplicates. A shared key joins groups."""

    inputs: Keys
    names: Keys
    near: Keys

    def groups(self) -> NDArray[np.int64]:
        """Returns each row's group, which is known by its first row."""
        return _connected([self.inputs, self.names])

    def near_groups(self) -> NDArray[np.int64]:
        """Returns the groups, joined where they hold near-duplicates."""
        return _connected(self)


def _connected(columns: Sequence[Keys]) -> NDArray[np.int64]:
    rows = np.arange(len(columns[0]))
    links = np.concatenate([np.where(keys == _NO_KEY, rows, _first_alike(keys)) for keys in columns])
    graph = coo_array((np.ones(len(links), bool), (np.tile(rows, len(columns)), links)), shape=(len(rows),) * 2)
    return _first_alike(connected_components(graph, directed=False)[1])


def group_keys(source: Source, *, copies: bool, near: bool) -> tuple[GroupKeys, list[str]]:
    """Returns a source's keys, and notices. Without `copies`, equal inputs stay apart, as equal scores should."""
    rows = len(source.labels)
    none = np.full(rows, _NO_KEY, np.uint64)
    inputs = input_keys(source.inputs) if copies else np.arange(1, rows + 1, dtype=np.uint64)
    names = none if source.groups is None else _keys(fold(cell).encode() for cell in source.groups)
    keys, distinct = GroupKeys(inputs if copies else none, names, none), len(np.unique(inputs))
    notices = []
    if distinct < min(rows, _FEWEST_INPUTS):
        keys = GroupKeys(none, names, none)
        notices.append(
            f"Warning: the {rows:,} rows hold only {distinct} different inputs, too few to keep copies in one split."
            " The figures hold for these same inputs, and say nothing of new ones."
        )
    elif distinct < rows:
        notices.append(f"The {rows:,} rows hold {distinct:,} different inputs. Copies of one stay in one split.")
    if source.groups is not None:
        count = len(np.unique(keys.groups()))
        if count < len(SPLITS) and source.splits is None:
            raise DataError(
                f"--group-column, with rows of identical inputs kept together too, makes {count} of the"
                f" {len(SPLITS)} groups that training, validation and testing need; name a column of finer groups"
            )
        notices.append(f"The rows are in {count:,} groups, each of which stays in one split.")
    # A service's cases are its traffic as it comes, near-duplicates and all.
    if copies and near and not source.exported:
        leaders = near_duplicates(source.inputs, source.labels, _first_alike(inputs))
        tied = np.isin(leaders, leaders[inputs != inputs[leaders]])
        nearer = keys._replace(near=np.where(tied, inputs[leaders], none))
        if tied.any() and len(np.unique(nearer.near_groups())) >= _FEWEST_INPUTS:
            keys = nearer
            notices.append(
                f"{tied.sum():,} rows have a near-duplicate. The splits and folds that are drawn keep those together."
            )
    return keys, notices


def input_keys(inputs: Inputs) -> Keys:
    return _keys(map(_content, inputs.raw(range(len(inputs)))))


def joined_keys(parts: Sequence[GroupKeys]) -> GroupKeys:
    return GroupKeys(*map(np.concatenate, zip(*parts, strict=True)))


def _content(raw: RawInput) -> bytes:
    # Not the encoded row: that depends on a model's categories, and a fit and its report must find the same groups.
    if isinstance(raw, Mapping):
        # Quicker than spelling the numbers out. Later versions of the format depend on which objects are shared.
        return marshal.dumps([fold(value) if isinstance(value, str) else value for value in raw.values()], 2)
    return " ".join(raw.casefold().split()).encode() if isinstance(raw, str) else bytes(raw)


def _keys(contents: Iterable[bytes]) -> Keys:
    digests = (hashlib.blake2b(each, digest_size=8).digest() if each else b"" for each in contents)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def _first_alike(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse].astype(np.int64)
