"""Decoding of an image's bytes to upright RGB pixels, for a model or for a person."""

import io
import math
import re
import struct
import traceback
import zlib
from contextlib import closing

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from model_store.errors import InputError, InputTooLargeError

MAX_PIXELS = 80_000_000
MAX_ASPECT_RATIO = 100

# Named one by one because some of Pillow's other readers run outside programs. JPEG's reader also opens MPO.
_PILLOW_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_FORMAT_NAMES = ", ".join((*_PILLOW_FORMATS, "HEIC"))
_MAX_HEADER_READS = 100_000
_MAX_SHOWN_SIDE = 4096
# Up to here it is sent losslessly, since it will be shown enlarged.
_LOSSLESS_PIXELS = 1024 * 1024
_TWELVE_BITS = 4095
_HEIC_BRAND = re.compile(rb"he(i[cxms]|v[cxms])")
# A signature; IHDR, with its size, depth, colour type, three methods and checksum; and the start of the next chunk.
_PNG_START = struct.Struct(">16sIIBB3sII4s")
_PNG_OPENING, _PNG_ENDING = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\0IEND\xaeB`\x82"
_PNG_MODES = {0: "L", 2: "RGB", 6: "RGBA"}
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


def bare_png(data: bytes, most_pixels: int) -> Image.Image | None:
    """Decodes a small PNG that holds 8-bit pixels and nothing else. None for any other file, or a damaged one.

    Pillow's reader of chunks takes longer over such a file than its decoder does.
    """
    if len(data) < _PNG_START.size or not data.endswith(_PNG_ENDING):
        return None
    opening, width, height, depth, colours, methods, checksum, length, chunk = _PNG_START.unpack_from(data)
    pixels = data[_PNG_START.size : -4 - len(_PNG_ENDING)]
    if (
        (opening, depth, methods, chunk, length) != (_PNG_OPENING, 8, b"\0\0\0", b"IDAT", len(pixels))
        or (mode := _PNG_MODES.get(colours)) is None
        or checksum != zlib.crc32(data[12:29])
        or not 0 < width * height <= most_pixels
        or max(width, height) > MAX_ASPECT_RATIO * min(width, height)
    ):
        return None
    try:
        return Image.frombytes(mode, (width, height), pixels, "zip", mode)
    except ValueError:
        return None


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
    """Converts an image to RGB, in which transparency shows white."""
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


def for_display(upload: bytes) -> tuple[bytes, str]:
    """Returns an image and its media type. It is encoded afresh, so no byte of an upload reaches a browser."""
    image = to_rgb(_brightened(load_upright(open_image(upload), at_least=_MAX_SHOWN_SIDE // 2)))
    image.thumbnail((_MAX_SHOWN_SIDE, _MAX_SHOWN_SIDE))
    image.info.clear()
    kind = "png" if image.width * image.height <= _LOSSLESS_PIXELS else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=92, compress_level=1)
    return encoded.getvalue(), f"image/{kind}"


def _brightened(image: Image.Image) -> Image.Image:
    """Stretches a 16-bit grey image that has only 10 or 12 bits, as instruments write. It would look black."""
    if not image.mode.startswith("I"):
        return image
    pixels = np.asarray(image)
    if not 0 < (brightest := int(pixels.max())) <= _TWELVE_BITS:
        return image
    return Image.fromarray(pixels.clip(0).astype(np.uint16) * (65535 // brightest))


def _turn(image: Image.Image) -> Image.Transpose | None:
    """Returns the turn that makes an image upright.

    `ImageOps.exif_transpose` writes the EXIF again, and so fails on a bad tag that we have no use for.
    """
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
    """A file that allows only so many reads. Pillow searches a damaged header byte by byte, for many seconds."""

    reads_left: float = _MAX_HEADER_READS

    def read(self, size: int | None = -1, /) -> bytes:
        self.reads_left -= 1
        if self.reads_left < 0:
            raise UnidentifiedImageError
        return super().read(size)


def _is_heic(data: bytes) -> bool:
    """Returns whether a file is HEIC. AVIF has the same container, and only the opening brands differ."""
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
