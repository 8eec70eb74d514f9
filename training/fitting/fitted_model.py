"""A fitted model, which can be scored as it is or published as a bundle."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import JsonValue

from model_store.bundle import MODEL_FILE, Bundle
from model_store.manifest import FittedExpert, HeldOut, Manifest, Task
from model_store.rule import Pricing, Rule
from model_store.rule.channels import Channels
from model_store.runtime import Scores
from model_store.store import Store
from training.config import FitConfig
from training.data import Dataset, encoded_batches
from training.embedding.embeddings import Embeddings
from training.evaluation import fitted_rows
from training.evaluation.held_out import explanations, held_out
from training.evaluation.pricing import report_rule, without_silent_experts
from training.evaluation.representativeness import bias_warning, unlike_warning, unsettled_rivals
from training.evaluation.score_coverage import coverage_warnings, whole_log
from training.evaluation.scoring import Scored, scored
from training.export.onnx_file import check_export, export_network
from training.fitting.gain_stage import EmbeddedRows, bare_gain_head
from training.fitting.weighting import traffic_note
from training.gain.gain_head import GainHead, GraphOutputs
from training.networks import Network

_CHECKED_ROWS = 16


class Accuracies(NamedTuple):
    """A model's accuracy before and after it was made quicker, on the same rows, in percent."""

    rows: int
    slower: float
    quicker: float

    @property
    def lost(self) -> float:
        return round(self.slower - self.quicker, 6)


