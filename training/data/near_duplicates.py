"""Finds inputs that are nearly the same: edits of one text, a ticket and its forward, a photo that was saved twice.

A classifier that has learnt one of them knows the others, so across a split they make it seem surer than it may be.
No network is involved, so that a report finds the same groups as the fit did.
"""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree

from model_store.inputs import ImageSpec, RowSpec
from model_store.spelling import fold
from training.data.cache import cached_array
from training.data.dataset import Inputs
from training.data.encoding import encoded_batches, encoding_key, with_progress

# A pattern with more rows than this is a kind of traffic, which will come again, and not one input repeated.
_LARGEST_GROUP = 30
# Nor may a group be more than this share of a small data set, or its splits and folds would be lumpy.
_LARGEST_SHARE = 0.05
# More of a class than this is what the class looks like, and a model that was kept from it would never learn it.
_LARGEST_SHARE_OF_CLASS = 0.25
# Under this share of the rows they change no figure much, and chance alone makes some.
_SMALLEST_SHARE = 0.1
_MOST_ROWS = 200_000

_TEXT_SIMILARITY = 0.6  # The cosine, of words and pairs of words weighted by their rarity.
_RARE_SIMILARITY = 0.1  # The part of it that must come from terms which only a group's worth of texts have.
_CHARACTERS_READ = 5_000
# In scripts that put no space between words, each character is one.
_WORD = r"[^\W\u0e00-\u0eff\u3040-\u9fff]+|\w"

# Points are near when the next one is this many times as far.
_GAP = 5
_DIMENSIONS = 16
_FEWEST_FEATURES = 3  # On a line or a plane, such gaps come by chance.
_THUMBNAIL = ImageSpec(height=8, width=8, interpolation="bilinear")
_BATCH_ROWS = 1024


class _Pairs(NamedTuple):
    """Rows that are near each other, the nearest first."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]


_NO_PAIRS = _Pairs(np.arange(0), np.arange(0))


def near_duplicates(inputs: Inputs, labels: Sequence[str], copies: NDArray[np.int64]) -> NDArray[np.int64]:
    """Returns each row's group, known by its first row. `copies` are the groups of exact copies, known likewise."""
    distinct = np.unique(copies)
    largest = min(_LARGEST_GROUP, int(_LARGEST_SHARE * len(distinct)))
    if largest < 2 or len(inputs) > _MOST_ROWS:
        return copies
    groups = DisjointSet(range(len(distinct)))
    for first, second in zip(*(each.tolist() for each in _pairs(inputs, distinct, largest)), strict=True):
        if groups.subset_size(first) + groups.subset_size(second) <= largest:
            groups.merge(first, second)
    classes = [fold(labels[row]) for row in distinct.tolist()]
    sizes = Counter(classes)

    def fills_a_class(members: set[int]) -> bool:
        counts = Counter(classes[each] for each in members)
        return any(count > max(1, _LARGEST_SHARE_OF_CLASS * sizes[name]) for name, count in counts.items())

    found = [sorted(each) for each in groups.subsets() if len(each) > 1 and not fills_a_class(each)]
    if sum(map(len, found)) < _SMALLEST_SHARE * len(distinct):
        return copies
    leaders = np.arange(len(copies))
    for members in found:
        leaders[distinct[members]] = distinct[members[0]]
    return leaders[copies]


def _pairs(inputs: Inputs, rows: NDArray[np.int64], largest: int) -> _Pairs:
    """Returns the pairs of rows that are near each other, as places in `rows`."""
    if inputs.kind == "text":
        return _similar_texts(text[:_CHARACTERS_READ] for text in inputs.raw(rows))
    if inputs.kind == "image":
        return _close_points(_thumbnails(inputs)[rows], largest)
    if isinstance(spec := inputs.default_spec(), RowSpec) and spec.has_text:
        return _similar_texts(spec.text_of(row)[:_CHARACTERS_READ] for row in inputs.raw(rows))
    if len(spec.features) >= _FEWEST_FEATURES:
        return _close_points(_table_points(inputs, rows), largest)
    return _NO_PAIRS


