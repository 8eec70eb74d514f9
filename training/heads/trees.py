"""Gradient-boosted trees by LightGBM, on a table's own numbers and categories and on a few of its texts' tokens."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.feature_selection import chi2
from torch import Tensor, nn

from model_store.inputs import RowSpec
from training.data.splits import assign_folds
from training.export.trees import TreeEnsemble
from training.heads.head import Head, Setting, Task
from training.networks.network import SideBySide, failing_as

if TYPE_CHECKING:
    from lightgbm import Booster

_PARTS, _PLAIN_BOOSTERS = 5, 3
_MOST_STOPPING_ROWS = 10_000
# Rows times trees in a round, over all the boosters. With fewer rows, more boosters are averaged.
_ROUND_WORK = 60_000
_MOST_TREES, _MOST_ROUNDS, _FEWEST_ROUNDS, _PATIENCE = 6_000, 1_000, 20, 20
_MOST_TOKENS, _MOST_TEXTS = 128, 20_000
_FIXED = {
    "feature_fraction": 0.6,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "max_delta_step": 4.0,  # A rare class has almost no curvature, so its first steps would be huge.
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Trees(Head):
    """The mean of a few boosters, each of which stops when a part of the rows that it holds out no longer gains."""

    reads = ("fields",)
    needs = "a table's fields"

    def settings(self, task: Task) -> Sequence[Setting]:
        return [Setting(leaves=leaves) for leaves in (10, 32)]

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        fields = _Fields(task, features)
        inputs = SideBySide(fields, _Tokens(task, features, labels)) if task.layout.tokens else fields
        rows = np.arange(max(len(labels), _PARTS)) % len(labels)  # No part may be empty.
        x, y = inputs(features).numpy()[rows], labels.numpy()[rows]
        parts = assign_folds(np.arange(len(y)), y, max(_PARTS, len(y) // _MOST_STOPPING_ROWS), task.seed)
        counts, trees = np.bincount(y, minlength=task.classes) + 0.5, task.classes if task.classes > 2 else 1
        start = np.log(counts / counts[0])
        count = int(np.clip(_ROUND_WORK // (len(y) * trees), 1, _PARTS))
        rounds = int(np.clip(_MOST_TREES // (count * trees), _FEWEST_ROUNDS, _MOST_ROUNDS))
        for setting in settings:
            options = _FIXED | {
                "objective": "multiclass" if trees > 1 else "binary",
                "num_class": trees,
                "num_leaves": setting.leaves,
                "num_iterations": rounds,
                "learning_rate": max(0.1, 10 / rounds),
                "min_data_in_leaf": int(np.clip(len(y) // (10 * task.classes), 2, 20)),
                "max_bin": int(np.clip(len(y) // 16, 31, 255)),
                "categorical_column": fields.categorical,
                "num_threads": torch.get_num_threads(),
            }
            boosters = []
            for part in np.unique(parts)[:count].tolist():
                # The later ones, which only few rows have, split at random points. That smooths their steps.
                own = {"seed": task.seed + part, "extra_trees": part >= _PLAIN_BOOSTERS}
                boosters.append(_boosted(task, options | own, x, y, parts == part, start[-trees:]))
            yield nn.Sequential(inputs, TreeEnsemble(boosters, start))


def _boosted(
    task: Task,
    options: dict[str, Any],
    x: NDArray[np.float32],
    y: NDArray[np.int64],
    held_out: NDArray[np.bool_],
    start: NDArray[np.float64],
) -> "Booster":
    # It is slow to import, and only tables need it. Its wheel takes OpenMP from the system, which may lack that.
    with failing_as("can't load LightGBM"):
        import lightgbm

    def dataset(rows: NDArray[np.bool_], reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(x[rows], y[rows], reference, init_score=start.repeat(rows.sum()))

    train = dataset(~held_out)
    callbacks: list[Any] = [lambda _: task.check_time(), lightgbm.early_stopping(_PATIENCE, verbose=False)]
    return lightgbm.train(options, train, valid_sets=[dataset(held_out, train)], callbacks=callbacks)


class _Fields(nn.Module):
    """The layer that gives what the trees split on. Each step is exact, so rounding never takes a row across a split.

    A category's code moves up by 2, after a gap's and an unseen one's. Where training had no gap, one is the median.
    """

    shifts: Tensor
    gaps: Tensor

    def __init__(self, task: Task, features: Tensor) -> None:
        super().__init__()
        assert isinstance(task.spec, RowSpec)
        self._columns = task.layout.columns("fields")
        coded = torch.tensor([each.categories is not None for each in task.spec.fields])
        self.categorical = coded.nonzero()[:, 0].tolist()
        self.register_buffer("shifts", 2.0 * coded)
        self.register_buffer("gaps", torch.where(coded, 0, features[:, self._columns].median(0).values))

    def forward(self, features: Tensor) -> Tensor:
        fields = features[:, self._columns]
        return torch.where(fields.isnan(), self.gaps, fields + self.shifts)


class _Tokens(nn.Module):
    """The layer that says which of a few tokens a row's text has, so that a rule can join a word and a field.

    An embedding wouldn't do: onnxruntime rounds it otherwise than torch does, which would take rows across splits.
    """

    slots: Tensor  # By token: its column, counted from 1, or 0 if it has none.

    def __init__(self, task: Task, features: Tensor, labels: Tensor) -> None:
        super().__init__()
        self._columns = task.layout.columns("tokens")
        rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(task.seed))[:_MOST_TEXTS]
        ids = self._ids(features[rows]).numpy()
        tokens, columns = np.unique(ids.ravel(), return_inverse=True)
        has = csr_array((np.ones(ids.size, bool), (np.arange(ids.size) // ids.shape[1], columns)))
        telling = np.argsort(-chi2(has, labels[rows].numpy())[0], kind="stable")[:_MOST_TOKENS]
        self.register_buffer("slots", torch.zeros(int(tokens[telling].max()) + 2, dtype=torch.int32))
        self.slots[tokens[telling]] = torch.arange(1, len(telling) + 1, dtype=torch.int32)

    def forward(self, features: Tensor) -> Tensor:
        slots = self.slots[self._ids(features).clamp(max=len(self.slots) - 1)].long()
        return features.new_zeros(features.shape[0], _MOST_TOKENS + 1).scatter(1, slots, 1.0)[:, 1:]

    def _ids(self, features: Tensor) -> Tensor:
        """Returns the tokens of texts as TextSpec encodes them, each plus 1, with 0 for padding."""
        texts = features[:, self._columns]
        return torch.where(torch.arange(texts.shape[1] - 1) < texts[:, :1].abs(), texts[:, 1:].long() + 1, 0)
