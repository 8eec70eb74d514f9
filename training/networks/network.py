"""The parts that networks have in common."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import InputSpec


class Schedule(NamedTuple):
    """A network's default settings for training."""

    epochs: int
    learning_rate: float
    batch_size: int = 128


@dataclass(frozen=True)
class Network:
    """A classifier in two parts, with its preprocessing and the way to train it."""

    spec: InputSpec
    backbone: nn.Module  # From the graph's input to the embedding.
    head: nn.Module  # From the embedding to the logits.
    schedule: Schedule | None  # None for a classifier that is kept as it is.
    # Set when the backbone never changes: it identifies the weights in the feature cache.
    frozen_key: str | None = None
    # For a classifier from a file: raises unless the exported graph at this path gives that file's labels.
    check_labels: Callable[[Path], None] | None = None
    # For a table: from the graph's input to its features, with nothing learnt. See `with_table_features`.
    table_features: nn.Module | None = None
    table_features_start: int | None = None  # Where they begin in the embedding, once they are in it.


class Pixels(nn.Module):
    """The layer from uint8 pixels [N, H, W, 3] to normalised float32 [N, 3, H, W]."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float] = (0.5,) * 3, std: Sequence[float] = (0.25,) * 3) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(std).view(1, -1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.std


class Standardiser(nn.Module):
    """The layer that centres and scales features [N, F] by their statistics in `sample`, where NaN is a gap.

    Scaling up a feature that barely varies would make its rounding errors, or its few rows, count. So no spread is
    taken to be under `least_spread`, or under `least_share` of the features' mean spread.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, sample: Tensor, least_spread: float, least_share: float = 0.0) -> None:
        super().__init__()
        centre = sample.nanmean(0, dtype=torch.float64).nan_to_num()
        spread = (sample - centre).square_().nanmean(0).sqrt().nan_to_num()
        floored = spread.clamp(min=max(least_spread, least_share * float(spread.mean())))
        self.register_buffer("centre", centre.float())
        # A feature that never varied has taught nothing, so it stays at zero whatever is sent.
        self.register_buffer("spread", torch.where(spread > 0, floored, torch.inf).float())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.centre) / self.spread


class FirstColumns(nn.Module):
    """The layer that keeps the first `width` numbers of each row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, rows: Tensor) -> Tensor:
        return rows[:, : self._width]


def logit_layer(width: int, classes: int, defer_logit: bool) -> nn.Linear:
    layer = nn.Linear(width, classes + defer_logit)
    # From zero, every one-vs-all sigmoid starts at a half, and the first steps only push them all down.
    nn.init.constant_(layer.bias[:classes], -math.log(classes))
    return layer


@contextmanager
def failing_as(problem: str, advice: str = "") -> Iterator[None]:
    """Turns any error inside the block into a DeferralError that states the problem, its cause and any advice.

    The errors of onnxruntime, the hub's client and the like share no base class.
    """
    try:
        yield
    except DeferralError:
        raise
    except Exception as error:
        raise DeferralError(f"{problem}: {' '.join(str(error).split())}{advice and '. '}{advice}") from error
