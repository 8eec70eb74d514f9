"""A case's image for a person: upright, of a sensible size, and in a format that every browser shows."""

import io

from model_store.inputs.image import load_upright, open_image

_MAX_SIDE = 4096
# Up to here it is sent losslessly, since it will be shown enlarged.
_LOSSLESS_PIXELS = 1024 * 1024


def for_display(upload: bytes) -> tuple[bytes, str]:
    """The image and its media type. It is always encoded afresh, so no byte of an upload reaches a browser."""
    image = load_upright(open_image(upload), at_least=_MAX_SIDE // 2)
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    image.info.clear()
    kind = "png" if image.width * image.height <= _LOSSLESS_PIXELS else "jpeg"
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=92, compress_level=1)
    return encoded.getvalue(), f"image/{kind}"
