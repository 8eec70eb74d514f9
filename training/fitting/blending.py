"""The stage that takes the place of training under --head: it builds the features, and fits and blends the heads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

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
from training.heads.head import Setting
from training.heads.names import Examples, class_embeddings, class_texts
from training.input_kinds.kind import scaling_sample
from training.networks import Network
from training.networks.features import features_for_heads, own_tokenizer

_MOST_TOKENIZER_ROWS = 20_000
_WEIGHT_FOLDS = 5
_ROUND_FOLDS = 4  # For the judged cases, and as many for the other rows.
_NAME_COPIES = 2  # A class's name is nearer to its middle than one of its cases is, which are mostly the hard ones.


class HeadStart(NamedTuple):
    """What a round of learning gives its heads beside the rows."""

    settings: Mapping[str, Setting]  # Of the heads that an earlier round kept. With none, this one searches.
    names: Examples | None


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
    start: HeadStart | None,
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
    task = Task(network.spec, layout, len(dataset.classes), config.seed, device, names, check_time, start is not None)
    settled = {HEADS[name]: setting for name, setting in start.settings.items()} if start else {}
    heads = list(settled) or [HEADS[name] for name in config.head]
    features, labels = rows.embeddings.of(used), torch.from_numpy(dataset.labels[used])
    if start and start.names:
        features = torch.cat([features, start.names.features.repeat(_NAME_COPIES, 1)])
        labels = torch.cat([labels, start.names.labels.repeat(_NAME_COPIES)])
    learnt = np.concatenate([used.searchsorted(trained_on), np.arange(len(used), len(labels))])

    def blend_on(held_out: Sequence[NDArray[np.intp]], rows: EmbeddedRows) -> tuple[Network, EmbeddedRows]:
        folds = [Fold(np.setdiff1d(learnt, each), each) for each in map(used.searchsorted, held_out)]
        scored = np.concatenate(held_out)
        parts = assign_folds(dataset.drawn_groups[scored], dataset.labels[scored], _WEIGHT_FOLDS, config.seed)
        blend, logits = fit_blend(heads, task, features, labels, learnt, folds, parts, settled)
        order = scored.argsort()
        of_unseen = logits[order[np.isin(scored[order], rows.unseen)]]
        return replace(network, head=blend), replace(rows, out_of_fold=of_unseen)

    if not config.cross_fitted:
        return blend_on([rows.unseen], rows)
    count = _ROUND_FOLDS if len(rows.judged) else config.folds or 1

    def in_folds(some: NDArray[np.intp]) -> dict[int, NDArray[np.intp]]:
        fold_of = row_folds(dataset, some, count, config.seed) if len(some) else some
        return {number: some[fold_of == number] for number in np.unique(fold_of).tolist()}

    # The promoted version has learnt all the older rows, so a fold that is compared with it mustn't lack any.
    older, judged = in_folds(np.setdiff1d(used, rows.judged)), in_folds(rows.judged).values()
    blend, scored_rows = blend_on([*older.values(), *judged], rows)
    harder = tuned_on_harder_rows(scored_rows, validation := older.get(count, used[:0]), notify)
    # Train rows that give each other away would favour the heads that learn them by heart.
    return (blend, scored_rows) if harder is scored_rows else blend_on([validation, *judged], harder)


def _without_encoder(config: FitConfig, dataset: Dataset) -> InputSpec:
    """Returns the data's own spec, with a tokenizer that is learnt from any texts in its train rows."""
    spec = dataset.inputs.default_spec()
    rows = random_rows(dataset.rows("train"), _MOST_TOKENIZER_ROWS, config.seed)
    if isinstance(spec, RowSpec) and spec.has_text:
        return spec.with_text(own_tokenizer(map(spec.text_of, dataset.inputs.raw(rows))))
    return own_tokenizer(dataset.inputs.raw(rows)) if isinstance(spec, TextSpec) else spec
