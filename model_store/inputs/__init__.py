"""The preprocessing from what a user sends to the graph's input, which training, evaluation and serving share.

A new kind is one file here, with its `Spec` and its `InputKind`, and a place in `InputSpec` and `KINDS`.
"""

from typing import Annotated, Any

from pydantic import Field

from model_store.inputs.feature import Feature
from model_store.inputs.image import ImageKind, ImageSpec
from model_store.inputs.kind import Input, InputKind, RawInput, Tensor
from model_store.inputs.row import Row, RowKind, RowSpec
from model_store.inputs.scores import ScoreKind, ScoreSpec
from model_store.inputs.text import TextKind, TextSpec

InputSpec = Annotated[ImageSpec | RowSpec | TextSpec | ScoreSpec, Field(discriminator="kind")]
KINDS: dict[str, InputKind[Any]] = {kind.name: kind for kind in (ImageKind(), RowKind(), TextKind(), ScoreKind())}

__all__ = [
    "KINDS",
    "Feature",
    "ImageSpec",
    "Input",
    "InputKind",
    "InputSpec",
    "RawInput",
    "Row",
    "RowSpec",
    "ScoreSpec",
    "Tensor",
    "TextSpec",
]