def _similar_texts(texts: Iterator[str]) -> _Pairs:
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer  # Slow to import.

    hashing = HashingVectorizer(token_pattern=_WORD, ngram_range=(1, 2), n_features=2**22, binary=True, norm=None)
    terms = TfidfTransformer().fit_transform(hashing.transform(texts)).astype(np.float32)
    # Only texts that share a rare term are compared, which keeps the work in proportion to their number.
    rare = terms[:, terms.getnnz(axis=0) <= _LARGEST_GROUP]
    by_term, parts = rare.T.tocsr(), []
    for start in range(0, terms.shape[0], _BATCH_ROWS):
        shared = (rare[start : start + _BATCH_ROWS] @ by_term).tocoo()
        compared = (shared.data >= _RARE_SIMILARITY) & (shared.row + start < shared.col)
        first, second = shared.row[compared] + start, shared.col[compared]
        parts.append((first, second, np.asarray(terms[first].multiply(terms[second]).sum(axis=1)).ravel()))
    first, second, similarity = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-similarity.round(4), kind="stable")[: (similarity.round(4) >= _TEXT_SIMILARITY).sum()]
    return _Pairs(first[order], second[order])


def _close_points(points: NDArray[np.float64], largest: int) -> _Pairs:
    tree = KDTree(points)

    def around(rows: NDArray[np.intp]) -> _Pairs:
        # A search that may be off by a factor of three is far quicker, and still finds whatever lies within the gap.
        distances, neighbours = (each[:, 1:] for each in tree.query(points[rows], largest + 1, eps=2))
        before_gap = distances[:, 1:] > _GAP * distances[:, :-1]
        row, place = np.nonzero(np.logical_or.accumulate(before_gap[:, ::-1], axis=1)[:, ::-1])
        order = np.argsort(distances[row, place].round(6), kind="stable")
        return _Pairs(rows[row][order], neighbours[row, place][order])

    # Most data has none, which a sample shows in a fraction of the time.
    sample = np.random.default_rng(0).permutation(len(points))[:_BATCH_ROWS]
    has_some = len(np.unique(around(sample).first)) >= _SMALLEST_SHARE / 2 * len(sample)
    return around(np.arange(len(points))) if has_some else _NO_PAIRS


def _thumbnails(inputs: Inputs) -> NDArray[np.float64]:
    def batches() -> Iterator[NDArray[np.float64]]:
        for batch in encoded_batches(inputs, _THUMBNAIL, range(len(inputs)), _BATCH_ROWS):
            pixels = batch.reshape(len(batch), -1) / 255
            yield (pixels - pixels.mean(axis=1, keepdims=True)) @ _directions(0, pixels.shape[1])

    key = ["thumbnails", *encoding_key(inputs, _THUMBNAIL)]
    return np.asarray(cached_array(key, len(inputs), lambda: with_progress(batches(), len(inputs), "Comparing images")))


def _table_points(inputs: Inputs, rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Projects rows to points. A number moves one along its column's direction, and a category along its own."""
    spec, points = inputs.default_spec(), np.zeros((len(rows), _DIMENSIONS))
    table = np.concatenate(list(encoded_batches(inputs, spec, rows, _BATCH_ROWS)))
    # Of a date's fields only the first, its trend: which others there are depends on a model's span.
    starts = np.cumsum([0, *(len(feature.fields) for feature in spec.features[:-1])])
    for feature, column in zip(spec.features, table.T[starts].astype(np.float64), strict=True):
        seed, known = zlib.crc32(feature.name.encode()), ~np.isnan(column)
        if feature.categories is not None:
            # By their order in the table, since a model may number them otherwise.
            _, firsts, codes = np.unique(column, return_index=True, return_inverse=True)
            points += _directions(seed, len(firsts))[firsts.argsort().argsort()[codes]]
        elif known.any() and (spread := column[known].std()):
            points[known] += np.outer((column[known] - column[known].mean()) / spread, _directions(seed, 1))
    return points


def _directions(seed: int, count: int) -> NDArray[np.float64]:
    """Returns random directions. Projecting on them keeps a small distance small, and a large one large."""
    return np.random.default_rng(seed).normal(size=(count, _DIMENSIONS))
