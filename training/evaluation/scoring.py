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
from model_store.rule import realized_costs
from model_store.runtime import Device, Runtime, Scores
from training.data import NOT_ASKED, OUTSIDE, Dataset, encoded_batches
from training.data.cache import cached_array
from training.data.encoding import encoding_key, with_progress
from training.evaluation.routing import Panel, assessed
from training.evaluation.terms import PLAIN, Terms

_COLUMNS = 7
# For each row, whether it is deferred or the chance that it is.
Deferred = NDArray[np.bool_] | NDArray[np.float64]


@dataclass(frozen=True)
class Outcomes:
    """All that is needed to cost a way of sharing the work with one expert, when every mistake costs 1."""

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
    def panel(self) -> Panel:
        """The rows as the rule takes them. Here there are two classes: right, and wrong."""
        answers = np.where(self.asked, self.expert_right == 0, NOT_ASKED)[:, None]
        return Panel(PLAIN, 2, np.zeros(len(self), np.intp), answers, 1 - self.model_right, self.gain[:, None])

    @property
    def right_if_deferred(self) -> NDArray[np.floating]:
        return self.expert_right

    def right(self, deferred: Deferred) -> NDArray[np.float64]:
        """Whether the final answer is right."""
        share = deferred.astype(np.float64)
        return share * self.right_if_deferred + (1 - share) * self.model_right

    def costs(self, deferred: Deferred | bool, c0: float) -> NDArray[np.float64]:
        share = np.asarray(deferred, np.float64)
        right = self.model_right, self.right_if_deferred
        asking, answering = (realized_costs(each, *right, c0) for each in (True, False))
        return np.where(share > 0, share * asking, 0) + (1 - share) * answering


@dataclass(frozen=True)
class Scored(Outcomes):
    """With what a report shows of each row, under any terms.

    For a team, `gain` is the c0 under which someone is asked, and the expert's figures are means over a row's answers.
    """

    indices: NDArray[np.intp]  # Into the data set.
    likeliest: NDArray[np.int64]
    second_score: NDArray[np.float32]  # The classifier's own for the second class, like `largest_softmax`.
    confidence: NDArray[np.float32]
    expert_accuracy: NDArray[np.float32]
    graph_gain: NDArray[np.float32]  # For the first expert and equal costs, which is what drift is measured in.
    rows: Panel

    @property
    def panel(self) -> Panel:
        return self.rows

    @property
    def right_if_deferred(self) -> NDArray[np.floating]:
        """Where an answer is no class, a service gives the model's label."""
        failed = _mean_where(self.rows.answers == OUTSIDE, self.rows.answers != NOT_ASKED)
        return np.asarray(self.expert_right + np.nan_to_num(failed) * self.model_right)


def scored(dataset: Dataset, indices: NDArray[np.intp], scores: Scores, terms: Terms = PLAIN) -> Scored:
    """From what a model gave for these rows. The data set has the experts of the terms, in their order."""
    return _beside_truth(dataset, indices, _columns(scores, terms), terms)


def score(bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, terms: Terms = PLAIN) -> Scored:
    """The indices must ascend. The graph's part is cached, so asking again with another c0 or expert is quick."""
    table = _outputs(bundle, dataset, indices, device, terms) if len(indices) else np.empty((0, _COLUMNS), np.float32)
    return _beside_truth(dataset, indices, table, terms)


def _columns(scores: Scores, terms: Terms) -> NDArray[np.float32]:
    own = scores.probabilities if scores.own_probabilities is None else scores.own_probabilities
    columns = [scores.labels, own.argmax(axis=1), own.max(axis=1), own[:, 1]]
    columns += [scores.confidence, scores.expert_accuracy, scores.gain]
    if not terms.plain:
        assert scores.beliefs is not None
        columns.append(scores.beliefs.packed())
    return np.column_stack(columns).astype(np.float32)


def _beside_truth(dataset: Dataset, indices: NDArray[np.intp], table: NDArray[np.float32], terms: Terms) -> Scored:
    labels, likeliest = table[:, :2].T.astype(np.int64)
    largest_softmax, second_score, confidence, expert_accuracy, graph_gain = table[:, 2:_COLUMNS].T
    truth, gain = dataset.labels[indices], graph_gain
    answers = np.where(
        dataset.expert_labelled[indices, None], NOT_ASKED, dataset.answers[indices, : len(terms.experts)]
    )
    seen = answers != NOT_ASKED
    if terms.channels is None:
        panel = Panel(terms, len(dataset.classes), truth, answers, labels, gain[:, None])
    else:
        beliefs = terms.channels.unpacked(table[:, _COLUMNS:])
        panel = assessed(terms, beliefs, truth, answers)
        assert panel.expert_accuracy is not None
        confidence = beliefs.probabilities[np.arange(len(truth)), panel.labels]
        expert_accuracy, gain = _mean_where(panel.expert_accuracy, seen).astype(np.float32), _highest_c0(panel)
    return Scored(
        gain,
        largest_softmax,
        panel.labels == truth,
        _mean_where(answers == truth[:, None], seen),
        indices,
        likeliest,
        second_score,
        confidence,
        expert_accuracy,
        graph_gain,
        panel,
    )


def _mean_where(values: NDArray[Any], seen: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.where(seen.any(axis=1), (values * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1), np.nan)


def _highest_c0(panel: Panel) -> NDArray[np.float32]:
    terms = panel.terms
    surcharges = [terms.surcharges.get(expert, 0) for expert in range(len(terms.experts))]
    # No price is below 0, so a discount can't make an expert worth asking who gains nothing.
    net = np.where(panel.gains > 0, panel.gains - surcharges, panel.gains)
    return np.asarray(net[:, terms.available].max(axis=1), np.float32)


def _outputs(
    bundle: Bundle, dataset: Dataset, indices: NDArray[np.intp], device: Device, terms: Terms
) -> NDArray[np.float32]:
    spec = bundle.manifest.input

    def batches() -> Iterator[NDArray[np.float32]]:
        runtime = Runtime(bundle.model_path, device)
        for batch in encoded_batches(dataset.inputs, spec, indices, KINDS[spec.kind].batch_rows):
            yield _columns(runtime.score(batch), terms)

    rows, layout = hashlib.sha256(indices.tobytes()).hexdigest(), "columns" if terms.plain else "columns and beliefs"
    key = [layout, bundle.manifest.checksums[MODEL_FILE], rows, *encoding_key(dataset.inputs, spec)]
    title = f"Scoring with {bundle.reference}"
    return np.array(cached_array(key, len(indices), lambda: with_progress(batches(), len(indices), title)))
