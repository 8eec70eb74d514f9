"""The interface of a head, and the scaling of features that several heads share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from model_store.inputs import InputSpec
from training.networks.network import Layout, Part

_ROUNDING = 1e-5
_SHRINKAGE = 8  # In mean variances. It keeps a direction in which few rows happen to agree from counting much.


@dataclass(frozen=True)
class Task:
    """What a head is told beside its rows."""

    spec: InputSpec
    layout: Layout
    classes: int
    seed: int
    device: torch.device
    class_embeddings: Tensor | None = None  # The encoder's output for each class's name and description.
    check_time: Callable[[], None] = lambda: None  # Raises once the fit should give up.
    often: bool = False  # It is a round of learning, which must be quick, and may have very few rows.


class Setting(NamedTuple):
    """One way to fit a head."""

    penalty: float = 0.0
    parts: tuple[Part, ...] = ()  # Those that it reads, for a head that has a choice.
    leaves: int = 0  # Of each tree.


class Head(ABC):
    """A way to learn class scores from fixed features. A blend scales the scores, so they needn't be logits."""

    reads: ClassVar[tuple[Part, ...]]  # It needs one of these parts.
    needs: ClassVar[str]  # The same in words, after "needs".
    steady: ClassVar[bool] = False  # Whether it is the one to trust while there are few rows.

    def can_read(self, layout: Layout) -> bool:
        return bool(layout.present(*self.reads))

    def settings(self, task: Task) -> Sequence[Setting]:
        """Returns the settings to choose from."""
        return [Setting()]

    @abstractmethod
    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        """Yields a layer from features [N, F] to scores [N, classes] for each setting, so that they can share work."""


class DenseHead(Head):
    """A head on an embedding and a table's features, once those are scaled.

    An encoder's inner layer keeps what its published embedding was trained to drop, such as sentiment and negation.
    That helps some tasks a great deal and hinders others, so it is one of the settings.
    """

    reads = ("published", "table")
    needs = "a pretrained --arch, or a table's fields"
    penalties: ClassVar[tuple[float, ...]]  # The firmest first.

    def settings(self, task: Task) -> Sequence[Setting]:
        choices = dict.fromkeys(task.layout.present(*inner, "published", "table") for inner in ((), ("inner",)))
        return [Setting(penalty, parts) for parts in choices for penalty in self.penalties]

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        for parts, alike in groupby(settings, lambda setting: setting.parts):
            scaling = Scaling(task.layout, parts, features)
            scaled, penalties = scaling(features).to(task.device), [each.penalty for each in alike]
            for layer in self.fit_scaled(task, scaled, labels.to(task.device), penalties):
                yield nn.Sequential(scaling, layer.cpu())

    @abstractmethod
    def fit_scaled(self, task: Task, x: Tensor, labels: Tensor, penalties: Sequence[float]) -> Iterator[nn.Module]: ...


class Scaling(nn.Module):
    """The layer that gives some parts of the features, centred and with equal weight, at a length of about 1."""

    def __init__(self, layout: Layout, parts: Sequence[Part], sample: Tensor) -> None:
        super().__init__()
        self.parts = nn.ModuleList(_ScaledPart(layout.columns(each), sample, each != "table") for each in parts)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([part(features) for part in self.parts], 1).mul_(len(self.parts) ** -0.5)


class _ScaledPart(nn.Module):
    centre: Tensor

    def __init__(self, columns: slice, sample: Tensor, is_embedding: bool) -> None:
        super().__init__()
        self._columns, self._is_embedding = columns, is_embedding
        self.register_buffer("centre", sample[:, columns].mean(0))
        length = float(sample[:, columns].var(0, correction=0).sum().sqrt())
        # Where the rows differ only by rounding, as texts of unknown tokens do, the part stays at zero.
        self._length = length if length > _ROUNDING * float(self.centre.norm()) else math.inf

    def forward(self, features: Tensor) -> Tensor:
        scaled = (features[:, self._columns] - self.centre) / self._length
        # An embedding's meaning is in its direction, while a row of a table may well be ordinary or extreme.
        return nn.functional.normalize(scaled) if self._is_embedding else scaled


def within_class_whitening(x: Tensor, members: Tensor) -> Tensor:
    """Returns the matrix that shrinks the directions in which the rows of one class differ. `members` is one-hot."""
    residuals = x - (members.T @ x / members.sum(0).clamp(min=1)[:, None])[members.argmax(1)]
    scatter, identity = residuals.T @ residuals, torch.eye(x.shape[1])
    factor = torch.linalg.cholesky(scatter / scatter.diagonal().mean().clamp(min=1e-6) + _SHRINKAGE * identity)
    whitening: Tensor = torch.linalg.solve_triangular(factor.T, identity, upper=True)
    return whitening


def dense_layer(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Returns the layer x @ weight + bias, with copies of both."""
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(each.detach().float().clone(memory_format=torch.contiguous_format), requires_grad=False)
        for each in (weight.T, bias)
    )
    return layer
