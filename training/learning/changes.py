"""What the order of the rows says of their labels: which are outdated, and which came from a broken expert."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.spelling import quoted
from training.config import FitConfig
from training.data import Dataset
from training.data.dataset import LEFT_OUT
from training.data.splits import input_keys
from training.embedding.embeddings import Embeddings
from training.heads.head import Scaling
from training.heads.names import Examples, class_texts, first_examples
from training.learning.earlier_votes import EarlierVotes
from training.learning.moves import find_moves
from training.learning.outages import outages

_MOVES_SHOWN = 10
_USUAL_SHARE = 0.1  # Of the checked answers about a class.


class Revision(NamedTuple):
    """The rows to learn from, with their labels as they would be given now."""

    dataset: Dataset
    names: Examples | None
    doubts: dict[tuple[int, int], float]  # As `Moves` has them.


def revised(config: FitConfig, embeddings: Embeddings, notify: Callable[[str], None]) -> Revision:
    """Leaves out the answers of outages, relabels rows whose class has moved, and lets an input's last answer stand.

    The cases must be oldest first. The classes' names, and then any original data, count as older still.
    """
    found = _by_neighbours(config, embeddings, notify)
    dataset = without_superseded(found.dataset)
    if count := int((dataset.splits != found.dataset.splits).sum()):
        notify(f"Left out: {count:,} rows whose input has another label in a later case, or as its truth.")
    return found._replace(dataset=dataset)


def _by_neighbours(config: FitConfig, embeddings: Embeddings, notify: Callable[[str], None]) -> Revision:
    assert config.data is not None
    dataset, network, layout = embeddings.dataset, embeddings.network, embeddings.network.layout
    rows = np.flatnonzero(dataset.splits != LEFT_OUT)
    is_case, is_fixed = dataset.exported[rows], config.head or network.frozen_key
    if not (is_fixed and layout and (parts := layout.present("published", "table")) and is_case.any()):
        return Revision(dataset, None, {})
    features, labels = embeddings.of(rows), dataset.labels[rows]
    names = (
        first_examples(network, class_texts(dataset.classes, config.data.descriptions), features)
        if config.head
        else None
    )
    lead = len(names.labels) if names else 0
    # Original data may well be sorted by class.
    originals = np.random.default_rng(config.seed).permutation(np.flatnonzero(~is_case))
    order, first = np.concatenate([originals, np.flatnonzero(is_case)]), max(1, lead + len(originals))
    scaling = Scaling(layout, parts, features)
    rows, x, labels = rows[order], scaling(features)[order], labels[order]
    if names:
        x, labels = torch.cat([scaling(names.features), x]), np.concatenate([names.labels.numpy(), labels])
    votes = EarlierVotes.of(x, labels, len(dataset.classes), first)
    broken = outages(votes)
    broken[lead:] &= dataset.expert_labelled[rows] | dataset.labels_are_answers  # The truth is never an outage.
    if broken.any():
        notify(f"Left out: {broken.sum():,} cases in runs of answers that seem unrelated to their inputs.")
        dataset, rows = dataset.without(rows[broken[lead:]], "cases seem to be an outage's."), rows[~broken[lead:]]
        votes = votes.without(broken)
    # Against the truth, an expert's usual mistake would look like a move, above all of a part of a class.
    mixed = bool(dataset.expert_labelled.any())
    labels, doubts = find_moves(votes, in_part=not mixed, excluded=usual_mistakes(dataset) if mixed else ())
    _describe(votes.labels, labels, dataset.classes, notify)
    dataset = _relabelled(dataset, rows, labels[lead:])
    return Revision(dataset, names and names._replace(labels=torch.from_numpy(labels[:lead])), doubts)


def without_superseded(dataset: Dataset) -> Dataset:
    """Leaves out each text or image that a later case labels otherwise. Only the truth supersedes the truth.

    A table's rows may be alike and yet be different things, so all their labels count.
    """
    if dataset.inputs.kind not in ("text", "image"):
        return dataset
    rows, keys = np.flatnonzero(dataset.splits != LEFT_OUT), input_keys(dataset.inputs)
    rows = rows[np.argsort(~dataset.expert_labelled[rows], kind="stable")][::-1]
    _, firsts, input_of = np.unique(keys[rows], return_index=True, return_inverse=True)
    last = rows[firsts][input_of]
    return dataset.without(
        rows[dataset.exported[last] & (dataset.labels[last] != dataset.labels[rows])], "rows are superseded."
    )


def usual_mistakes(dataset: Dataset) -> set[tuple[int, int]]:
    """Returns the pairs of a true class and an answer that the experts are known to give for it often."""
    rows, experts = np.nonzero((dataset.answers >= 0) & ~dataset.expert_labelled[:, None])
    truth = dataset.labels[rows]
    pairs, counts = np.unique(np.column_stack([truth, dataset.answers[rows, experts]]), axis=0, return_counts=True)
    usual = (counts >= _USUAL_SHARE * np.bincount(truth)[pairs[:, 0]]) & (pairs[:, 0] != pairs[:, 1])
    return {(true, given) for true, given in pairs[usual].tolist()}


def _relabelled(dataset: Dataset, rows: NDArray[np.intp], new: NDArray[np.int64]) -> Dataset:
    """Returns the data set with these rows' labels. An answer that was right stays right."""
    labels = dataset.labels.copy()
    labels[rows] = new
    answers = np.where(dataset.answers == dataset.labels[:, None], labels[:, None], dataset.answers)
    return replace(dataset, labels=labels, answers=answers)


def _describe(
    old: NDArray[np.int64], new: NDArray[np.int64], classes: Sequence[str], notify: Callable[[str], None]
) -> None:
    pairs, counts = np.unique(np.column_stack([old, new])[old != new], axis=0, return_counts=True)
    for (one, other), count in zip(pairs[:_MOVES_SHOWN], counts, strict=False):
        notify(f"Later cases show that {count:,} rows of {quoted([classes[one]])} are now {quoted([classes[other]])}.")
    if more := counts[_MOVES_SHOWN:].sum():
        notify(f"They relabel {more:,} more rows, of other classes.")
