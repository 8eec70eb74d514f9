"""Encoded image bytes → upright RGB pixels of the size that a bundle takes."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, PositiveInt

from model_store.errors import InputError, InputTooLargeError

MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 100
# Named one by one because some of Pillow's other readers run outside programs. JPEG's reader also opens MPO.
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")

_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}


class ImageSpec(BaseModel):
    """How an image becomes uint8 [height, width, 3]. Scaling and normalisation are in the graph."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    dtype: ClassVar[type[np.uint8]] = np.uint8

    kind: Literal["image"] = "image"
    height: PositiveInt
    width: PositiveInt
    # With a value, the shorter side is scaled to it and the centre is cut out; without, the whole image is stretched.
    short_side: PositiveInt | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, 3)

    def encode(self, raw: object) -> NDArray[np.uint8]:
        if not isinstance(raw, bytes):
            raise InputError("this model takes an image, not features")
        return self.decode(open_image(raw))

    def decode(self, image: Image.Image) -> NDArray[np.uint8]:
        """The rest of `encode`, for a caller that has looked at the header first."""
        return self.fit(load_upright(image, at_least=self.short_side or max(self.height, self.width)))

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Resizes an RGB image that is already decoded."""
        size = (self.width, self.height)
        if self.short_side or image.size != size:
            image = image.resize(size, _FILTERS[self.interpolation], self._crop(image))
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.shape)

    def _crop(self, image: Image.Image) -> tuple[float, float, float, float] | None:
        """The centre crop in the source's coordinates, so that only the pixels which are kept get resampled."""
        if self.short_side is None:
            return None
        short = min(image.size)
        width = max(self.short_side * image.width // short, self.width)
        height = max(self.short_side * image.height // short, self.height)
        left, top = round((width - self.width) / 2), round((height - self.height) / 2)
        return (
            left * image.width / width,
            top * image.height / height,
            (left + self.width) * image.width / width,
            (top + self.height) * image.height / height,
        )


def open_image(data: bytes) -> Image.Image:
    """Reads the header alone, and refuses an image past the limits before any pixel is decoded."""
    if not data:
        raise InputError("the image is empty")
    with _reading():
        image = Image.open(io.BytesIO(data), formats=FORMATS)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InputTooLargeError(f"the image is too large: {width}×{height} is over {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(f"the image is too narrow: {width}×{height} is past an aspect ratio of {MAX_ASPECT_RATIO}")
    return image


def load_upright(image: Image.Image, at_least: int) -> Image.Image:
    """Decodes to RGB as a viewer would show it. A JPEG may be decoded smaller, with no side under `at_least`."""
    with _reading():
        image.draft(None, (at_least, at_least))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _to_rgb(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise InputError(f"not an image, or its header is damaged; the formats are {', '.join(FORMATS)}") from None
    except Image.DecompressionBombError:
        raise InputTooLargeError(f"the image is too large: over {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's readers raise OSError, SyntaxError, ValueError, struct.error and more.
        raise InputError("the image is truncated or damaged") from error