@dataclass(frozen=True)
class FittedModel:
    """A trained network with its gain head, and the rows that they were fitted on."""

    config: FitConfig
    classes: tuple[str, ...]
    expert: FittedExpert
    network: Network
    gain_head: GainHead
    rows: EmbeddedRows | None  # None for a base that was wrapped with no data.
    slower: "FittedModel | None" = None  # What a lower precision or --fast made it from.
    notes: Mapping[str, JsonValue] = field(default_factory=dict)  # For its recipe, beside the config.

    def score(self, indices: NDArray[np.integer], dataset: Dataset | None = None) -> Scores:
        """Returns what the exported graph gives for these rows of its own data set or another, with no export."""
        if dataset is not None:
            return self._score(Embeddings(self.network, dataset, torch.device("cpu")), indices)
        assert self.rows is not None
        return self._score(self.rows.embeddings.as_served, indices)

    @torch.no_grad()
    def _score(self, embeddings: Embeddings, indices: NDArray[np.integer]) -> Scores:
        return GraphOutputs(self.gain_head).scores(embeddings.batches(indices))

    @cached_property
    def tuning_scores(self) -> Scores:
        assert self.rows is not None
        return self.unseen_scores(self.rows.tuning)

    @torch.no_grad()
    def unseen_scores(self, indices: NDArray[np.intp]) -> Scores:
        """Returns the scores of tuning or judged rows, each from a classifier that didn't train on it."""
        assert self.rows is not None
        embeddings = self.rows.embeddings.of(indices)
        read_out = self.rows.read_out(self.gain_head, indices, embeddings)
        return self.gain_head.from_read_out(embeddings, read_out).scores()

    @property
    def channels(self) -> Channels | None:
        return None if self.gain_head.calibration is None else self.gain_head.calibration.learnt.channels

    def held_out(self, c0: float) -> HeldOut | None:
        """Returns the figures when served at `c0`, or None with no test rows."""
        return None if self.test is None else held_out(self.test, self.tuning, c0, self.whole_log)

    def against_slower(self, split: Literal["validation", "test"]) -> Accuracies | None:
        if self.slower is None:
            return None
        old, new = (each.test if split == "test" else each.tuning for each in (self.slower, self))
        if old is None or new is None:
            return None
        return Accuracies(len(new), *(100 * float(each.model_right.mean()) for each in (old, new)))

    def explanations(self) -> list[str]:
        return explanations(self.test, self.tuning, self.config.c0, self.classes) if self.test else []

    def bias_warning(self) -> str | None:
        if not (self.rows and self.test and (warning := bias_warning(self.rows.dataset, self.test.indices))):
            return None
        return " ".join(filter(None, [warning, traffic_note(self.rows.dataset, self.test, self.config.c0)]))

    def unlike_warning(self) -> str | None:
        if not (self.rows and self.tuning) or len(self.rows.answered):
            return None
        input_features = self.rows.embeddings.of(self.rows.tuning)[:, self.gain_head.for_rule].numpy()
        return unlike_warning(self.rows.dataset, self.tuning, self.test, input_features)

    def unsettled_rivals(self) -> frozenset[str]:
        if not (self.rows and self.test):
            return frozenset()
        return unsettled_rivals(self.rows.dataset, self.tuning, self.test, self.whole_log or self.test, self.config.c0)

    @cached_property
    def test(self) -> Scored | None:
        if not (self.rows and len(indices := self.rows.dataset.rows("test"))):
            return None
        return scored(self.rows.dataset, indices, self.score(indices), self._rule)

    @cached_property
    def whole_log(self) -> Scored | None:
        """All of a log's rows, where most have no label and so are in no split."""
        if not (self.rows and (found := whole_log(self.rows.dataset))):
            return None
        traffic, rows = found
        return scored(traffic, rows, self.score(rows, traffic), self._rule)

    def publish(
        self, store: Store, name: str, notes: Mapping[str, JsonValue] | None = None, task: Task | None = None
    ) -> Bundle:
        """Exports the graph, checks it against torch, and adds it to the store. The `notes` update its recipe."""
        manifest = Manifest(
            classes=self.classes,
            input=self.network.spec,
            c0=self.config.c0,
            calibrated=self.config.calibrated,
            precision=self.config.precision,
            expert=self.expert,
            expert_unchecked=self._expert_is_unchecked,
            experts=self.channels.names if self.channels else (),
            costs=self.config.costs or None,
            recipe=self.config.recipe() | dict(self.notes) | dict(notes or {}),
            held_out=self._published_figures(),
            fitted_rows=fitted_rows.record(self.rows.dataset, self.network.spec) if self.rows else None,
            cautions=tuple(coverage_warnings(self.rows.dataset, self.network.spec)) if self.rows else (),
            task=task,
        )
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / MODEL_FILE
            export_network(self.network, self.gain_head, path)
            check_export(path, *self._check_batch(), self.channels)
            if self.network.check_labels:
                self.network.check_labels(path if self.config.costs is None else self._uncalibrated(Path(folder)))
            return store.publish(name, path, manifest, files=self._files())

    @cached_property
    def tuning(self) -> Scored | None:
        if self.rows is None or not len(self.rows.tuning):
            return None
        return scored(self.rows.dataset, self.rows.tuning, self.tuning_scores, self._rule)

    def _uncalibrated(self, folder: Path) -> Path:
        """Exports the graph without its calibration, which under costs may change the classifier's own labels."""
        config, path = self.config.model_copy(update={"rule": "chow"}), folder / "uncalibrated.onnx"
        export_network(self.network, bare_gain_head(config, self.network), path)
        return path

    def _files(self) -> dict[str, bytes]:
        files = self.channels.files() if self.channels else {}
        if self.rows and self.rows.out_of_fold is not None and len(self.rows.tuning):
            files[fitted_rows.OUT_OF_FOLD_FILE] = fitted_rows.out_of_fold_file(
                self.rows.dataset, self.network.spec, self.rows.tuning, self.tuning_scores
            )
        return files

    @property
    def labels_are_answers(self) -> bool:
        return self.rows is not None and self.rows.dataset.labels_are_answers

    @property
    def _expert_is_unchecked(self) -> bool:
        return self.rows is None or self.labels_are_answers or bool(np.isnan(self.rows.dataset.expert_right).all())

    def _published_figures(self) -> HeldOut | None:
        figures = self.held_out(self.config.c0)
        if figures and self.rows and self.rows.dataset.exported[self.rows.dataset.rows("test")].any():
            figures = figures.model_copy(update={"gain_percentiles": ()})  # Cases are mostly the hard inputs.
        if figures and self.labels_are_answers:
            return figures.model_copy(update={"measure": "agreement", "expert_accuracy": None, "system_cost": {}})
        return figures

    @cached_property
    def _rule(self) -> Rule:
        assert self.rows is not None
        rule = report_rule(self.classes, self.channels, Pricing(self.config.c0, self.config.costs))
        return without_silent_experts(rule, self.rows.dataset)

    @torch.no_grad()
    def _check_batch(self) -> tuple[NDArray[Any], Scores]:
        """Returns inputs to check the export on, with their scores.

        They are real rows, scored as the held-out figures were, so that the check also covers the cached features.
        """
        spec = self.network.spec
        if self.rows is None:
            noise = spec.noise(_CHECKED_ROWS, np.random.default_rng(0))
            return noise, self.gain_head.forward(self.network.body(torch.from_numpy(noise))).scores()
        dataset = self.rows.dataset
        indices = np.unique(np.linspace(0, len(dataset.labels) - 1, _CHECKED_ROWS, dtype=np.intp))
        return next(encoded_batches(dataset.inputs, spec, indices, _CHECKED_ROWS)), self.score(indices)
