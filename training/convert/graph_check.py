"""The comparison of a converted graph, fed as a bundle feeds it, with the model that it was made from."""

import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import InputError
from model_store.inputs import RowSpec
from model_store.inputs.in_bulk import encode_columns
from model_store.spelling import fold
from training.convert.own_model import OwnModel, Predictions
from training.networks import Network
from training.networks.onnx_base.classifier import OnnxClassifier
from training.networks.onnx_base.columns import UNSEEN_WORD
from training.options.base import BaseOptions

# A bundle holds numbers in float32, so a row that lies just on a tree's split may go the other way.
_MOST_OTHER_LABELS = 0.01
_MOST_MEAN_DIFFERENCE = 0.005
_ROUNDING = 1e-4
# The rows that each column's odd values are put into. A wide table gets fewer.
_MOST_PROBED, _FEWEST_PROBED, _ALL_PROBED = 200, 30, 6000


class GraphDifference(NamedTuple):
    """How far a graph's answers are from the model's on some rows. The fields' order ranks the closest first."""

    too_large: bool
    other_labels: float  # The share of rows.
    mean: float  # The mean of each row's largest move in probability.
    largest: float
    rows: int
    where: str  # What is odd about the rows, if anything.

    @property
    def is_rounding(self) -> bool:
        return not self.other_labels and self.largest < _ROUNDING

    def __str__(self) -> str:
        labels = f"on {self.rows:,} rows{self.where}, {self.other_labels * self.rows:,.0f} get another label"
        return labels + (f" and a probability moves by up to {self.largest:.2g}" if self.largest else "")


class _OddValueTrial(NamedTuple):
    """The model's answers when every row has this value in one column."""

    column: str
    value: object
    expected: Predictions


class GraphCheck:
    """Measures how far each graph is from one model, whose own predictions it works out once."""

    def __init__(self, own: OwnModel) -> None:
        self._own = own
        count = np.clip(_ALL_PROBED // len(own.columns), _FEWEST_PROBED, _MOST_PROBED)
        self._probed = np.unique(np.linspace(0, len(own.sample) - 1, count, dtype=np.intp))

    def difference(self, graph: bytes) -> GraphDifference:
        """Returns the worst difference, among the data's rows and those with a missing or unseen value in each column.

        Each set is judged alone, so that one column's fault isn't lost among the others. It raises a DeferralError
        for a graph that a bundle can't hold.
        """
        network, encoded = self._wrapped(graph)
        found = [self._between(network, encoded, self._own.expected, "")]
        if found[0].too_large:
            return found[0]
        for column, value, expected in self._probes:
            changed = encoded[self._probed]
            for index, feature in enumerate(network.spec.features):
                if fold(feature.name) == fold(column):
                    changed[:, index] = feature.encode(value)
            where = f" with {'a missing' if value is None else 'an unseen'} value in {column!r}"
            found.append(self._between(network, changed, expected, where))
        return found[0] if (worst := max(found)).is_rounding else worst

    def _wrapped(self, graph: bytes) -> tuple[Network, NDArray[np.float32]]:
        own = self._own
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "model.onnx")).write_bytes(graph)
            base = OnnxClassifier(str(path), BaseOptions(base_classes=own.classes, base_features=own.columns), None)
        cells = {fold(name): column.to_list() for name, column in own.sample.items()}
        encoded = encode_columns(RowSpec(features=base.features), [cells[fold(each.name)] for each in base.features])
        if encoded.errors:
            raise InputError(next(iter(encoded.errors.values())))
        return base.network(None, lambda _: None, encoded.tensors[self._probed]), encoded.tensors

    @cached_property
    def _probes(self) -> list[_OddValueTrial]:
        rows, found = self._own.sample.iloc[self._probed], []
        for name, column in self._own.sample.items():
            for value in _odd_values(column):
                changed = rows.copy(deep=False)
                changed[name] = value
                try:
                    found.append(_OddValueTrial(name, value, self._own.predictions(changed)))
                except Exception:  # The model has no answer to differ from.
                    continue
        return found

    def _between(
        self, network: Network, encoded: NDArray[np.float32], expected: Predictions, where: str
    ) -> GraphDifference:
        found = network.head(network.backbone(torch.tensor(encoded))).softmax(1).numpy()
        labels, rows = found.argmax(1), np.arange(len(found))
        other, moves = labels != expected.labels, np.zeros(1)
        if expected.scores is not None and self._own.gives_probabilities:
            other &= np.abs(expected.scores[rows, labels] - expected.scores[rows, expected.labels]) >= _ROUNDING
            # A bundle lifts a label that isn't the likeliest class, so those rows say nothing of the graph's scores.
            moves = np.abs(found - expected.scores).max(1) * (expected.scores.argmax(1) == expected.labels)
        # Among hundreds of small sets, some will have a row on a split, so each is forgiven its worst.
        spared = (other.any(), moves.max()) if where else (0, 0)
        too_large = bool(
            other.sum() - spared[0] > _MOST_OTHER_LABELS * len(rows)
            or moves.sum() - spared[1] > _MOST_MEAN_DIFFERENCE * len(rows)
        )
        return GraphDifference(
            too_large, float(other.mean()), float(moves.mean()), float(moves.max()), len(rows), where
        )


def _odd_values(column: Any) -> Iterator[object]:
    """Yields a missing value and an unseen one. A number may be a category's code, so it is whole."""
    yield None
    values = column.dtype.categories if column.dtype.name == "category" else column.dropna()
    if values.dtype.kind in "iuf" and len(values := values[np.isfinite(values)]):
        yield int(2 * float(values.max()) - float(values.min())) + 1
    elif values.dtype.kind == "O":
        yield UNSEEN_WORD
