"""Networks for rows of features. Gaps, scales and categories are dealt with here, so they travel in the graph."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import RowSpec
from training.networks.network import Network, Schedule, logit_layer

_MISSING = -2  # Beside a category's index, and -1 for an unseen one.
_MOST_ONE_HOT = 32
_EMBEDDING_WIDTH = 8
_FARTHEST = 6  # Standard deviations.
_HIDDEN = 128


class _Numbers(nn.Module):
    """Standardised and clamped. A gap becomes the mean, with a flag if the training rows had gaps there too."""

    columns: Tensor
    centre: Tensor
    spread: Tensor
    gappy: Tensor

    def __init__(self, sample: NDArray[np.float32], columns: list[int]) -> None:
        super().__init__()
        centre, spread = torch.tensor([_scale(sample[:, column]) for column in columns], dtype=torch.float32).T
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("centre", centre.clone())
        self.register_buffer("spread", spread.clone())
        self.register_buffer("gappy", self.columns[torch.tensor(sample[:, columns]).isnan().any(0)])

    def forward(self, rows: Tensor) -> Tensor:
        x = rows[:, self.columns]
        x = ((torch.where(x.isnan(), self.centre, x) - self.centre) / self.spread).clamp(-_FARTHEST, _FARTHEST)
        return torch.cat([x, rows[:, self.gappy].isnan().float()], 1) if len(self.gappy) else x


class _OneHot(nn.Module):
    """A category that training never saw is all zeros."""

    columns: Tensor
    codes: Tensor

    def __init__(self, seen: dict[int, list[int]]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor([column for column, codes in seen.items() for _ in codes]))
        self.register_buffer("codes", torch.tensor([code for codes in seen.values() for code in codes]))

    def forward(self, rows: Tensor) -> Tensor:
        return (_codes(rows[:, self.columns]) == self.codes).float()


class _Embedded(nn.Module):
    """A short learnt vector for each category of a column that has many. An unseen one stays at zero."""

    columns: Tensor
    starts: Tensor

    def __init__(self, sizes: dict[int, int]) -> None:
        super().__init__()
        slots = torch.tensor(list(sizes.values())) - _MISSING
        self.register_buffer("columns", torch.tensor(list(sizes)))
        self.register_buffer("starts", slots.cumsum(0) - slots - _MISSING)
        self.vectors = nn.Embedding(int(slots.sum()), _EMBEDDING_WIDTH)
        nn.init.zeros_(self.vectors.weight)

    def forward(self, rows: Tensor) -> Tensor:
        vectors: Tensor = self.vectors(_codes(rows[:, self.columns]) + self.starts)
        return vectors.flatten(1)


class Columns(nn.Module):
    """float32 [N, features], as RowSpec encodes them → finite values of about unit size. `sample` is training rows."""

    def __init__(self, spec: RowSpec, sample: NDArray[np.float32]) -> None:
        super().__init__()
        sizes = {n: len(each.categories) for n, each in enumerate(spec.features) if each.categories is not None}
        numeric = [column for column in range(len(spec.features)) if column not in sizes]
        many = {column: size for column, size in sizes.items() if size > _MOST_ONE_HOT}
        few = {n: _codes(torch.tensor(sample[:, n])).unique().tolist() for n in sizes if n not in many}
        self.parts = nn.ModuleList()
        if numeric:
            self.parts.append(_Numbers(sample, numeric))
        if few:
            self.parts.append(_OneHot(few))
        if many:
            self.parts.append(_Embedded(many))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([part(rows) for part in self.parts], 1)


def row_network(arch: str, spec: RowSpec, sample: NDArray[np.float32], classes: int, *, defer_logit: bool) -> Network:
    columns = Columns(spec, sample)
    width = columns(torch.tensor(sample[:1])).shape[1]
    if arch == "linear":
        return Network(spec, columns, logit_layer(width, classes, defer_logit), Schedule(20, 2e-2))
    if arch != "mlp":
        raise DeferralError(f"{arch} takes images, and the data is rows of features; use --arch mlp or linear")
    hidden = [nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(0.1), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()]
    return Network(
        spec, nn.Sequential(columns, *hidden), logit_layer(_HIDDEN, classes, defer_logit), Schedule(20, 3e-3)
    )


def _codes(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), _MISSING, x).long()


def _scale(column: NDArray[np.float32]) -> tuple[float, float]:
    """The mean and standard deviation with the extremes pulled in, or one wild value would flatten all the rest."""
    values = column[~np.isnan(column)].astype(np.float64)
    if not len(values):
        return 0, np.inf
    inner = values.clip(np.quantile(values, 0.01, method="higher"), np.quantile(values, 0.99, method="lower"))
    values = inner if np.ptp(inner) else values
    # A column that never varied in training has taught nothing, so it stays at zero whatever is sent.
    return float(values.mean()), max(float(values.std()), 1e-30) if np.ptp(values) else np.inf
