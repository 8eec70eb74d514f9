"""A graph's convolutions and dense layers, what passes through them, and the tools to replace them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from model_store.runtime import INPUT
from training.networks.onnx_base.file import cpu_session
from training.networks.onnx_graphs import graphs_in

Floats = NDArray[np.floating[Any]]

DENSE = ("Gemm", "MatMul")
# The domain of onnxruntime's own operators, which each of its builds has for the CPU.
CONTRIB = "com.microsoft"
_LARGE = 100_000  # Numbers.


class Links:
    """A graph's weights, and the nodes that make and read each value."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights = {each.name: each for each in graph.initializer}
        self._makers = {name: node for node in graph.node for name in node.output}
        self._outputs = {each.name for each in graph.output}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in _read_by(node):
                self._readers[name].append(node)

    def maker(self, name: str, *operators: str) -> onnx.NodeProto | None:
        node = self._makers.get(name)
        return node if node and node.op_type in operators else None

    def only_reader(self, name: str, *operators: str) -> onnx.NodeProto | None:
        nodes = self._readers[name]
        return nodes[0] if len(nodes) == 1 and nodes[0].op_type in operators and name not in self._outputs else None

    def constant(self, name: str) -> NDArray[Any] | None:
        return numpy_helper.to_array(self.weights[name]) if name in self.weights else None


def layers_of(graph: onnx.GraphProto, *operators: str) -> list[onnx.NodeProto]:
    weights = {each.name for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT}
    return [node for node in graph.node if node.op_type in operators and node.input[1] in weights]


def attribute(node: onnx.NodeProto, name: str, default: object) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def other_input(node: onnx.NodeProto, name: str) -> str:
    """Returns the input of a sum or product that isn't `name`."""
    return str(node.input[node.input[0] == name])


def mixes_all_channels(convolution: onnx.NodeProto, weights: onnx.TensorProto) -> bool:
    return len(weights.dims) == 4 and attribute(convolution, "group", 1) == 1


def inner_values(
    model: onnx.ModelProto, names: Iterable[str], batches: Iterable[NDArray[Any]]
) -> Iterator[dict[str, Floats]]:
    """Yields the named values inside a graph for each batch."""
    if not (wanted := list(dict.fromkeys(names))):
        return
    watched, matrices = without_matrices(model)
    del watched.graph.output[:]
    watched.graph.output.extend(map(helper.make_empty_tensor_value_info, wanted))
    session, fed = cpu_session(watched), {each.name: numpy_helper.to_array(each) for each in matrices}
    for batch in batches:
        yield dict(zip(wanted, session.run(wanted, fed | {INPUT: batch}), strict=True))


def without_matrices(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[onnx.TensorProto]]:
    """Returns a copy that takes the large weights of dense layers and tables as its last inputs, and those weights.

    A session would otherwise copy them three or four times, which for a pair of encoders is gigabytes.
    """
    graph, matrices, others = model.graph, list[onnx.TensorProto](), list[onnx.TensorProto]()
    foldable = {name for node in graph.node if node.op_type not in (*DENSE, "Gather") for name in _read_by(node)}
    for each in graph.initializer:
        (matrices if math.prod(each.dims) >= _LARGE and each.name not in foldable else others).append(each)
    inputs = [*graph.input, *(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in matrices)]
    light = helper.make_graph(graph.node, graph.name, inputs, graph.output, others, value_info=graph.value_info)
    light.sparse_initializer.extend(graph.sparse_initializer)
    versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
    return helper.make_model(light, functions=model.functions, **versions), matrices


def replace_makers(model: onnx.ModelProto, replacements: Mapping[str, Sequence[onnx.NodeProto]]) -> None:
    """Puts nodes in the place of the one that makes each named value, and drops all that nothing then needs."""
    if not replacements:
        return
    graph, kept = model.graph, []
    needed = {each.name for each in graph.output}
    for node in reversed([new for old in graph.node for new in replacements.get(old.output[0], [old])]):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(_read_by(node))
    del graph.node[:], graph.value_info[:]
    graph.node.extend(reversed(kept))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]
    if CONTRIB not in (each.domain for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(CONTRIB, 1))


def _read_by(node: onnx.NodeProto) -> list[str]:
    """Returns a node's inputs, with those of the nodes in its branches."""
    bodies = (body for each in node.attribute if each.HasField("g") for body in graphs_in(each.g))
    return [*node.input, *(name for body in bodies for inner in body.node for name in inner.input)]
