"""A fitted model, which can be scored as it is or published as a bundle."""

import tempfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.bundle import MODEL_FILE, Bundle
from model_store.manifest import FittedExpert, HeldOut, Manifest
from model_store.runtime import Scores
from model_store.store import Store
from training.config import FitConfig
from training.data import Dataset, encoded_batches
from training.decider import Decider
from training.embeddings import Embeddings
from training.estimates import Estimates
from training.export import check_export, export_network
from training.held_out import Outcomes, held_out
from training.networks import Network
from training.precision.lowering import Accuracies

_CHECKED_ROWS = 16


@dataclass(frozen=True)
class Rows:
    """A data set as one network sees it."""

    dataset: Dataset
    embeddings: Embeddings
    tuning: NDArray[np.integer]  # Those that are neither for testing nor trained on by the classifier.


@dataclass(frozen=True)
class Fitted:
    config: FitConfig
    classes: tuple[str, ...]
    expert: FittedExpert
    network: Network
    decider: Decider
    rows: Rows | None  # None for a base that was wrapped with no data.
    # What a lower precision cost, on the "validation" rows and any "test" rows.
    against_fp32: dict[str, Accuracies] = field(default_factory=dict)

    @torch.no_grad()
    def score(self, indices: NDArray[np.integer]) -> Scores:
        """What the exported graph gives for these rows of the data set, with no need to export it."""
        assert self.rows is not None
        parts = [self.decider.forward(embeddings) for embeddings in self.rows.embeddings.batches(indices)]
        return Estimates(*map(torch.cat, zip(*parts, strict=True))).scores()

    def held_out(self, c0: float) -> HeldOut | None:
        """The figures when served at `c0`, or None with no test rows."""
        return None if self.test is None else held_out(self.test, self.tuning, c0)

    @cached_property
    def test(self) -> Outcomes | None:
        indices = self.rows.dataset.rows("test") if self.rows else np.arange(0)
        return self._outcomes(indices) if len(indices) else None

    def publish(self, store: Store, name: str) -> Bundle:
        manifest = Manifest(
            classes=self.classes,
            input=self.network.spec,
            c0=self.config.c0,
            calibrated=self.config.calibrated,
            precision=self.config.precision,
            expert=self.expert,
            recipe=self.config.recipe(),
            held_out=self.held_out(self.config.c0),
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / MODEL_FILE
            export_network(self.network, self.decider, path)
            check_export(path, *self._check_batch())
            return store.publish(name, path, manifest)

    @cached_property
    def tuning(self) -> Outcomes | None:
        return self._outcomes(self.rows.tuning) if self.rows and len(self.rows.tuning) else None

    def _outcomes(self, indices: NDArray[np.integer]) -> Outcomes:
        assert self.rows is not None
        dataset = self.rows.dataset
        return Outcomes.of(self.score(indices), dataset.labels[indices], dataset.expert_right[indices])

    @torch.no_grad()
    def _check_batch(self) -> tuple[NDArray[Any], Scores]:
        """Real rows, scored as the held-out figures were, so that the check also covers the cached features."""
        spec = self.network.spec
        if self.rows is None:
            noise = np.random.default_rng(0).integers(256, size=(_CHECKED_ROWS, *spec.shape)).astype(spec.dtype)
            return noise, self.decider.forward(self.network.backbone(torch.from_numpy(noise))).scores()
        dataset = self.rows.dataset
        indices = np.unique(np.linspace(0, len(dataset.labels) - 1, _CHECKED_ROWS, dtype=np.intp))
        return np.concatenate(list(encoded_batches(dataset.inputs, spec, indices, _CHECKED_ROWS))), self.score(indices)
