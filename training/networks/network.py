"""The parts that networks have in common."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import InputSpec, RowSpec, TextSpec

Part = Literal["inner", "published", "table", "tokens", "fields"]


class LoadError(DeferralError):
    """A pretrained network's files can't be fetched or read."""


class Schedule(NamedTuple):
    """A network's default settings for training."""

    epochs: int
    learning_rate: float
    batch_size: int = 128
    head_rate: float = 1  # How many times as fast as the backbone the head learns.


class Layout(NamedTuple):
    """The width of each part of the features that heads read, in the order of their columns."""

    inner: int = 0  # The mean of an encoder's tokens in one of its layers.
    published: int = 0  # The embedding that the encoder is known by.
    table: int = 0  # A table's features, finite and of about unit size.
    tokens: int = 0  # A text, as its spec encodes it.
    fields: int = 0  # A table's own numbers and codes, with NaN for a gap.

    @property
    def dense(self) -> int:
        """The width of the first parts, which a linear layer can take as they are."""
        return self.inner + self.published + self.table

    def columns(self, part: Part) -> slice:
        index = self._fields.index(part)
        return slice(sum(self[:index]), sum(self[: index + 1]))

    def present(self, *parts: Part) -> tuple[Part, ...]:
        return tuple(part for part in parts if getattr(self, part))


@dataclass(frozen=True)
class Network:
    """A classifier in two parts, with its preprocessing and the way to train it."""

    spec: InputSpec
    backbone: nn.Module  # From the graph's input to the embedding.
    head: nn.Module  # From the embedding to the logits.
    schedule: Schedule | None  # None for a classifier that is kept as it is, or made of heads.
    # Set when the backbone never changes: it identifies the weights in the feature cache.
    frozen_key: str | None = None
    # For a classifier from a file: raises unless the exported graph at this path gives that file's labels.
    check_labels: Callable[[Path], None] | None = None
    # For a table: from the graph's input to its features, with nothing learnt. See `with_table_features`.
    table_features: nn.Module | None = None
    table_features_start: int | None = None  # Where they begin in the embedding, once they are in it.
    # From the graph's input to more columns of the embedding, after the backbone's. It is cheap, and learns nothing.
    beside: nn.Module | None = None
    layout: Layout | None = None  # Of the embedding, where heads are to read it.

    @property
    def has_encoder(self) -> bool:
        """Whether the backbone is a pretrained one, under a new head."""
        return bool(self.layout and self.layout.published)

    @property
    def body(self) -> nn.Module:
        """The layers from the graph's input to the whole embedding."""
        return SideBySide(self.backbone, self.beside) if self.beside else self.backbone


def text_spec(spec: InputSpec) -> TextSpec | None:
    """Returns the spec of the text that an encoded input starts with, if it has one."""
    return spec if isinstance(spec, TextSpec) else spec.text if isinstance(spec, RowSpec) else None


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


class Columns(nn.Module):
    """The layer that keeps some numbers of each row, as float32."""

    def __init__(self, columns: slice) -> None:
        super().__init__()
        self._columns = columns

    def forward(self, rows: Tensor) -> Tensor:
        return rows[:, self._columns].float()


class SideBySide(nn.Module):
    """The layer that joins the outputs of several, which all take its input."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, rows: Tensor) -> Tensor:
        return torch.cat([part(rows) for part in self.parts], 1)


def logit_layer(width: int, classes: int, defer_logit: bool) -> nn.Linear:
    layer = nn.Linear(width, classes + defer_logit)
    # From zero, every one-vs-all sigmoid starts at a half, and the first steps only push them all down.
    nn.init.constant_(layer.bias[:classes], -math.log(classes))
    return layer


@contextmanager
def failing_as(problem: str, advice: str = "", kind: type[DeferralError] = DeferralError) -> Iterator[None]:
    """Turns any error inside the block into a DeferralError that states the problem, its cause and any advice.

    The errors of onnxruntime, the hub's client and the like share no base class.
    """
    try:
        yield
    except DeferralError:
        raise
    except Exception as error:
        raise kind(f"{problem}: {' '.join(str(error).split())}{advice and '. '}{advice}") from error
