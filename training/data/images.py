"""The base class of all sources of images, and the one for pixels in memory."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from model_store.inputs import ImageSpec
from model_store.inputs.pixels import load_upright, open_image
from training.data.dataset import Indices, content_fingerprint, naming_row

IMAGE_SUFFIXES = (
    *(".jfif", ".jpe", ".jpeg", ".jpg", ".mpo"),
    *(".heic", ".heif", ".hif"),
    *(".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"),
)
_LARGEST_DEFAULT_SIDE = 224
_ROWS_MEASURED = 33


class Images(ABC):
    """Inputs that are encoded images."""

    kind = "image"

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def raw(self, indices: Indices) -> Iterator[bytes]: ...

    @abstractmethod
    def describe(self, index: int) -> str: ...

    @cached_property
    def fingerprint(self) -> str:
        return content_fingerprint(self.raw(range(len(self))))

    def default_spec(self) -> ImageSpec:
        """Returns a spec with the median size of a sample, scaled down if it is large."""
        sample = np.linspace(0, len(self) - 1, min(len(self), _ROWS_MEASURED)).astype(int)
        sizes = []
        for index, image in zip(sample, self.raw(sample), strict=True):
            with naming_row(self.describe, index):
                sizes.append(load_upright(open_image(image), at_least=_LARGEST_DEFAULT_SIDE).size)
        size = np.median(sizes, axis=0)
        width, height = (max(1, round(side)) for side in size * min(1, _LARGEST_DEFAULT_SIDE / size.max()))
        return ImageSpec(height=height, width=width)


class PixelImages(Images):
    """A small built-in set that comes as pixels. Each becomes a PNG, to take the path that a request takes."""

    def __init__(self, name: str, pixels: NDArray[np.uint8]) -> None:
        self._name = name
        self._pixels = pixels

    def __len__(self) -> int:
        return len(self._pixels)

    def raw(self, indices: Indices) -> Iterator[bytes]:
        for index in indices:
            file = BytesIO()
            Image.fromarray(self._pixels[index]).save(file, "PNG", compress_level=1)
            yield file.getvalue()

    def describe(self, index: int) -> str:
        return f"image {index + 1} of {self._name}"

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(np.ascontiguousarray(self._pixels).data).hexdigest()
