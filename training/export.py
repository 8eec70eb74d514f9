"""Writes a fitted model as one ONNX file, and proves that onnxruntime computes what torch did."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, RowSpec
from model_store.runtime import INPUT, OUTPUTS, Runtime, Scores

# Calibration takes the logit of values near 1, which magnifies float32's rounding.
_TOLERANCE = 1e-3


def export(graph: nn.Module, spec: ImageSpec | RowSpec, path: Path) -> None:
    # torch would take a batch of 1 for a fixed size.
    example = torch.from_numpy(np.zeros((2, *spec.shape), spec.dtype))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern torch's own internals.
            program = torch.onnx.export(
                graph.eval(),
                (example,),
                input_names=[INPUT],
                output_names=OUTPUTS,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DeferralError(f"torch can't export this network to ONNX: {cause}") from error
    assert program is not None
    # Each node carries a stack trace, with the paths of the machine that built it.
    ClearMetadataAndDocStringPass()(program.model)
    onnx_ir.save(program.model, path)


def check_export(path: Path, inputs: NDArray[Any], expected: Scores) -> None:
    """Runs several batch sizes, since a size that was baked into the graph shows only at another."""
    runtime = Runtime(path, "cpu")
    for size in (1, 3, len(inputs)):
        found = runtime.score(inputs[:size])
        for name in OUTPUTS:
            ours, theirs = getattr(expected, name)[:size], getattr(found, name)
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE):
                raise DeferralError(
                    f"onnxruntime and torch disagree on {name} in a batch of {size}, so nothing was published"
                )
