"""The promoted version, as a round of learning reads it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from model_store.bundle import Bundle
from model_store.rule import Pricing, Rule
from model_store.runtime import Device, Scores
from training.data import Dataset
from training.evaluation.scoring import run_graph
from training.fitting.fitted_model import FittedModel


class Incumbent(NamedTuple):
    """The version that a refit must beat.

    `fitted` is a model that is still in memory: the bundle's own, or a later refit that stands in for it. It scores
    from cached embeddings, where the bundle's graph would encode each input again. It needn't keep its rows.
    """

    bundle: Bundle
    fitted: FittedModel | None = None

    @property
    def recipe(self) -> Mapping[str, Any]:
        return self.fitted.config.recipe() | dict(self.fitted.notes) if self.fitted else self.bundle.manifest.recipe

    @property
    def is_blank(self) -> bool:
        return self.fitted is None and self.bundle.manifest.is_blank

    def rule(self, pricing: Pricing) -> Rule:
        if self.fitted is None:
            return Rule.for_bundle(self.bundle, pricing)
        return Rule(self.fitted.classes, self.fitted.channels, pricing)

    def scores(self, dataset: Dataset, rows: NDArray[np.intp], device: Device) -> Iterable[Scores]:
        if self.fitted is None:
            return run_graph(self.bundle, dataset.inputs, rows, device)
        return [self.fitted.score(rows, dataset)]
