"""A case's image for a person: upright, of a sensible size, and in a format that every browser shows."""

import io

import numpy as np
from PIL import Image

from model_store.inputs.image import load_upright, open_image, to_rgb

_MAX_SIDE = 4096
# Up to here it is sent losslessly, since it will be shown enlarged.
_LOSSLESS_PIXELS = 1024 * 1024
_TWELVE_BITS = 4095


def for_display(upload: bytes) -> tuple[bytes, str]:
    """The image and its media type. It is always encoded afresh, so no byte of an upload reaches a browser."""
    image = to_rgb(_brightened(load_upright(open_image(upload), at_least=_MAX_SIDE // 2)))
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.info.clear()
    kind = "png" if image.width * image.height <= _LOSSLESS_PIXELS else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=92, compress_level=1)
    return encoded.getvalue(), f"image/{kind}"


def _brightened(image: Image.Image) -> Image.Image:
    """Instruments write 10 or 12 bits into 16-bit grey files, which on the full scale look black."""
    if not image.mode.startswith("I"):
        return image
    pixels = np.asarray(image)
    if not 0 < (brightest := int(pixels.max())) <= _TWELVE_BITS:
        return image
    return Image.fromarray(pixels.clip(0).astype(np.uint16) * (65535 // brightest))
