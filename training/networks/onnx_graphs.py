"""Tools that build ONNX graphs, and join those that were made apart."""

from collections.abc import Collection, Iterator
from copy import deepcopy
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, version_converter

from model_store.errors import DeferralError
from model_store.runtime import INPUT

IR_VERSION = 10
OPSET = 20


class GraphBuilder:
    """A graph that is built a call at a time. An argument is a value's name, or an array, which becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self("Constant", value=numpy_helper.from_array(x)) for x in inputs]
        output = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def opset_of(model: onnx.ModelProto) -> int | None:
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=None)


def at_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """Returns the model restated in another version of the operators, since one graph can have only one."""
    if opset_of(model) not in (None, version):
        try:
            model = version_converter.convert_version(model, version)
        except Exception as error:  # The converter raises its own errors and C++'s.
            cause = str(error).strip().partition("\n")[0]
            raise DeferralError(f"can't restate opset {opset_of(model)} as opset {version}: {cause}") from error
    others = {each.domain: each.version for each in model.opset_import if each.domain not in ("", "ai.onnx")}
    del model.opset_import[:]
    model.opset_import.extend(helper.make_opsetid(*each) for each in ({"": version} | others).items())
    return model


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """Yields the graph, and the bodies of its loops and branches."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def prefixed(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """Returns a copy with every name prefixed. onnx.compose misses weights that a loop's body takes from outside it."""
    copy = deepcopy(graph)
    prefix_names(copy, prefix)
    return copy


def prefix_names(graph: onnx.GraphProto, prefix: str, kept: Collection[str] = ()) -> None:
    def prefixed_name(name: str) -> str:
        return name if not name or name in kept else prefix + name  # An empty name is an input left out.

    for each in graphs_in(graph):
        for values in (each.input, each.output, each.initializer, each.value_info):
            for value in values:
                value.name = prefixed_name(value.name)
        for node in each.node:
            node.name = node.name and prefix + node.name
            for names in (node.input, node.output):
                names[:] = list(map(prefixed_name, names))


def follow_with_input(model: onnx.ModelProto) -> None:
    """Makes a model's one output, [N, width], go on with the columns of its input, as float32."""
    add = GraphBuilder("followed")
    joined = add("Concat", model.graph.output.pop().name, add("Cast", INPUT, to=onnx.TensorProto.FLOAT), axis=1)
    model.graph.node.extend(add.nodes)
    model.graph.output.append(helper.make_tensor_value_info(joined, onnx.TensorProto.FLOAT, ["batch", None]))


def add_metadata(model: onnx.ModelProto, added: dict[str, str]) -> None:
    onnx.helper.set_model_props(model, {each.key: each.value for each in model.metadata_props} | added)


def chained(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """Feeds the first output of `first` to `second`. Each calls its input INPUT.

    Any further inputs and outputs of `first` stay as they are. Both are used up, since each copy of an encoder would
    take half a gigabyte.
    """
    version = max(opset_of(first) or OPSET, opset_of(second) or OPSET)
    first, second = at_opset(first, version), at_opset(second, version)
    front, back = first.graph, second.graph
    inputs, outputs = ([deepcopy(each) for each in values] for values in (front.input, back.output))
    further = [deepcopy(each) for each in front.output[1:]]
    prefix_names(front, "backbone/", kept=[each.name for each in (*inputs[1:], *further)])
    prefix_names(back, "decider/")
    front.node.insert(0, helper.make_node("Identity", [INPUT], [front.input[0].name]))
    front.node.append(helper.make_node("Identity", [front.output[0].name], [back.input[0].name]))
    front.node.extend(back.node)
    front.node.extend(
        helper.make_node("Identity", [made.name], [each.name]) for made, each in zip(back.output, outputs, strict=True)
    )
    front.initializer.extend(back.initializer)
    del front.input[:], front.output[:], front.value_info[:]
    front.input.extend(inputs)
    front.output.extend([*outputs, *further])
    domains = {each.domain for each in first.opset_import}
    first.opset_import.extend(each for each in second.opset_import if each.domain not in domains)
    first.functions.extend(second.functions)
    add_metadata(first, {each.key: each.value for each in second.metadata_props})
    first.ir_version = max(first.ir_version, second.ir_version)
    return first
