"""Which rows must share a split: copies of one input, near-duplicates, and those with one value in --group-column."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from model_store.inputs import RawInput
from model_store.spelling import fold
from training.data.dataset import SPLITS, DataError, Inputs, Source
from training.data.near_duplicates import near_duplicates

# With fewer, a split would hold out one or two whole inputs, and measure next to nothing.
_FEWEST_INPUTS = 15
_NO_KEY = 0

Keys = NDArray[np.uint64]


class Ties(NamedTuple):
    """Keys for each row. Rows that share one are tied, and so are the rows tied to those."""

    inputs: Keys
    names: Keys
    near: Keys

    def groups(self) -> NDArray[np.int64]:
        """Each row's group, which is known by its first row."""
        return _connected([self.inputs, self.names])

    def near_groups(self) -> NDArray[np.int64]:
        """The groups, joined where they hold near-duplicates."""
        return _connected(self)


def _connected(ties: Sequence[Keys]) -> NDArray[np.int64]:
    rows = np.arange(len(ties[0]))
    links = np.concatenate([np.where(keys == _NO_KEY, rows, _first_alike(keys)) for keys in ties])
    graph = coo_array((np.ones(len(links), bool), (np.tile(rows, len(ties)), links)), shape=(len(rows),) * 2)
    return _first_alike(connected_components(graph, directed=False)[1])


def find_ties(source: Source, *, copies: bool = True) -> tuple[Ties, list[str]]:
    """Without `copies`, equal inputs aren't tied: two cases may well get the same scores."""
    rows = len(source.labels)
    none = np.full(rows, _NO_KEY, np.uint64)
    inputs = input_keys(source.inputs) if copies else np.arange(1, rows + 1, dtype=np.uint64)
    names = none if source.groups is None else _keys(fold(cell).encode() for cell in source.groups)
    ties, distinct = Ties(inputs if copies else none, names, none), len(np.unique(inputs))
    notices = []
    if distinct < min(rows, _FEWEST_INPUTS):
        ties = Ties(none, names, none)
        notices.append(
            f"Warning: the {rows:,} rows hold only {distinct} different inputs, too few to keep copies in one split."
            " The figures hold for these same inputs, and say nothing of new ones."
        )
    elif distinct < rows:
        notices.append(f"The {rows:,} rows hold {distinct:,} different inputs. Copies of one stay in one split.")
    if source.groups is not None:
        count = len(np.unique(ties.groups()))
        if count < len(SPLITS) and source.splits is None:
            raise DataError(
                f"--group-column, with rows of identical inputs kept together too, makes {count} of the"
                f" {len(SPLITS)} groups that training, validation and testing need; name a column of finer groups"
            )
        notices.append(f"The rows are in {count:,} groups, each of which stays in one split.")
    # A service's cases are its traffic as it comes, near-duplicates and all.
    if copies and not source.exported:
        leaders = near_duplicates(source.inputs, source.labels, _first_alike(inputs))
        tied = np.isin(leaders, leaders[inputs != inputs[leaders]])
        nearer = ties._replace(near=np.where(tied, inputs[leaders], none))
        if tied.any() and len(np.unique(nearer.near_groups())) >= _FEWEST_INPUTS:
            ties = nearer
            notices.append(
                f"{tied.sum():,} rows have a near-duplicate. The splits and folds that are drawn keep those together."
            )
    return ties, notices


def input_keys(inputs: Inputs) -> Keys:
    return _keys(map(_content, inputs.raw(range(len(inputs)))))


def joined_ties(parts: Sequence[Ties]) -> Ties:
    return Ties(*map(np.concatenate, zip(*parts, strict=True)))


def _content(raw: RawInput) -> bytes:
    # Not the encoded row: that depends on a model's categories, and a fit and its report must find the same groups.
    if isinstance(raw, Mapping):
        return repr([fold(value) if isinstance(value, str) else value for value in raw.values()]).encode()
    return " ".join(raw.casefold().split()).encode() if isinstance(raw, str) else bytes(raw)


def _keys(contents: Iterable[bytes]) -> Keys:
    digests = (hashlib.blake2b(each, digest_size=8).digest() if each else b"" for each in contents)
    return np.fromiter(map(int.from_bytes, digests), np.uint64)


def _first_alike(keys: NDArray[np.integer]) -> NDArray[np.int64]:
    _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[inverse].astype(np.int64)
