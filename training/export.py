"""Writes a fitted model as one ONNX file, and proves that onnxruntime computes what torch did."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, RowSpec
from model_store.runtime import INPUT, OUTPUTS, Runtime, Scores
from training.data.cache import cached_array
from training.networks import Network
from training.networks.own.classifier import OnnxBackbone
from training.onnx_graphs import OPSET, chained

# Calibration takes the logit of values near 1, which magnifies float32's rounding.
_TOLERANCE = 1e-3


def export_network(network: Network, decider: nn.Module, path: Path) -> None:
    if network.frozen_key is None and not isinstance(network.backbone, OnnxBackbone):
        export(nn.Sequential(network.backbone, decider), network.spec, path)
        return
    front, reading = backbone_graph(network)
    back = nn.Sequential(decider) if reading is None else nn.Sequential(reading, decider)
    width = front.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    onnx.save(chained(front, _exported(back, np.zeros((2, width), np.float32), OUTPUTS)), path)


def backbone_graph(network: Network) -> tuple[onnx.ModelProto, nn.Module | None]:
    """With the module that turns the graph's output into the embedding, where it needs one."""
    backbone, spec = network.backbone, network.spec
    if isinstance(backbone, OnnxBackbone):
        return backbone.graph, backbone.reading
    if network.frozen_key is None:
        return _exported(backbone, _example(spec), ["embedding"]), None
    return _frozen_graph(backbone, network.frozen_key, spec), None


def export(graph: nn.Module, spec: ImageSpec | RowSpec, path: Path) -> None:
    onnx.save(_exported(graph, _example(spec), OUTPUTS), path)


def _frozen_graph(backbone: nn.Module, key: str, spec: ImageSpec | RowSpec) -> onnx.ModelProto:
    """Cached, since exporting a backbone takes longer than all the rest of a fit from its cached features."""

    def content() -> list[NDArray[np.uint8]]:
        return [np.frombuffer(_exported(backbone, _example(spec), ["embedding"]).SerializeToString(), np.uint8)[None]]

    saved = cached_array(["graph", key, spec.model_dump_json(), torch.__version__], 1, content)
    return onnx.load_from_string(saved.tobytes())


def _example(spec: ImageSpec | RowSpec) -> NDArray[Any]:
    # torch would take a batch of 1 for a fixed size.
    return np.zeros((2, *spec.shape), spec.dtype)


def _exported(graph: nn.Module, example: NDArray[Any], outputs: Sequence[str]) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # They concern torch's own internals.
            program = torch.onnx.export(
                graph.eval(),
                (torch.from_numpy(example),),
                input_names=[INPUT],
                output_names=outputs,
                opset_version=OPSET,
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
    return onnx_ir.to_proto(program.model)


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
