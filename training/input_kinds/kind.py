"""The interface through which a fit and a report handle each kind of input.

A report needs no torch, which takes seconds to import, so each kind imports its networks only when it builds one.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import InputSpec, RawInput, Tensor
from training.data import Dataset, encoded_array
from training.data.splits import random_rows

if TYPE_CHECKING:
    from training.networks import Network

Spec = TypeVar("Spec")

# These rows are held in memory, and more would add little to a feature's scale.
MOST_SCALING_ROWS = 10_000


class NetworkOptions(NamedTuple):
    """The network that was asked for."""

    arch: str
    defer_logit: bool
    freeze: bool
    image_size: int | None
    seed: int


class Picture(NamedTuple):
    png: bytes


class Excerpt(NamedTuple):
    text: str


class TrainingKind(ABC, Generic[Spec]):
    """One kind of input's defaults, network and thumbnail."""

    plural: ClassVar[str]  # It ends the sentence "the data is …".
    default_arch: ClassVar[str]
    default_is_frozen: ClassVar[bool] = False
    offline_flags: ClassVar[str] = ""  # For when a pretrained network can't be downloaded.
    resizes: ClassVar[bool] = False
    augments: ClassVar[bool] = False
    # If it must stay at fp32, the reason, in words that follow "--precision int8".
    precision_obstacle: ClassVar[str | None] = None

    @abstractmethod
    def new_network(
        self, options: NetworkOptions, spec: Spec, dataset: Dataset, trained_on: NDArray[np.intp]
    ) -> "Network":
        """Returns an untrained network for the data's own `spec`. Nothing may be learnt from rows but `trained_on`."""

    @abstractmethod
    def thumbnail(self, raw: RawInput, spec: Spec) -> Picture | Excerpt | Mapping[str, object]:
        """Returns an input as the report shows it: a picture, some text, or a few named values."""


def scaling_sample(spec: InputSpec, dataset: Dataset, trained_on: NDArray[np.intp], seed: int) -> Tensor:
    """Returns encoded rows, for a network to take its features' scales from."""
    chosen = random_rows(trained_on, MOST_SCALING_ROWS, seed)
    sample: Tensor = encoded_array(dataset, spec)[chosen]
    return sample
