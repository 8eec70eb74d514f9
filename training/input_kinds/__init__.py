"""The training side of each kind of input. The rest is in model_store.inputs.KINDS, under the same names."""

from typing import Any

from training.input_kinds.image import ImageTraining
from training.input_kinds.kind import Excerpt, NetworkOptions, Picture, TrainingKind
from training.input_kinds.row import RowTraining
from training.input_kinds.scores import ScoreTraining
from training.input_kinds.text import TextTraining

TRAINING_KINDS: dict[str, TrainingKind[Any]] = {
    "image": ImageTraining(),
    "row": RowTraining(),
    "text": TextTraining(),
    "score": ScoreTraining(),
}

__all__ = ["TRAINING_KINDS", "Excerpt", "NetworkOptions", "Picture", "TrainingKind"]
