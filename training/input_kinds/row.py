"""Training on rows of features."""

import shlex
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.inputs import Row, RowSpec, TextSpec
from training.data import Dataset
from training.input_kinds.kind import NetworkOptions, TrainingKind, scaling_sample

if TYPE_CHECKING:
    from torch import nn

    from training.networks import Network

_FEATURES_SHOWN = 5


class RowTraining(TrainingKind[RowSpec]):
    plural = "rows of features"
    default_arch = "mlp"
    offline_flags = "--head ngrams linear trees"
    precision_obstacle = "is for images; it would blur a row's numbers and codes"

    def new_network(
        self, options: NetworkOptions, spec: RowSpec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        from training.networks import is_pretrained, text_network
        from training.networks.features import table_features
        from training.networks.tabular import row_network

        sample = scaling_sample(spec, dataset, trained_on, options.seed)
        classes, defer_logit = len(dataset.classes), options.defer_logit
        if not spec.has_text:
            return row_network(options.arch, spec, sample, classes, defer_logit=defer_logit)
        if not is_pretrained(options.arch):
            texts = shlex.join(feature.name for feature in spec.features if feature.is_text)
            raise DeferralError(f"--arch {options.arch} can't read texts; leave the flag out, or add --ignore {texts}")

        def beside(text: TextSpec) -> tuple["nn.Module", int]:
            return table_features(spec.with_text(text), sample)

        network = text_network(
            options.arch,
            classes,
            defer_logit=defer_logit,
            freeze=options.freeze,
            beside=beside if spec.fields else None,
        )
        assert isinstance(network.spec, TextSpec)
        return replace(network, spec=spec.with_text(network.spec))

    def thumbnail(self, raw: Row, spec: RowSpec) -> Row:
        texts = {each.name for each in spec.features if each.is_text}
        return dict(sorted(raw.items(), key=lambda item: item[0] not in texts)[:_FEATURES_SHOWN])
