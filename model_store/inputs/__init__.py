"""From what a user sends to the graph's input. Training, evaluation and serving share this one preprocessing.

Each kind of input is a spec that travels in the manifest, with `shape`, `dtype` and `encode(raw)`.
"""

from typing import Annotated

from pydantic import Field

from model_store.inputs.image import ImageSpec
from model_store.inputs.row import Feature, Row, RowSpec

InputSpec = Annotated[ImageSpec | RowSpec, Field(discriminator="kind")]
RawInput = bytes | Row

__all__ = ["Feature", "ImageSpec", "InputSpec", "RawInput", "Row", "RowSpec"]
