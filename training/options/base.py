"""The --base-* options, which say what an ONNX file doesn't say of itself."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat

from model_store.flags import flag


class BaseOptions(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    base_classes: tuple[str, ...] | None = flag(
        None,
        "its classes in order, or a .txt file with one on each line (default: the file's own)",
        "NAME",
        section="with --base FILE.onnx",
    )
    base_features: tuple[str, ...] | None = flag(
        None, "its features in order, or a .txt file with one on each line (default: the table's)", "COLUMN"
    )
    base_output: str | None = flag(None, "the output with a score for each class, if there are several", "NAME")
    base_scores: Literal["logits", "probabilities"] | None = flag(
        None, "how to read its scores, also with --base scores (default: judged from their values)"
    )
    base_scale: Literal[1, 255] | None = flag(None, "the value of white, before mean and std (default: 1)")
    base_mean: tuple[float, ...] | None = flag(None, "subtracted from pixels; one, or one for each channel", "X")
    base_std: tuple[PositiveFloat, ...] | None = flag(
        None, "pixels are then divided by it; one, or one for each channel", "X"
    )
    base_resize: int | None = flag(
        None, "scale the short side to N and cut out the centre (default: stretch the whole image)", "N", ge=1, le=4096
    )


def is_onnx(base: str | None) -> bool:
    return base is not None and base.lower().endswith(".onnx")
