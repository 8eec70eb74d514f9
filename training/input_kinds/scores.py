"""Fitting on a log of another classifier's scores."""

from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import Row, ScoreSpec
from training.data import Dataset
from training.input_kinds.kind import NetworkOptions, TrainingKind, scaling_sample

if TYPE_CHECKING:
    from training.networks import Network

_SHOWN = 3


class ScoreTraining(TrainingKind[ScoreSpec]):
    plural = "a classifier's scores"
    default_arch = "scores"
    precision_obstacle = "has nothing to speed up, since the classifier runs elsewhere"

    def new_network(
        self, options: NetworkOptions, spec: ScoreSpec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        from training.networks.logged_scores import score_network

        return score_network(spec, scaling_sample(spec, dataset, trained_on, options.seed), len(dataset.classes))

    def thumbnail(self, raw: Any, spec: ScoreSpec) -> Row:
        """Returns the highest scores, and the first features."""
        names = [feature.name for feature in spec.features]
        highest = sorted(names[: len(spec.scored)], key=lambda name: -raw[name])[:_SHOWN]
        others = islice(names[len(spec.scored) :], _SHOWN)
        return {name: round(raw[name], 4) for name in highest} | {name: raw[name] for name in others}
