"""Images: a file's bytes, as they were sent."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar, Literal

import numpy as np
import pybase64
from numpy.typing import NDArray
from PIL import Image
from pydantic import PositiveInt

from model_store import table_format
from model_store.errors import InputError
from model_store.inputs.kind import Body, InputKind, RawInput, SaveFile, Spec, Tensor
from model_store.inputs.pixels import bare_png, for_display, load_upright, open_image, to_rgb

_FILTERS = {"bicubic": Image.Resampling.BICUBIC, "bilinear": Image.Resampling.BILINEAR}
# Up to here, decoding costs less than the trip to another thread.
_TINY_PIXELS = 128 * 128
# Finding the header of a damaged file can mean reading all of it.
_TINY_BYTES = 64 * 1024
_LARGE_PIXELS = 4_000_000
_DIGIT = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAIAQAAAADsdIMmAAAAGElEQVR42mOoY2BiYmJiYGJhYmDiYGIAAAgqAJtILQS4AAAAAElFTkSuQmCC"


class ImageSpec(Spec):
    """How an image becomes uint8 [height, width, 3]. Scaling and normalisation are in the graph."""

    kind: Literal["image"] = "image"
    height: PositiveInt
    width: PositiveInt
    # With a value, the shorter side is scaled to it and the centre is cut out; without, the whole image is stretched.
    short_side: PositiveInt | None = None
    interpolation: Literal["bicubic", "bilinear"] = "bicubic"

    @property
    def dtype(self) -> type[np.generic]:
        return np.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.height, self.width, 3)

    @property
    def features(self) -> tuple[()]:
        return ()

    def encode(self, raw: RawInput) -> NDArray[np.uint8]:
        bare = bare_png(raw, _TINY_PIXELS)
        return self.fit(to_rgb(bare)) if bare else self.decode(open_image(raw))

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        if len(raw) > _TINY_BYTES:
            return None
        if bare := bare_png(raw, _TINY_PIXELS):
            return self.fit(to_rgb(bare))
        image = open_image(raw)
        return self.decode(image) if image.width * image.height <= _TINY_PIXELS else None

    def encode_unless_large(self, raw: RawInput) -> Tensor | Callable[[], Tensor]:
        image = open_image(raw)
        return partial(self.decode, image) if image.width * image.height > _LARGE_PIXELS else self.decode(image)

    def identity(self, raw: RawInput) -> bytes:
        return bytes(raw)

    def blank(self) -> Tensor:
        blank = super().blank()
        blank[::2] = 255  # A model that standardises each image gives NaN for one of a single colour.
        return blank

    def decode(self, image: Image.Image) -> NDArray[np.uint8]:
        """Decodes and resizes an opened image, for a caller that has looked at its header first."""
        return self.fit(to_rgb(load_upright(image, at_least=self.short_side or max(self.height, self.width))))

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Resizes an RGB image that is already decoded."""
        size = (self.width, self.height)
        if self.short_side or image.size != size:
            image = image.resize(size, _FILTERS[self.interpolation], self._crop(image))
        return np.frombuffer(image.tobytes(), np.uint8).reshape(self.shape)

    def _crop(self, image: Image.Image) -> tuple[float, float, float, float] | None:
        """Returns the centre crop in the source's coordinates, so that only the kept pixels get resampled."""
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


class ImageKind(InputKind[bytes]):
    name = "image"
    expected = "an image, not features"
    batch_rows = 32

    json_field = "image"
    json_type = str
    json_shape = '"<base64>"'
    json_schema: ClassVar = {
        "type": "string",
        "description": "Base64, with or without line breaks or a `data:` prefix.",
    }
    json_example = _DIGIT

    def from_json(self, value: str) -> bytes:
        if value.startswith("data:"):
            value = value.partition(",")[2]
        try:
            encoded = value.encode("ascii")
            for space in (b" ", b"\t", b"\r", b"\n"):  # Quicker than `translate`, above all when there are none.
                encoded = encoded.replace(space, b"")
            return pybase64.b64decode(encoded, validate=True)
        except ValueError:
            raise InputError("`image` is not valid base64") from None

    def from_file(self, content: bytes) -> bytes:
        return content

    def stored(self, raw: bytes) -> bytes:
        return raw

    def restored(self, content: bytes) -> bytes:
        return content

    def as_request(self, raw: bytes) -> Body:
        try:
            format_name = open_image(raw).format or ""
        except InputError:
            return Body(raw, "application/octet-stream")  # Whoever gets it will say what is wrong.
        return Body(raw, "image/jpeg" if format_name == "MPO" else f"image/{format_name.lower()}")

    def as_json(self, raw: bytes) -> dict[str, object]:
        return {self.json_field: pybase64.b64encode_as_string(raw)}

    def for_reviewer(self, raw: bytes) -> Body:
        return Body(*for_display(raw))

    def is_large(self, raw: bytes) -> bool:
        image = open_image(raw)
        return image.width * image.height > _LARGE_PIXELS

    def columns(self, example: bytes) -> list[str]:
        return [table_format.IMAGE]

    def cells(self, raw: bytes, columns: Sequence[str], save: SaveFile) -> list[object]:
        """Saves the bytes as they were sent, so that training decodes what the service did."""
        return [save(raw, f".{open_image(raw).format}".lower())]
