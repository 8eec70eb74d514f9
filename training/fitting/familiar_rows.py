"""The stage that gives a graph its `unfamiliarity`: which rows count as familiar, and which columns tell."""

import numpy as np
from torch import nn

from training.config import FitConfig
from training.data.splits import random_rows
from training.fitting.gain_stage import EmbeddedRows
from training.gain.unfamiliarity import Farthest, OutOfRange, fitted_distance
from training.networks import Network, is_pretrained

_FALSE_ALARMS = 0.01
_MOST_OF_A_KIND = 2048


def unfamiliarity(config: FitConfig, network: Network, rows: EmbeddedRows) -> nn.Module | None:
    """Returns the layer from an embedding to its unfamiliarity, or None with no features to tell by or too few rows."""
    if config.base and not is_pretrained(config.base):  # Its embedding is its scores.
        return None
    dataset, layout, unseen = rows.dataset, network.layout, rows.unseen
    known = unseen if config.base else np.union1d(dataset.rows("train"), dataset.rows("validation"))
    # A service's cases are sampled apart, so that a new kind of input becomes familiar however large the other data.
    kinds = unseen, np.setdiff1d(known, unseen), known[dataset.exported[known]]
    chosen = np.unique(np.concatenate([random_rows(each, _MOST_OF_A_KIND, config.seed) for each in kinds]))
    is_fixed = bool(config.head or network.frozen_key or network.table_features_start)
    sample, fresh = rows.embeddings.of(chosen), np.isin(chosen, unseen) | is_fixed
    parts = [slice(network.table_features_start, None)]
    if layout:
        parts = [layout.columns(part) for part in layout.present("published", "table")]
    groups = dataset.drawn_groups[chosen]
    distances = [fitted_distance(part, sample, groups, fresh, _FALSE_ALARMS / len(parts)) for part in parts]
    if not (measures := Farthest(filter(None, distances))):
        return None
    if layout and layout.fields:
        measures.append(OutOfRange(layout.columns("fields"), sample))
    return measures
