"""Rows of a data set as a model scores them, with who was right. Every figure in training starts from these."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.inputs import KINDS
from model_store.rule import Pricing, Rule, realized_costs
from model_store.rule.rule import GRAPH_COLUMNS
from model_store.runtime import Device, Runtime, Scores
from training.data import NOT_ASKED, OUTSIDE, Dataset, encoded_batches
from training.data.cache import cached_array
from training.data.encoding import encoding_key, with_progress
from training.evaluation.routing import RoutedRows

# The likeliest class, its score and the second class's score, all before calibration. The rule's columns follow.
_OWN_COLUMNS = 3
_RIGHT_OR_WRONG = Rule(("right", "wrong"), None, Pricing(0))
# For each row, whether it is deferred or the chance that it is.
Deferred = NDArray[np.bool_] | NDArray[np.float64]


@dataclass(frozen=True)
class Outcomes:
    """Who is right on each row, which is all that it takes to cost a strategy with one expert and equal costs."""

    gain: NDArray[np.float32]
    largest_softmax: NDArray[np.float32]
    model_right: NDArray[np.bool_]
    expert_right: NDArray[np.floating]  # NaN where the expert wasn't asked.

    def __len__(self) -> int:
        return len(self.gain)

    @property
    def asked(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.expert_right))

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        return self if chosen.all() else type(self)(*(getattr(self, each.name)[chosen] for each in fields(self)))

    def where_asked(self) -> Self:
        return self._answered

    @cached_property
    def _answered(self) -> Self:
        return self.where(self.asked)

    @property
    def routed(self) -> RoutedRows:
        """The rows as the rule takes them, with just two classes: right, and wrong."""
        answers = np.where(self.asked, self.expert_right == 0, NOT_ASKED)[:, None]
        unknown = np.full(len(self), np.nan)
        found = self.rule.assess(np.column_stack([1 - self.model_right, unknown, unknown, self.gain]))
        return RoutedRows(self.rule, found, np.zeros(len(self), np.intp), answers)

    @property
    def rule(self) -> Rule:
        return _RIGHT_OR_WRONG

    @property
    def right_if_deferred(self) -> NDArray[np.floating]:
        return self.expert_right

    def right(self, deferred: Deferred) -> NDArray[np.float64]:
        """Returns whether each final answer is right, or the chance that it is."""
        share = deferred.astype(np.float64)
        return share * self.right_if_deferred + (1 - share) * self.model_right

    def costs(self, deferred: Deferred | bool, c0: float) -> NDArray[np.float64]:
        share = np.asarray(deferred, np.float64)
        right = self.model_right, self.right_if_deferred
        asking, answering = (realized_costs(each, *right, c0) for each in (True, False))
        return np.where(share > 0, share * asking, 0) + (1 - share) * answering


@dataclass(frozen=True)
class Scored(Outcomes):
    """Outcomes under any rule, with what a report shows of each row.

    For a team, `gain` is the c0 under which someone is asked, and the expert's figures are means over a row's answers.
    """

    indices: NDArray[np.intp]  # Into the data set.
    likeliest: NDArray[np.int64]
    second_score: NDArray[np.float32]  # The classifier's own for the second class, like `largest_softmax`.
    confidence: NDArray[np.float32]
    expert_accuracy: NDArray[np.float32]
    graph_gain: NDArray[np.float32]  # For the first expert and equal costs, which is what drift is measured in.
    rows: RoutedRows

    @property
    def routed(self) -> RoutedRows:
        return self.rows

    @property
    def rule(self) -> Rule:
        return self.rows.rule

    @property
    def right_if_deferred(self) -> NDArray[np.floating]:
        """Whether a deferred row ends right. Where an answer is no class, a service gives the model's label."""
        failed = _mean_where(self.rows.answers == OUTSIDE, self.rows.answers != NOT_ASKED)
        return np.asarray(self.expert_right + np.nan_to_num(failed) * self.model_right)


OUTCOMES = ("gain", "largest_softmax", "model_right", "expert_right")
from_outcomes = Outcomes  # SHIM


def scored(dataset: Dataset, indices: NDArray[np.intp], scores: Scores, rule: Rule) -> Scored:
    """Returns these rows with the `scores` that a model gave them. The data set has the rule's experts, in order."""
    return _beside_truth(dataset, indices, _columns(scores, rule), rule)


def score(bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, rule: Rule) -> Scored:
    """Scores these rows, whose indices must ascend. The graph's part is cached, so another c0 or expert is quick."""
    empty = np.empty((0, _OWN_COLUMNS + GRAPH_COLUMNS), np.float32)
    return _beside_truth(
        dataset, indices, _outputs(bundle, dataset, indices, device, rule) if len(indices) else empty, rule
    )


def _columns(scores: Scores, rule: Rule) -> NDArray[np.float32]:
    own = scores.probabilities if scores.own_probabilities is None else scores.own_probabilities
    return np.column_stack([own.argmax(axis=1), own.max(axis=1), own[:, 1], rule.pack(scores)]).astype(np.float32)


def _beside_truth(dataset: Dataset, indices: NDArray[np.intp], table: NDArray[np.float32], rule: Rule) -> Scored:
    likeliest, largest_softmax, second_score, *_, graph_gain = table[:, : _OWN_COLUMNS + GRAPH_COLUMNS].T
    truth, found = dataset.labels[indices], rule.assess(table[:, _OWN_COLUMNS:])
    answers = np.where(dataset.expert_labelled[indices, None], NOT_ASKED, dataset.answers[indices, : len(rule.experts)])
    seen = answers != NOT_ASKED
    return Scored(
        rule.highest_c0s(found).astype(np.float32),
        largest_softmax,
        found.labels == truth,
        _mean_where(answers == truth[:, None], seen),
        indices,
        likeliest.astype(np.int64),
        second_score,
        found.confidence.astype(np.float32),
        _mean_where(found.expert_accuracy, seen).astype(np.float32),
        graph_gain,
        RoutedRows.of(rule, found, truth, answers, found.beliefs),
    )


def _mean_where(values: NDArray[Any], seen: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.where(seen.any(axis=1), (values * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1), np.nan)


def _outputs(
    bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, rule: Rule
) -> NDArray[np.float32]:
    spec = bundle.manifest.input

    def batches() -> Iterator[NDArray[np.float32]]:
        runtime = Runtime(bundle.model_path, device)
        for batch in encoded_batches(dataset.inputs, spec, indices, KINDS[spec.kind].batch_rows):
            yield _columns(runtime.score(batch), rule)

    rows, layout = hashlib.sha256(indices.tobytes()).hexdigest(), f"own, packed, beliefs={rule.uses_channels}"
    key = [layout, bundle.manifest.checksums[MODEL_FILE], rows, *encoding_key(dataset.inputs, spec)]
    title = f"Scoring with {bundle.reference}"
    return np.array(cached_array(key, len(indices), lambda: with_progress(batches(), len(indices), title)))
