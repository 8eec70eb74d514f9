"""Training on texts."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import TextSpec
from training.data import Dataset
from training.input_kinds.kind import Excerpt, NetworkOptions, TrainingKind

if TYPE_CHECKING:
    from training.networks import Network

_CHARACTERS_SHOWN = 300


class TextTraining(TrainingKind[TextSpec]):
    plural = "texts"
    default_arch = "hf:sentence-transformers/all-MiniLM-L6-v2"
    default_is_frozen = True
    offline_flags = "--head ngrams"

    def new_network(
        self, options: NetworkOptions, spec: TextSpec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        from training.networks import text_network

        classes = len(dataset.classes)
        return text_network(options.arch, classes, defer_logit=options.defer_logit, freeze=options.freeze)

    def thumbnail(self, raw: str, spec: TextSpec) -> Excerpt:
        return Excerpt(raw[:_CHARACTERS_SHOWN] + "…" * (len(raw) > _CHARACTERS_SHOWN))
