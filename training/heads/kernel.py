"""Kernel ridge regression, by Nyström's method."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from training.heads.head import DenseHead, Task, dense_layer

_SHARPNESS = 1.5  # Between unit vectors, the kernel is exp(this × (cosine − 1)).
_MOST_LANDMARKS, _MOST_IF_OFTEN = 2048, 512
# Each landmark is a mix of this many rows, and they are half as many, so a bundle can't be solved for the rows.
_MIXED = 4
_BATCH_ROWS = 4096
_JITTER = 1e-4


class Kernel(DenseHead):
    penalties = (1.5, 0.4, 0.1)

    def fit_scaled(self, task: Task, x: Tensor, labels: Tensor, penalties: Sequence[float]) -> Iterator[nn.Module]:
        count = min(_MOST_IF_OFTEN if task.often else _MOST_LANDMARKS, (len(x) + 1) // 2)
        random = torch.Generator().manual_seed(task.seed)
        shuffles = torch.cat([torch.randperm(len(x), generator=random) for _ in range(_MIXED)])
        landmarks = x[shuffles[: count * _MIXED].view(count, _MIXED)].sum(1) / _MIXED**0.5
        kernel, prior = _Similarities(landmarks), labels.bincount(minlength=task.classes).double() / len(x)
        gram, moments = (x.new_zeros(count, size, dtype=torch.float64) for size in (count, task.classes))
        for rows, truth in zip(x.split(_BATCH_ROWS), labels.split(_BATCH_ROWS), strict=True):
            near = kernel(rows).double()
            gram += near.T @ near
            moments += near.T @ (nn.functional.one_hot(truth, task.classes) - prior)
        between = _Similarities(landmarks.double())(landmarks.double()) + _JITTER * torch.eye(count, device=x.device)
        for penalty in penalties:
            weight = torch.cholesky_solve(moments, torch.linalg.cholesky(gram + penalty * between))
            yield nn.Sequential(kernel, dense_layer(weight, prior))


class _Similarities(nn.Module):
    """The layer that gives the Gaussian kernel between each row and each landmark."""

    landmarks: Tensor
    offsets: Tensor

    def __init__(self, landmarks: Tensor) -> None:
        super().__init__()
        self.register_buffer("landmarks", (_SHARPNESS * landmarks.T).contiguous())
        self.register_buffer("offsets", _SHARPNESS / 2 * landmarks.square().sum(1))

    def forward(self, x: Tensor) -> Tensor:
        return (x @ self.landmarks - self.offsets - _SHARPNESS / 2 * x.square().sum(1, keepdim=True)).exp()
