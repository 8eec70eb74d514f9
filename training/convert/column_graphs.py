"""The parts of a graph that lie between a table's named columns and a converter's output."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from training.networks.onnx_graphs import IR_VERSION, OPSET, GraphBuilder, prefixed

_ML = "ai.onnx.ml"


def as_matrix(rows: Any, *, coded: bool = True) -> onnx.ModelProto:
    """Returns a graph from an input for each column to one matrix of floats.

    If `coded`, a category becomes its position, and an unseen one a gap.
    """
    add, inputs, parts = GraphBuilder("columns"), [], []
    for name, kind in rows.dtypes.items():
        if coded and kind.name == "category":
            words = [str(each) for each in kind.categories]
            codes = {"keys_strings": words, "values_floats": np.arange(len(words), dtype=float).tolist()}
            parts.append(add("LabelEncoder", name, domain=_ML, default_float=np.nan, **codes))
            given = TensorProto.STRING
        else:
            parts.append(add("Cast", name, to=TensorProto.FLOAT))
            given = TensorProto.BOOL if kind.kind == "b" else TensorProto.FLOAT
        inputs.append(helper.make_tensor_value_info(name, given, [None, 1]))
    matrix = helper.make_tensor_value_info(add("Concat", *parts, axis=1), TensorProto.FLOAT, [None, len(parts)])
    return _model(helper.make_graph(add.nodes, "columns", inputs, [matrix]))


def with_input_names(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """Returns the graph with its inputs under these names, which scikit-learn's converter has respelt."""
    graph = prefixed(model.graph, "steps/")
    exact = {each.name: name for each, name in zip(graph.input, names, strict=True)}
    for each in graph.input:
        each.name = exact[each.name]
    for node in graph.node:
        node.input[:] = [exact.get(each, each) for each in node.input]
    return _model(graph, model)


def zeros_as_gaps(model: onnx.ModelProto, columns: NDArray[np.bool_]) -> onnx.ModelProto:
    """Makes a zero in these output `columns` a missing value, as XGBoost reads a sparse matrix."""
    add, output = GraphBuilder("sparse"), model.graph.output[0]
    values = add("Cast", output.name, to=TensorProto.FLOAT)
    absent = add("And", add("Equal", values, np.zeros((), np.float32)), columns)
    output.name = add("Where", absent, np.array(np.nan, np.float32), values)
    output.type.tensor_type.elem_type = TensorProto.FLOAT
    model.graph.node.extend(add.nodes)
    return model


def joined(first: onnx.ModelProto, second: onnx.ModelProto) -> onnx.ModelProto:
    """Feeds the one output of `first` to the one input of `second`."""
    front, back = first.graph, prefixed(second.graph, f"after {len(first.graph.node)}/")
    kind = back.input[0].type.tensor_type.elem_type
    link = helper.make_node("Cast", [front.output[0].name], [back.input[0].name], to=kind)
    nodes, weights = [*front.node, link, *back.node], [*front.initializer, *back.initializer]
    return _model(helper.make_graph(nodes, "joined", front.input, back.output, weights), first, second)


def _model(graph: onnx.GraphProto, *parts: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the graph as a model of our opsets.

    The converters are asked for these versions, and declare an older one only where it means the same.
    """
    versions = {each.domain: each.version for part in parts for each in part.opset_import} | {"": OPSET, _ML: 3}
    opsets = [helper.make_opsetid(*each) for each in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
