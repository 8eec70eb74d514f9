"""Rows of a data set as a model scores them, with who was right. Every figure in training starts from these."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.inputs import KINDS
from model_store.rule import Assessment, Pricing, Rule, realized_costs
from model_store.rule.channels import Floats, Indices
from model_store.rule.rule import GRAPH_COLUMNS, pack
from model_store.runtime import Device, Runtime, Scores
from training.data import NOT_ASKED, OUTSIDE, Dataset, encoded_batches
from training.data.cache import cached_array
from training.data.dataset import Inputs
from training.data.encoding import encoding_key, with_progress
from training.evaluation.routing import RoutedRows

# The likeliest class, its score and the second class's score, all before calibration. The rule's columns follow.
_OWN_COLUMNS = 3
# What `from_outcomes` takes, which is all that a strategy's cost needs with one expert and equal costs.
OUTCOMES = ("gain", "largest_softmax", "model_right", "expert_right")


@dataclass(frozen=True, kw_only=True)
class Scored(RoutedRows):
    """Routed rows with the classifier's own scores, from before calibration, and who is right on each.

    For a team, the expert's figures are means over a row's answers. They are NaN where there is none.
    """

    indices: NDArray[np.intp]  # Into the data set.
    likeliest: Indices
    largest_softmax: NDArray[np.float32]
    second_score: NDArray[np.float32]  # That of the second class.
    graph_gain: NDArray[np.float32]  # For the first expert and equal costs, which is what drift is measured in.

    @cached_property
    def gain(self) -> NDArray[np.float32]:
        """The c0 under which each row is deferred."""
        return self.rule.highest_c0s(self.assessment).astype(np.float32)

    @property
    def confidence(self) -> NDArray[np.float32]:
        return self.assessment.confidence.astype(np.float32)

    @property
    def expert_accuracy(self) -> NDArray[np.float32]:
        return self._mean_over_answers(self.assessment.expert_accuracy).astype(np.float32)

    @property
    def model_right(self) -> NDArray[np.bool_]:
        return np.asarray(self.labels == self.truth)

    @cached_property
    def expert_right(self) -> NDArray[np.float64]:
        return self._mean_over_answers(self.answers == self.truth[:, None])

    @cached_property
    def right_if_deferred(self) -> NDArray[np.float64]:
        """Whether a deferred row ends right. Where an answer is no class, a service gives the model's label."""
        return self.expert_right + self._mean_over_answers(self.answers == OUTSIDE) * self.model_right

    def right(self, deferred: NDArray[np.bool_] | NDArray[np.float64]) -> NDArray[np.float64]:
        """Returns the chance that each final answer is right, given the chance that its row is deferred."""
        share = deferred.astype(np.float64)
        return share * self.right_if_deferred + (1 - share) * self.model_right

    def costs(self, deferred: NDArray[np.bool_] | bool, c0: float) -> NDArray[np.float64]:
        """Returns each row's cost with one expert and equal costs."""
        return realized_costs(deferred, self.model_right, self.right_if_deferred, c0)

    def _mean_over_answers(self, values: NDArray[Any]) -> NDArray[np.float64]:
        seen = self.answers != NOT_ASKED
        return np.where(self.asked, (values * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1), np.nan)


def from_outcomes(
    gain: NDArray[np.float32],
    largest_softmax: NDArray[np.float32],
    model_right: NDArray[np.bool_],
    expert_right: Floats,
) -> Scored:
    """Returns rows of which only the outcomes were kept, as if there were two classes: right, and wrong."""
    rule, count = Rule(("right", "wrong"), None, Pricing(0)), len(gain)
    labels, unknown = 1 - model_right, np.full(count, np.nan)
    table = np.column_stack([labels, largest_softmax, unknown, labels, unknown, unknown, gain])
    answers = np.where(np.isnan(expert_right), NOT_ASKED, expert_right == 0)[:, None]
    return _from_table(
        table, rule.assess(table[:, _OWN_COLUMNS:]), rule, np.arange(count), np.zeros(count, np.intp), answers
    )


def scored(dataset: Dataset, indices: NDArray[np.intp], scores: Scores, rule: Rule) -> Scored:
    """Returns these rows with the `scores` that a model gave them. The data set has the rule's experts, in order."""
    # The beliefs may be large, so they are assessed where they lie rather than copied into the table.
    table, beliefs = _columns(scores, beliefs=False), scores.beliefs if rule.uses_channels else None
    found = rule.assess(table[:, _OWN_COLUMNS:]) if beliefs is None else rule.assess_beliefs(beliefs)
    return _beside_truth(dataset, indices, table, found, rule)


def score(bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, rule: Rule) -> Scored:
    """Scores these rows, whose indices must ascend. The graph's part is cached, so another c0 or expert is quick."""
    empty = np.empty((0, _OWN_COLUMNS + GRAPH_COLUMNS), np.float32)
    table = _outputs(bundle, dataset, indices, device, rule) if len(indices) else empty
    return _beside_truth(dataset, indices, table, rule.assess(table[:, _OWN_COLUMNS:]), rule)


def run_graph(bundle: Bundle, inputs: Inputs, indices: Indices, device: Device) -> Iterator[Scores]:
    """Yields the scores of these inputs, a batch at a time."""
    runtime, spec = Runtime(bundle.model_path, device), bundle.manifest.input
    yield from map(runtime.score, encoded_batches(inputs, spec, indices, KINDS[spec.kind].batch_rows))


def _columns(scores: Scores, *, beliefs: bool) -> NDArray[np.float32]:
    own = scores.probabilities if scores.own_probabilities is None else scores.own_probabilities
    columns = [own.argmax(axis=1)[:, None], own.max(axis=1)[:, None], own[:, 1:2], pack(scores, beliefs=beliefs)]
    return np.concatenate(columns, axis=1, dtype=np.float32)


def _beside_truth(
    dataset: Dataset, indices: NDArray[np.intp], table: NDArray[np.float32], found: Assessment, rule: Rule
) -> Scored:
    answers = np.where(dataset.expert_labelled[indices, None], NOT_ASKED, dataset.answers[indices, : len(rule.experts)])
    return _from_table(table, found, rule, indices, dataset.labels[indices], answers)


def _from_table(
    table: NDArray[Any], found: Assessment, rule: Rule, indices: NDArray[np.intp], truth: Indices, answers: Indices
) -> Scored:
    likeliest, largest_softmax, second_score, *_, graph_gain = table[:, : _OWN_COLUMNS + GRAPH_COLUMNS].T
    return Scored(
        rule,
        found,
        truth,
        answers,
        indices=indices,
        likeliest=likeliest.astype(np.int64),
        largest_softmax=largest_softmax,
        second_score=second_score,
        graph_gain=graph_gain,
    ).with_draws(found.beliefs)


def _outputs(
    bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, rule: Rule
) -> NDArray[np.float32]:
    rows, layout = hashlib.sha256(indices.tobytes()).hexdigest(), f"own, packed, beliefs={rule.uses_channels}"
    key = [layout, bundle.manifest.checksums[MODEL_FILE], rows, *encoding_key(dataset.inputs, bundle.manifest.input)]
    batches = (
        _columns(each, beliefs=rule.uses_channels) for each in run_graph(bundle, dataset.inputs, indices, device)
    )
    title = f"Scoring with {bundle.reference}"
    return np.array(cached_array(key, len(indices), lambda: with_progress(batches, len(indices), title)))
