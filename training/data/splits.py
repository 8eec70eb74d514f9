"""Which rows are for training, validation and testing."""

import numpy as np
from numpy.typing import NDArray

from model_store.spelling import fold
from training.data.dataset import SPLITS, DataError, Source, Split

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


def assign_splits(
    source: Source, labels: NDArray[np.int64], seed: int, *, tested: bool = True
) -> tuple[NDArray[np.int8], list[str]]:
    """Keeps the source's splits, and takes those that it lacks from the training rows, with a notice.

    Unless `tested`, it takes no test rows. A label that is only the expert's is always for training.
    """
    splits = _given_splits(source)
    expert_labelled = np.full(len(labels), False) if source.expert_labelled is None else source.expert_labelled
    splits[expert_labelled] = _TRAIN
    spare = np.flatnonzero((splits == _TRAIN) & ~expert_labelled)
    spare = spare[_stratified_order(labels[spare], seed)]
    share = max(1, round(_HELD_OUT_SHARE * len(spare)))
    notices = []
    for split, most in _MOST_HELD_OUT.items():
        if SPLITS.index(split) in splits or len(spare) < 2 or (split == "test" and not tested):
            continue
        count = min(share, most)
        spare, taken = spare[:-count], spare[-count:]
        splits[taken] = SPLITS.index(split)
        if source.splits is not None:
            notices.append(f"The data has no {split} rows, so {count:,} of its training rows are held out as such.")
    return splits, notices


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


def _stratified_order(labels: NDArray[np.int64], seed: int) -> NDArray[np.intp]:
    """A shuffle in which every stretch holds each class in proportion, after one row of each class.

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
