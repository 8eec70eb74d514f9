"""The graph of a cascade, in which the full network runs only on the rows that the first stage passes on."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from model_store.runtime import INPUT, LEAST_MARGIN_INPUT, PASSED_OUTPUT
from training.networks.onnx_graphs import GraphBuilder, at_opset, opset_of, prefix_names

_FLOAT = onnx.TensorProto.FLOAT


def cascade_graph(first: onnx.ModelProto, full: onnx.ModelProto, least_margin: float, width: int) -> onnx.ModelProto:
    """Returns the graph of `Cascade.forward`, whose output has this width. Both of the others are used up.

    `first` has the outputs of `FirstStage`, and `full` gives logits.
    """
    version = max(opset_of(first) or 0, opset_of(full) or 0)
    first, full = at_opset(first, version), at_opset(full, version)
    graph, branch = first.graph, full.graph
    prefix_names(graph, "first/")
    prefix_names(branch, "full/")
    graph.node.insert(0, helper.make_node("Identity", [INPUT], [graph.input[0].name]))
    graph.input[0].name = INPUT
    embedding, logits, margin = (each.name for each in graph.output)

    add = GraphBuilder("cascade")
    least = np.array([least_margin], np.float32)
    graph.initializer.append(numpy_helper.from_array(least, LEAST_MARGIN_INPUT))
    graph.input.append(helper.make_tensor_value_info(LEAST_MARGIN_INPUT, _FLOAT, [1]))
    passed = add("Transpose", add("NonZero", add("Less", margin, LEAST_MARGIN_INPUT)))
    branch.node.insert(0, helper.make_node("GatherND", [INPUT, passed], [branch.input.pop().name]))
    branch.node.append(helper.make_node("ScatterND", [logits, passed, branch.output.pop().name], ["merged"]))
    branch.output.append(helper.make_tensor_value_info("merged", _FLOAT, None))
    kept = [helper.make_node("Identity", [logits], ["kept"])], [helper.make_tensor_value_info("kept", _FLOAT, None)]
    # Few networks can run on no rows.
    anything = add("Cast", add("Size", passed), to=onnx.TensorProto.BOOL)
    answered = add("If", anything, then_branch=branch, else_branch=helper.make_graph(kept[0], "kept", [], kept[1]))
    joined = add("Concat", embedding, answered, axis=1)
    unsure = helper.make_node("Identity", [add("Less", margin, least)], [PASSED_OUTPUT])

    graph.node.extend([*add.nodes, unsure])
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(joined, _FLOAT, ["batch", width]))
    graph.output.append(helper.make_tensor_value_info(PASSED_OUTPUT, onnx.TensorProto.BOOL, ["batch"]))
    domains = {each.domain for each in first.opset_import}
    first.opset_import.extend(each for each in full.opset_import if each.domain not in domains)
    return first
