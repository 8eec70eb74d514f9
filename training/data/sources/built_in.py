"""The data sets that --data knows by name."""

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from model_store.inputs import Feature, Row, RowSpec
from training.data.cache import cache_folder
from training.data.dataset import DataError, Indices, Source
from training.data.images import PixelImages
from training.options.data import DataOptions

_FULL_INK = 16

_SYNTHETIC_ROWS = 5_000
# Keeps these draws apart from the split's and the specialist's, which have the same seed.
_SYNTHETIC_STREAM = 2


def read_digits(options: DataOptions) -> Source:
    """Returns scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), as 8×8 images."""
    from sklearn.datasets import load_digits  # Slow to import, and no other source needs it.

    digits = load_digits()
    pixels = np.rint(digits.images * 255 / _FULL_INK).astype(np.uint8)
    return Source(PixelImages(options.data, pixels), [str(label) for label in digits.target])


def read_cifar(options: DataOptions) -> Source:
    """Returns CIFAR-10 or CIFAR-100 (Krizhevsky and Hinton, 2009), which torchvision downloads into the cache."""
    from torchvision import datasets  # It imports torch, which no other source needs.

    kind = {"cifar10": datasets.CIFAR10, "cifar100": datasets.CIFAR100}[options.data]
    folder = cache_folder() / "torchvision"
    try:
        train, test = (kind(folder, train=train, download=True) for train in (True, False))
    except (OSError, RuntimeError) as error:
        raise DataError(
            f"{options.data} can't be downloaded ({error}); without a network, put {kind.filename} in {folder}"
        ) from error
    return Source(
        PixelImages(options.data, np.concatenate([train.data, test.data])),
        labels=[train.classes[target] for target in train.targets + test.targets],
        splits=["train"] * len(train) + ["test"] * len(test),
    )


class _SyntheticPoints:
    kind = "row"

    def __init__(self, points: NDArray[np.float64]) -> None:
        self._points = points
        self.fingerprint = hashlib.sha256(points.tobytes()).hexdigest()

    def __len__(self) -> int:
        return len(self._points)

    def raw(self, indices: Indices) -> Iterator[Row]:
        return ({"x0": x0, "x1": x1} for x0, x1 in self._points[np.asarray(indices, np.intp)].tolist())

    def describe(self, index: int) -> str:
        return f"point {index + 1} of synthetic"

    def default_spec(self) -> RowSpec:
        return RowSpec(features=(Feature(name="x0"), Feature(name="x1")))


def read_synthetic(options: DataOptions) -> Source:
    """Returns the two classes of Narasimhan et al., appendix H.1. A line separates half the points, and no more."""
    random = np.random.default_rng([options.seed, _SYNTHETIC_STREAM])
    # The paper prints the second range as (−1, −1), which is taken to mean (−1, 1).
    mean = np.array([random.uniform(-2, -1), random.uniform(-1, 1)])
    shift, variance = np.array([random.uniform(3, 4), 0]), random.uniform(0, 1)
    labels, on_ring = random.integers(2, size=(2, _SYNTHETIC_ROWS, 1))
    blobs = mean + labels * shift + random.normal(0, np.sqrt(variance), (_SYNTHETIC_ROWS, 2))
    angles = random.uniform(0, 2 * np.pi, (_SYNTHETIC_ROWS, 1))
    rings = (5 + labels) * np.hstack([np.cos(angles), np.sin(angles)])
    return Source(_SyntheticPoints(np.where(on_ring, rings, blobs)), [str(label) for label in labels[:, 0]])
