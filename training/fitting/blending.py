"""The stage that takes the place of training under --head: it builds the features, and fits and blends the heads."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from model_store.errors import DeferralError
from model_store.inputs import InputSpec, RowSpec, TextSpec
from training.config import FitConfig
from training.data import Dataset
from training.data.splits import assign_folds, random_rows
from training.fitting.cross_fitting import row_folds, tuned_on_harder_rows
from training.fitting.gain_stage import EmbeddedRows
from training.heads import HEADS, Task
from training.heads.blend import Fold, fit_blend
from training.heads.names import class_embeddings, class_texts
from training.input_kinds.kind import scaling_sample
from training.networks import Network
from training.networks.features import features_for_heads, own_tokenizer

_MOST_TOKENIZER_ROWS = 20_000
_WEIGHT_FOLDS = 5


def network_for_heads(config: FitConfig, dataset: Dataset, encoder: Network | None) -> Network:
    """Returns the network whose embedding the config's heads read, once it is seen to have what each needs."""
    spec, rows = encoder.spec if encoder else _without_encoder(config, dataset), dataset.rows("train")
    has_fields = isinstance(spec, RowSpec) and spec.fields
    sample = scaling_sample(dataset.inputs.default_spec(), dataset, rows, config.seed) if has_fields else None
    network = features_for_heads(spec, encoder, sample)
    assert network.layout is not None
    for name in config.head:
        if not HEADS[name].can_read(network.layout):
            raise DeferralError(f"--head {name} needs {HEADS[name].needs}")
    return network


def blended(
    config: FitConfig,
    network: Network,
    rows: EmbeddedRows,
    trained_on: NDArray[np.intp],
    notify: Callable[[str], None],
    check_time: Callable[[], None],
) -> tuple[Network, EmbeddedRows]:
    """Returns the network with its heads, and the rows with logits from heads and weights that didn't learn them."""
    dataset, used = rows.dataset, np.union1d(trained_on, rows.unseen)
    if not len(rows.unseen):
        raise DeferralError("--head chooses its settings on validation rows, and the data has none")
    assert network.layout is not None
    assert config.data is not None
    texts = class_texts(dataset.classes, config.data.descriptions)
    names = class_embeddings(network, texts) if "names" in config.head else None
    layout, device = network.layout, rows.embeddings.device
    task = Task(network.spec, layout, len(dataset.classes), config.seed, device, names, check_time)
    heads = [HEADS[name] for name in config.head]
    features, labels = rows.embeddings.of(used), torch.from_numpy(dataset.labels[used])

    def blend_on(held_out: Sequence[NDArray[np.intp]], rows: EmbeddedRows) -> tuple[Network, EmbeddedRows]:
        folds = [Fold(used.searchsorted(np.setdiff1d(trained_on, each)), used.searchsorted(each)) for each in held_out]
        scored = np.concatenate(held_out)
        parts = assign_folds(dataset.drawn_groups[scored], dataset.labels[scored], _WEIGHT_FOLDS, config.seed)
        blend, logits = fit_blend(heads, task, features, labels, used.searchsorted(trained_on), folds, parts)
        order = scored.argsort()
        of_unseen = logits[order[np.isin(scored[order], rows.unseen)]]
        return replace(network, head=blend), replace(rows, out_of_fold=of_unseen)

    if not config.cross_fitted:
        return blend_on([rows.unseen], rows)
    fold_of = row_folds(dataset, used, config.folds or 1, config.seed)
    blend, scored_rows = blend_on([used[fold_of == each] for each in np.unique(fold_of)], rows)
    harder = tuned_on_harder_rows(scored_rows, validation := used[fold_of == config.folds], notify)
    # Train rows that give each other away would favour the heads that learn them by heart.
    return (blend, scored_rows) if harder is scored_rows else blend_on([validation], harder)


def _without_encoder(config: FitConfig, dataset: Dataset) -> InputSpec:
    """Returns the data's own spec, with a tokenizer that is learnt from any texts in its train rows."""
    spec = dataset.inputs.default_spec()
    rows = random_rows(dataset.rows("train"), _MOST_TOKENIZER_ROWS, config.seed)
    if isinstance(spec, RowSpec) and spec.has_text:
        return spec.with_text(own_tokenizer(map(spec.text_of, dataset.inputs.raw(rows))))
    return own_tokenizer(dataset.inputs.raw(rows)) if isinstance(spec, TextSpec) else spec
