"""Networks for rows of features. Gaps, scales and categories are dealt with here, so they travel in the graph."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import RowSpec
from training.networks.network import Columns, Network, Schedule, SideBySide, Standardiser, logit_layer

_MISSING = -2  # Beside a category's index, and -1 for an unseen one.
_MOST_ONE_HOT = 32
_EMBEDDING_WIDTH = 8
_FARTHEST = 6  # Standard deviations.
_HIDDEN = 128
_RANK_KNOTS = 16
_EVEN_RAMPS = 8
_MOST_RAMPS_BY_VALUE = 128
_MOST_RANKED = 256
_ROWS_FOR_A_RAMP = 10
_FEWEST_ROWS_FOR_RAMPS = 5_000
_LARGEST_KNOT = 1e37  # The gap between two must be finite in float32.


class _Numbers(nn.Module):
    """Numeric columns, standardised and clamped. A gap becomes the mean, with a flag if training had gaps there too."""

    columns: Tensor
    gappy: Tensor

    def __init__(self, sample: NDArray[np.float32], columns: list[int]) -> None:
        super().__init__()
        winsorised = np.stack([_winsorised(sample[:, column]) for column in columns], 1)
        self.standardiser = Standardiser(torch.from_numpy(winsorised), least_spread=1e-30)
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("gappy", self.columns[torch.tensor(sample[:, columns]).isnan().any(0)])

    def forward(self, rows: Tensor) -> Tensor:
        x = rows[:, self.columns]
        x = torch.where(x.isnan(), 0.0, self.standardiser(x)).clamp(-_FARTHEST, _FARTHEST)
        return torch.cat([x, rows[:, self.gappy].isnan().float()], 1) if len(self.gappy) else x


class _Ramps(nn.Module):
    """A piecewise-linear encoding of numeric columns, in which a gap is all zeros.

    Each ramp rises from 0 to 1 between two neighbouring knots of a column, less its mean. Ramps let a network draw a
    sharp step, as trees do, which from one standardised number it learns slowly if at all.
    """

    columns: Tensor
    low: Tensor
    width: Tensor
    mean: Tensor

    def __init__(self, sample: NDArray[np.float32], knots: dict[int, NDArray[np.float32]]) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor([column for column, each in knots.items() for _ in each[1:]]))
        self.register_buffer("low", torch.from_numpy(np.concatenate([each[:-1] for each in knots.values()])))
        widths = np.concatenate([np.diff(each) for each in knots.values()])
        self.register_buffer("width", torch.from_numpy(widths).clamp(min=1e-30))
        self.register_buffer("mean", self._risen(torch.tensor(sample)[:, self.columns]).nanmean(0))

    def forward(self, rows: Tensor) -> Tensor:
        x = rows[:, self.columns]
        return torch.where(x.isnan(), 0.0, self._risen(x) - self.mean)

    def _risen(self, x: Tensor) -> Tensor:
        return ((x - self.low) / self.width).clamp(0, 1)


class _Ranks(nn.Module):
    """Each number's approximate rank among the training rows, at unit size. A long tail leaves it unmoved."""

    rises: Tensor

    def __init__(self, sample: NDArray[np.float32], knots: dict[int, NDArray[np.float32]]) -> None:
        super().__init__()
        self.ramps = _Ramps(sample, knots)
        below = [np.sort(sample[:, column]).searchsorted(each) for column, each in knots.items()]
        rises = torch.block_diag(*(torch.tensor(np.diff(each)[:, None], dtype=torch.float32) for each in below))
        # The ramps are centred already.
        self.register_buffer("rises", rises / Standardiser(self.ramps(torch.tensor(sample)) @ rises, 1e-6).spread)

    def forward(self, rows: Tensor) -> Tensor:
        ranks: Tensor = self.ramps(rows) @ self.rises
        return ranks


class _OneHot(nn.Module):
    """One-hot categories, where one that training never saw is all zeros."""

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


class _RowEncoder(nn.Module):
    """The layer from rows, as RowSpec encodes them, to finite values of about unit size. `sample` is training rows."""

    def __init__(self, spec: RowSpec, sample: NDArray[np.float32], *, ramps: bool) -> None:
        super().__init__()
        sizes, numeric = _kinds(spec)
        many = {column: size for column, size in sizes.items() if size > _MOST_ONE_HOT}
        few = {n: _codes(torch.tensor(sample[:, n])).unique().tolist() for n in sizes if n not in many}
        self.parts = nn.ModuleList()
        if numeric:
            self.parts.append(_Numbers(sample, numeric))
        if few:
            self.parts.append(_OneHot(few))
        if many:
            self.parts.append(_Embedded(many))
        knots = _ramp_knots(sample, numeric) if ramps else {}
        self.ramps = _Ramps(sample, knots) if knots else None

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([part(rows) for part in (*self.parts, self.ramps) if part is not None], 1)


