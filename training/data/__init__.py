"""Labelled rows, the expert's answers to them, and their inputs, which stay on disk until they are needed."""

from training.data.dataset import NOT_ASKED, OUTSIDE, DataError, Dataset, Inputs, Split
from training.data.encoding import encoded_array, encoded_batches
from training.data.experts import with_model_expert, with_specialist
from training.data.loading import load_dataset
from training.options.data import DataOptions

__all__ = [
    "NOT_ASKED",
    "OUTSIDE",
    "DataError",
    "DataOptions",
    "Dataset",
    "Inputs",
    "Split",
    "encoded_array",
    "encoded_batches",
    "load_dataset",
    "with_model_expert",
    "with_specialist",
]
