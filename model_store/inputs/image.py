"""Encoded image bytes → upright RGB pixels of the size that a bundle takes."""

import io
import math
import re
import struct
import traceback
from contextlib import closing
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from pydantic import BaseModel, ConfigDict, PositiveInt

from model_store.errors import InputError, InputTooLargeError

MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 100

# Named one by one because some of Pillow's other readers run outside programs. JPEG's reader also opens MPO.
_PILLOW_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_FORMAT_NAMES = ", ".join((*_PILLOW_FORMATS, "HEIC"))
_MAX_HEADER_READS = 100_000
_HEIC_BRAND = re.compile(rb"he(i[cxms]|v[cxms])")
# By EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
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
        return self.fit(to_rgb(load_upright(image, at_least=self.short_side or max(self.height, self.width))))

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
    try:
        image = _open_heic(data) if _is_heic(data) else _open_with_pillow(data)
    except Exception as error:
        raise _explained(error) from None
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise InputTooLargeError(f"the image is too large: {width}×{height} is over {MAX_PIXELS:,} pixels")
    if max(width, height) > MAX_ASPECT_RATIO * min(width, height):
        raise InputError(f"the image is too narrow: {width}×{height} is past an aspect ratio of {MAX_ASPECT_RATIO}")
    if image.mode == "F":
        raise InputError("the image has floating-point pixels, which don't say what white is; save it in 8 or 16 bits")
    return image


def load_upright(image: Image.Image, at_least: int) -> Image.Image:
    """Decodes as a viewer would show it. A JPEG may be decoded smaller, with no side under `at_least`."""
    try:
        # HEIC's draft is a thumbnail stored beside the picture, which need not show the same thing.
        if image.format != "HEIF":
            image.draft(None, (at_least, at_least))
        image.load()
        # Every orientation that Pillow has yet to apply is in `info`, and searching an empty one slows a tiny image.
        if image.info and (turn := _turn(image)) is not None:
            with closing(image):
                return image.transpose(turn)
    except Exception as error:
        # A batch keeps its errors until it ends, and their tracebacks would keep each damaged image's pixels.
        traceback.clear_frames(error.__traceback__)
        image.close()
        raise _explained(error) from None
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    """Transparency shows white."""
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey to white.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    try:
        if image.has_transparency_data:
            layer = image if image.mode == "RGBA" else image.convert("RGBA")
            image = Image.new("RGB", layer.size, "white")
            image.paste(layer, mask=layer)
        return image if image.mode == "RGB" else image.convert("RGB")
    except Exception as error:  # A palette, and its transparency, are first read here.
        raise _explained(error) from None


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Not `ImageOps.exif_transpose`, which writes the EXIF again and so fails on a bad tag that we have no use for."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):
        return None  # A viewer shows the picture as it is stored.


def _open_with_pillow(data: bytes) -> Image.Image:
    if len(data) <= _MAX_HEADER_READS:
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    file = _RationedFile(data)
    image = Image.open(file, formats=_PILLOW_FORMATS)
    file.reads_left = math.inf
    return image


class _RationedFile(io.BytesIO):
    """Pillow searches a damaged header byte by byte, which in a large file would take many seconds."""

    reads_left: float = _MAX_HEADER_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise UnidentifiedImageError
        return super().read(size)


def _is_heic(data: bytes) -> bool:
    """AVIF has the same container. The brands that open the file tell them apart."""
    return data[4:8] == b"ftyp" and _HEIC_BRAND.search(data[8 : min(int.from_bytes(data[:4]), 256)]) is not None


def _open_heic(data: bytes) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ModuleNotFoundError:
        raise InputError("HEIC needs the `heic` extra: run `pip install '.[heic]'` in Deferral's folder") from None
    return HeifImageFile(io.BytesIO(data))  # type: ignore[no-untyped-call]


def _explained(error: Exception) -> InputError:
    match error:
        case InputError():
            return error
        case UnidentifiedImageError():
            return InputError(f"not an image, or its header is damaged; the formats are {_FORMAT_NAMES}")
        case Image.DecompressionBombError():
            return InputTooLargeError(f"the image is too large: over {MAX_PIXELS:,} pixels")
    # Pillow's readers raise OSError, SyntaxError, ValueError, struct.error and more.
    return InputError("the image is truncated or damaged")