class TableFeatures(nn.Module):
    """The columns with nothing learnt: numbers, their ranks, and the commonest categories."""

    def __init__(self, spec: RowSpec, sample: NDArray[np.float32]) -> None:
        super().__init__()
        sizes, numeric = _kinds(spec)
        self.parts = nn.ModuleList([_Numbers(sample, numeric)] if numeric else [])
        if knots := _knots(sample, numeric[:_MOST_RANKED], _RANK_KNOTS):
            self.parts.append(_Ranks(sample, knots))
        if sizes:
            self.parts.append(_OneHot({column: _commonest(sample[:, column]) for column in sizes}))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([part(rows) for part in self.parts], 1)


def row_network(arch: str, spec: RowSpec, sample: NDArray[np.float32], classes: int, *, defer_logit: bool) -> Network:
    columns, features = _RowEncoder(spec, sample, ramps=arch == "mlp"), TableFeatures(spec, sample)
    width = columns(torch.tensor(sample[:1])).shape[1]
    if arch == "linear":
        return Network(
            spec, columns, logit_layer(width, classes, defer_logit), Schedule(20, 2e-2), table_features=features
        )
    if arch != "mlp":
        raise DeferralError(f"{arch} takes images, and the data is rows of features; use --arch mlp or linear")
    hidden = [nn.Linear(width, _HIDDEN), nn.ReLU(), nn.Dropout(0.1), nn.Linear(_HIDDEN, _HIDDEN), nn.ReLU()]
    schedule = Schedule(20, 3e-3) if columns.ramps is None else Schedule(10, 3e-3, batch_size=256)
    head = logit_layer(_HIDDEN, classes, defer_logit)
    return Network(spec, nn.Sequential(columns, *hidden), head, schedule, table_features=features)


@torch.no_grad()
def with_table_features(network: Network) -> Network:
    """Returns the same classifier, with any table features after its embedding.

    An embedding forgets the features that predict only an expert.
    """
    if network.table_features is None:
        return network
    width = network.backbone.eval()(torch.zeros(2, *network.spec.shape)).shape[1]
    backbone = SideBySide(network.backbone, network.table_features)
    head = nn.Sequential(Columns(slice(width)), network.head)
    return replace(network, backbone=backbone, head=head, table_features=None, table_features_start=width)


def _kinds(spec: RowSpec) -> tuple[dict[int, int], list[int]]:
    """Returns how many categories each categorical column has, and the numeric columns."""
    sizes = {n: len(each.categories) for n, each in enumerate(spec.fields) if each.categories is not None}
    return sizes, [column for column in range(len(spec.fields)) if column not in sizes]


def _commonest(column: NDArray[np.float32]) -> list[int]:
    codes, counts = np.unique(_codes(torch.tensor(column)).numpy(), return_counts=True)
    return [int(code) for code in codes[np.argsort(-counts, kind="stable")[:_MOST_ONE_HOT]]]


def _ramp_knots(sample: NDArray[np.float32], numeric: list[int]) -> dict[int, NDArray[np.float32]]:
    """Returns the ramps' knots: none with few rows, or with so many columns that the network would fit noise."""
    for_each = len(sample) // _ROWS_FOR_A_RAMP // max(1, len(numeric))
    if len(sample) < _FEWEST_ROWS_FOR_RAMPS or for_each < _EVEN_RAMPS:
        return {}
    return _knots(sample, numeric, _EVEN_RAMPS, min(for_each - _EVEN_RAMPS, _MOST_RAMPS_BY_VALUE))


def _knots(sample: NDArray[np.float32], columns: list[int], even: int, more: int = 0) -> dict[int, NDArray[np.float32]]:
    """Returns knots that part each column's rows into `even` shares.

    Where values repeat, as set amounts do, `more` knots part the distinct values.
    """
    found = {}
    for column in columns:
        values = sample[np.abs(sample[:, column]) < _LARGEST_KNOT, column]
        if len(distinct := np.unique(values)) > 1:
            spreads = [(values, even), (distinct, more if len(distinct) < len(values) / 10 else 1)]
            knots = [np.quantile(each, np.linspace(0, 1, count + 1), method="nearest") for each, count in spreads]
            found[column] = np.unique(np.concatenate(knots))
    return found


def _codes(x: Tensor) -> Tensor:
    return torch.where(x.isnan(), _MISSING, x).long()


def _winsorised(column: NDArray[np.float32]) -> NDArray[np.float32]:
    """Returns the column with its extremes pulled in, or one wild value would flatten all the rest once scaled."""
    if not len(values := column[~np.isnan(column)]):
        return column
    low, high = np.quantile(values, 0.01, method="higher"), np.quantile(values, 0.99, method="lower")
    return column.clip(low, high) if low < high else column
