"""Ridge regression on the TF-IDF of a text's tokens and their pairs. Any encoder shares those tokens."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, cg
from torch import Tensor, nn

from training.gain.softmax import Floats
from training.heads.head import Head, Setting, Task

_BUCKETS = 524_287  # A prime.
_MULTIPLIER = 40_503  # It sends a pair far from both its tokens' own buckets.
_FEWEST_TEXTS = 2
_MOST_WEIGHTS = 4_000_000
_BATCH_ROWS = 4096


class Ngrams(Head):
    reads = ("tokens",)
    needs = "texts"

    def settings(self, task: Task) -> Sequence[Setting]:
        return [Setting(penalty) for penalty in (3.0, 1.0, 0.3)]

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        columns = task.layout.columns("tokens")
        counts = _counts(features[:, columns])
        texts = np.bincount(counts.indices, minlength=_BUCKETS + 1)
        common = np.flatnonzero(texts >= max(1, min(_FEWEST_TEXTS, texts.max())))
        kept = common[np.argsort(-texts[common], kind="stable")[: _MOST_WEIGHTS // task.classes]]
        idf = (np.log((1 + len(features)) / (1 + texts[kept])) + 1).astype(np.float32)
        counts = counts[:, kept]
        x = (counts * idf * np.maximum(counts @ idf**2, 1)[:, None] ** -0.5).tocsr()
        targets = nn.functional.one_hot(labels, task.classes).float().numpy()
        for setting in settings:
            slopes, bias = _ridge(x, targets, setting.penalty)
            yield _Scores(columns, *map(torch.from_numpy, (kept, idf, slopes * idf[:, None], bias)))


def _ridge(x: csr_array, targets: Floats, penalty: float) -> tuple[Floats, Floats]:
    """Returns the slopes and the intercepts. scikit-learn solves for one class at a time, which takes far longer."""
    mean, prior, shape = x.mean(axis=0), targets.mean(0), (x.shape[1], targets.shape[1])

    def normal_equations(flat: Floats) -> Floats:
        slopes = flat.reshape(shape)
        return np.ravel(x.T @ (x @ slopes - mean @ slopes) + penalty * slopes)

    moments = np.ravel(x.T @ (targets - prior))
    operator = LinearOperator((len(moments),) * 2, normal_equations, dtype=np.float32)
    slopes = cg(operator, moments, rtol=3e-3)[0].reshape(shape)
    return slopes, prior - mean @ slopes


class _Scores(nn.Module):
    """The layer that sums the weights of a text's n-grams. Those that weren't `kept` share a row of zeros."""

    rows: Tensor
    weights: Tensor
    squares: Tensor
    bias: Tensor

    def __init__(self, columns: slice, kept: Tensor, idf: Tensor, weights: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._columns = columns
        self.register_buffer("rows", torch.zeros(_BUCKETS + 1, dtype=torch.int32))
        self.rows[kept] = torch.arange(1, len(kept) + 1, dtype=torch.int32)
        self.register_buffer("weights", nn.functional.pad(weights, (0, 0, 1, 0)).contiguous())
        self.register_buffer("squares", nn.functional.pad(idf.square(), (1, 0)))
        self.register_buffer("bias", bias)

    def forward(self, features: Tensor) -> Tensor:
        buckets = _buckets(features[:, self._columns])
        # A place that is padding in every text would still gather a weight for each class.
        rows = self.rows[buckets[:, (buckets != _BUCKETS).any(0)]].long()
        if torch.onnx.is_in_onnx_export():  # There a bag becomes a loop over the rows.
            sums = self.weights[rows].sum(1)
        else:  # Here a batch may be so large that its weights wouldn't fit in memory.
            sums = nn.functional.embedding_bag(rows, self.weights, mode="sum", padding_idx=0)
        return sums / self.squares[rows].sum(1, keepdim=True).clamp(min=1).sqrt() + self.bias


def _buckets(texts: Tensor) -> Tensor:
    """Returns the bucket of each token and pair, for texts as TextSpec encodes them. Padding has the last one."""
    ids = texts[:, 1:].long()
    real = torch.arange(ids.shape[1]) < texts[:, :1].abs()
    hashes = torch.cat([ids, (ids[:, :-1] + 1) * _MULTIPLIER + ids[:, 1:]], 1) % _BUCKETS
    return torch.where(torch.cat([real, real[:, 1:]], 1), hashes, _BUCKETS)


def _counts(texts: Tensor) -> csr_array:
    found = []
    for start in range(0, len(texts), _BATCH_ROWS):
        buckets = _buckets(texts[start : start + _BATCH_ROWS]).numpy()
        row, place = np.nonzero(buckets != _BUCKETS)
        found.append(np.stack([row + start, buckets[row, place]]).astype(np.int32))
    row, bucket = np.concatenate(found, axis=1)
    return csr_array((np.ones(len(row), np.float32), (row, bucket)), shape=(len(texts), _BUCKETS + 1))
