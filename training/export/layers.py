"""A graph's convolutions and dense layers, and what passes through them."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from model_store.runtime import INPUT
from training.networks.onnx_base.file import cpu_session

Floats = NDArray[np.floating[Any]]

DENSE = ("Gemm", "MatMul")


def layers_of(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    weights = {each.name for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    return [node for node in graph.node if node.op_type in ("Conv", *DENSE) and node.input[1] in weights]


def attribute(node: onnx.NodeProto, name: str, default: object) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def input_axis(layer: onnx.NodeProto, weights: onnx.TensorProto) -> int | None:
    """Returns the weights' axis that meets the input's channels, or None unless each output sums over them all."""
    if layer.op_type == "Conv":
        return 1 if len(weights.dims) == 4 and attribute(layer, "group", 1) == 1 else None
    return attribute(layer, "transB", 0) if len(weights.dims) == 2 and not attribute(layer, "transA", 0) else None


def inner_values(model: onnx.ModelProto, names: Iterable[str], sample: NDArray[Any]) -> Iterator[dict[str, Floats]]:
    """Yields the named values inside a graph for one row at a time, so that no text is padded."""
    if not (wanted := list(dict.fromkeys(names))):
        return
    watched = deepcopy(model)
    del watched.graph.output[:]
    watched.graph.output.extend(map(helper.make_empty_tensor_value_info, wanted))
    session = cpu_session(watched)
    for row in sample:
        yield dict(zip(wanted, session.run(wanted, {INPUT: row[None]}), strict=True))
