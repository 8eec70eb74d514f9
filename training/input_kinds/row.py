"""Training on rows of features."""

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import Row, RowSpec
from training.data import Dataset
from training.input_kinds.kind import NetworkOptions, TrainingKind, scaling_sample

if TYPE_CHECKING:
    from training.networks import Network

_FEATURES_SHOWN = 5


class RowTraining(TrainingKind[RowSpec]):
    plural = "rows of features"
    default_arch = "mlp"
    precision_obstacle = "is for images; it would blur a row's numbers and codes"

    def new_network(
        self, options: NetworkOptions, spec: RowSpec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        from training.networks.tabular import row_network

        sample = scaling_sample(spec, dataset, trained_on, options.seed)
        classes, defer_logit = len(dataset.classes), options.defer_logit
        return row_network(options.arch, spec, sample, classes, defer_logit=defer_logit)

    def thumbnail(self, raw: Row, spec: RowSpec) -> Row:
        return dict(islice(raw.items(), _FEATURES_SHOWN))
