"""The optimiser of every regression behind the gain, and logistic regression as a layer of the graph."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from threadpoolctl import ThreadpoolController
from torch import Tensor, nn
from torch.nn.functional import softplus

from training.networks.network import Standardiser

Key = TypeVar("Key")

# Curvatures are estimated as if this share of the outcomes were in doubt.
IN_DOUBT = 0.1
_STOPPING = {"maxiter": 100, "ftol": 2e-6, "gtol": 1e-2}
THREAD_POOLS = ThreadpoolController()


@torch.enable_grad()
def minimise(
    loss: Callable[[dict[Key, Tensor]], Tensor],
    start: Mapping[Key, Tensor],
    penalties: Mapping[Key, float],
    curvatures: Mapping[Key, Tensor],
) -> dict[Key, Tensor]:
    """Returns the weights that minimise `loss` plus their L2 penalties, by L-BFGS on autograd's gradients.

    `curvatures` are the loss's rough second derivatives, each of which broadcasts to its weights' shape.
    """
    sizes = [each.numel() for each in start.values()]

    def flat(values: Mapping[Key, Tensor | float]) -> NDArray[np.float64]:
        parts = [np.broadcast_to(values[key], each.shape).ravel() for key, each in start.items()]
        return np.concatenate(parts, dtype=np.float64)

    def shaped(values: NDArray[np.float64]) -> dict[Key, Tensor]:
        parts = torch.from_numpy(values.astype(np.float32)).split_with_sizes(sizes)
        return {key: part.view_as(each) for (key, each), part in zip(start.items(), parts, strict=True)}

    penalty = flat(penalties)
    # In these units every weight has about the same curvature, so the search ends in a few dozen steps.
    unit = (penalty + flat(curvatures)) ** -0.5

    def objective(scaled: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        values = unit * scaled
        weights = {key: each.requires_grad_() for key, each in shaped(values).items()}
        total = loss(weights)
        gradient = np.concatenate([each.numpy().ravel() for each in torch.autograd.grad(total, [*weights.values()])])
        return total.item() + float(penalty @ values**2) / 2, unit * (gradient + penalty * values)

    # Each step is short and passes from SciPy's threads to torch's, which would spend far longer spinning than working.
    with THREAD_POOLS.limit(limits=1):
        found = minimize(objective, flat(start) / unit, jac=True, method="L-BFGS-B", options=_STOPPING)
    return shaped(unit * found.x)


class Logistic(nn.Module):
    """A linear layer from features [N, F] to one logit for each row."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, features: Tensor) -> Tensor:
        return (features * self.weight).sum(1) + self.bias


def logistic_loss(logits: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Returns the total log loss, where each row counts as `positive` examples of 1 and `negative` examples of 0."""
    return (positive * softplus(-logits) + negative * softplus(logits)).sum(dtype=torch.float64)


def fit_logistic(
    features: Tensor,
    positive: Tensor,
    negative: Tensor,
    penalty: float,
    offset: Tensor | float = 0.0,
    prior_rows: float = 0.5,
) -> Logistic:
    """Returns the layer whose logits, plus `offset`, minimise `logistic_loss`.

    `penalty` is the L2 weight on the standardised features. Each outcome gets `prior_rows` more examples, which keep
    the fit finite, and short of certainty, when only one outcome was seen.
    """
    standardiser = Standardiser(features, least_spread=1e-2, least_share=0.1)
    x, rows = standardiser(features), len(features)
    positive, negative = ((each * rows + prior_rows) / (rows + 2 * prior_rows) for each in (positive, negative))
    found = minimise(
        lambda weights: logistic_loss(x @ weights["slope"] + weights["bias"] + offset, positive, negative),
        start={"slope": torch.zeros(x.shape[1]), "bias": torch.zeros(())},
        penalties={"slope": penalty, "bias": 0},
        curvatures={"slope": IN_DOUBT * x.square().sum(0), "bias": torch.tensor(IN_DOUBT * rows)},
    )
    weight = found["slope"] / standardiser.spread
    return Logistic(weight, found["bias"] - weight @ standardiser.centre)
