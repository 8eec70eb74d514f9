"""Logistic regression."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from training.heads.head import DenseHead, Task, dense_layer

_MOST_STEPS = 60


class Linear(DenseHead):
    penalties = (3.0, 0.5, 0.08, 0.01)

    def fit_scaled(self, task: Task, x: Tensor, labels: Tensor, penalties: Sequence[float]) -> Iterator[nn.Module]:
        weight = torch.zeros(x.shape[1], task.classes, device=x.device, requires_grad=True)
        bias = torch.zeros(task.classes, device=x.device, requires_grad=True)
        for penalty in penalties:  # Each starts from the last one's weights.
            _minimise(x, labels, weight, bias, penalty)
            yield dense_layer(weight, bias)


def _minimise(x: Tensor, labels: Tensor, weight: Tensor, bias: Tensor, penalty: float) -> None:
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=_MOST_STEPS, tolerance_change=1e-6, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        value = nn.functional.cross_entropy(x @ weight + bias, labels) + penalty / (2 * len(x)) * weight.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
