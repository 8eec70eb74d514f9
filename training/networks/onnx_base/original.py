"""The answers of the classifier's own file on some rows, which a bundle must give too."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.inputs import InputSpec, RawInput
from model_store.inputs.feature import UNSEEN
from model_store.runtime import Runtime
from training.data import Dataset, encoded_batches
from training.data.splits import random_rows
from training.networks.onnx_base.file import OnnxFile, cpu_session, running
from training.networks.onnx_base.reading import ScoreFormat
from training.networks.onnx_base.wrapping import Feed

_BATCH_ROWS = 16
# Two logits this close may swap places when a batch is summed in another order.
_TIE = 1e-5
# How many rows are copied for each feature, and for all of them. A wide table gets one for each.
_MOST_COPIED, _ALL_COPIED = 16, 256


class _Probe(NamedTuple):
    position: int
    encoded: NDArray[Any]
    raw: RawInput | None
    change: str = ""  # What was done to it, for a message.


class ReferenceRun:
    """A run of the graph with none of a bundle's changes, a row at a time. Rows that it fails on are left out.

    `inputs` are the others as a bundle takes them, with their `scores` and, if it gives any, its own `labels`. The
    first `usual` of them are as they came. The rest are copies with a missing value or an unseen category.
    """

    def __init__(
        self,
        file: OnnxFile,
        feed: Feed,
        spec: InputSpec,
        dataset: Dataset | None,
        classes: int,
        examples: NDArray[Any] | None,
    ) -> None:
        self._path, self._dataset = file.path, dataset
        raws: list[RawInput | None]
        if dataset:
            rows = np.setdiff1d(np.arange(len(dataset.labels)), dataset.rows("test"))
            rows = rows if len(rows) else dataset.rows("test")
            rows = random_rows(rows, feed.checked_rows)
            inputs, raws = next(encoded_batches(dataset.inputs, spec, rows, len(rows))), list(dataset.inputs.raw(rows))
        else:
            inputs = feed.generated(spec, np.random.default_rng(0)) if examples is None else examples
            rows, raws = np.arange(len(inputs)), [None] * len(inputs)
        tried = [_Probe(int(row), encoded, raw) for row, encoded, raw in zip(rows, inputs, raws, strict=True)]
        kept, outputs, failure = [], [], None
        with running(file.path):
            session = cpu_session(file.model)
            for each in (*tried, *_edge_cases(spec, tried)):
                try:
                    output = session.run(None, feed.for_original(spec, each.encoded, each.raw))
                except Exception as error:  # As at a category that it never saw. Its errors share no base class.
                    failure = failure or error
                    continue
                if not (each.change and np.isnan(output[0]).any()):
                    kept.append(each)
                    outputs.append(output)
            self.usual = sum(not each.change for each in kept)
            if failure and not self.usual:
                raise failure
        self.failed, self._rows = len(tried) - self.usual, kept
        self.inputs: NDArray[Any] = np.stack([each.encoded for each in kept])
        self.scores = np.stack([each[0].ravel() for each in outputs]).astype(np.float32)
        self.labels = _indices(file, classes, [each[1].flat[0] for each in outputs]) if file.has_label else None

    def __str__(self) -> str:
        return f"{self.usual:,} {'rows of the data' if self._dataset else 'generated rows'}"

    def usual_answers(self) -> tuple[NDArray[np.float32], NDArray[np.intp] | None]:
        return self.scores[: self.usual], None if self.labels is None else self.labels[: self.usual]

    def check(self, found: NDArray[np.integer], form: ScoreFormat, classes: tuple[str, ...]) -> None:
        """Raises unless `found`, a bundle's labels for `inputs`, are the file's own."""
        logits, rows = form.logits(torch.from_numpy(self.scores)).numpy(), np.arange(len(found))
        expected = logits.argmax(1) if self.labels is None else self.labels
        differs = (found != expected) & ~np.isclose(logits[rows, found], logits[rows, expected], _TIE, _TIE)
        if self.labels is None:
            differs &= ~np.isnan(logits).any(1)
        if differs.any():
            row = self._rows[first := int(differs.argmax())]
            where = (self._dataset.inputs.describe(row.position) if self._dataset else "one of them") + row.change
            count = differs[: self.usual].sum()
            rows_said = f"{count:,} of {self}" if count else "rows with a missing or unseen value"
            raise DeferralError(
                f"the bundle's label differs from that of {self._path} on {rows_said}, so nothing was"
                f" published: {where} gets {classes[found[first]]!r} in place of {classes[expected[first]]!r}. A bundle"
                " holds numbers in float32, with about 7 digits, and scores rows in batches; the classifier mustn't"
                " depend on more digits, on chance or on the other rows of a batch"
            )

    def check_bundle(self, path: Path, form: ScoreFormat, classes: tuple[str, ...]) -> None:
        runtime = Runtime(path, "cpu")
        self.check(np.concatenate([runtime.score(batch).labels for batch in self.batches()]), form, classes)

    def batches(self) -> list[NDArray[Any]]:
        return [self.inputs[start : start + _BATCH_ROWS] for start in range(0, len(self.inputs), _BATCH_ROWS)]


def _edge_cases(spec: InputSpec, rows: Sequence[_Probe]) -> Iterator[_Probe]:
    """Yields copies of rows with a missing or unseen value, which requests will bring even if the data has none."""
    for index, feature in enumerate(spec.features):
        changes = {"a missing": np.nan} | ({} if feature.categories is None else {"an unseen": UNSEEN})
        count = np.clip(_ALL_COPIED // len(spec.features), 1, _MOST_COPIED)
        for (what, code), row in product(changes.items(), rows[:count]):
            encoded = row.encoded.copy()
            encoded[index] = code
            raw = {**(row.raw if isinstance(row.raw, Mapping) else {}), feature.name: None}
            yield _Probe(row.position, encoded, raw, f", with {what} value in {feature.name!r},")


def _indices(file: OnnxFile, classes: int, labels: list[Any]) -> NDArray[np.intp]:
    known = {label: index for index, label in enumerate(file.label_values(classes))}
    if strangers := [label for label in labels if label not in known]:
        raise DeferralError(
            f"{file.path} gives the label {str(strangers[0])!r}, which is none of its {classes} classes;"
            " name them all with --base-classes, or export it with its scores alone"
        )
    return np.array([known[label] for label in labels], np.intp)
