"""Puts a classifier's graph between a bundle's input and one output of a fixed form."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, RowSpec
from model_store.runtime import INPUT
from training.networks.own.file import OnnxFile
from training.networks.own.options import BaseOptions
from training.onnx_graphs import IR_VERSION, OPSET, at_opset, opset_of, prefixed

_LUMA = (0.299, 0.587, 0.114)


class _Nodes:
    """Builds a graph a call at a time. An argument is a value's name, or an array, which becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self("Constant", value=numpy_helper.from_array(x)) for x in inputs]
        output = f"{self._prefix}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def channel_axis(file: OnnxFile) -> int:
    axes = [axis for axis in (1, 3) if file.shape[axis] in (1, 3)]
    if len(axes) != 1:
        raise DeferralError(f"can't tell which axis of the input of {file.path}, {file.shape}, holds 1 or 3 channels")
    return axes[0]


def wrapped(file: OnnxFile, spec: ImageSpec | RowSpec, options: BaseOptions, classes: int) -> onnx.ModelProto:
    """The output is float32 [N, 2K]: the classifier's scores, then its own label, one-hot."""
    model = at_opset(onnx.ModelProto.FromString(file.model.SerializeToString()), max(OPSET, opset_of(file.model) or 0))
    theirs = prefixed(model.graph, "base/")
    add = _Nodes("outer")
    x = _preprocess(add, file, spec, options)
    if file.shape[0] is None:
        output = _classify(add, x, theirs, file, classes)
    else:  # It was exported for one row at a time, so that is how it runs.
        inner = _Nodes("inner")
        result = helper.make_tensor_value_info(_classify(inner, "row", theirs, file, classes), TensorProto.FLOAT, None)
        body = helper.make_graph(
            inner.nodes, "row", [helper.make_tensor_value_info("row", file.input_type, None)], [result]
        )
        each_row = add("Scan", add("Unsqueeze", x, np.array([1])), body=body, num_scan_inputs=1)
        output = add("Reshape", each_row, np.array([-1, 2 * classes]))
    graph = _graph(add, spec, helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", 2 * classes]))
    graph.initializer.extend(theirs.initializer)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(IR_VERSION, model.ir_version))


def preprocessing(file: OnnxFile, spec: ImageSpec | RowSpec, options: BaseOptions) -> onnx.ModelProto:
    """The part of `wrapped` that comes before the classifier."""
    add = _Nodes("outer")
    output = helper.make_tensor_value_info(_preprocess(add, file, spec, options), file.input_type, None)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(_graph(add, spec, output), opset_imports=opsets, ir_version=IR_VERSION)


def _graph(add: _Nodes, spec: ImageSpec | RowSpec, output: onnx.ValueInfoProto) -> onnx.GraphProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
    return helper.make_graph(
        add.nodes, "base", [helper.make_tensor_value_info(INPUT, kind, ["batch", *spec.shape])], [output]
    )


def _preprocess(add: _Nodes, file: OnnxFile, spec: ImageSpec | RowSpec, options: BaseOptions) -> str:
    return add("Cast", _pixels(add, file, options) if isinstance(spec, ImageSpec) else INPUT, to=file.input_type)


def _pixels(add: _Nodes, file: OnnxFile, options: BaseOptions) -> str:
    axis = channel_axis(file)
    x = add("Cast", INPUT, to=TensorProto.FLOAT)
    if file.shape[axis] == 1:
        x = add("Round", add("MatMul", x, np.array(_LUMA, np.float32)[:, None]))
    if file.input_type == TensorProto.UINT8:
        if options.base_scale or options.base_mean or options.base_std:
            raise DeferralError(
                f"{file.path} takes uint8 pixels, so leave out --base-scale, --base-mean and --base-std"
            )
    elif options.base_scale != 255:
        x = add("Div", x, np.array(255, np.float32))
    for operator, flag, values in [("Sub", "mean", options.base_mean), ("Div", "std", options.base_std)]:
        if values:
            if len(values) not in (1, file.shape[axis]):
                raise DeferralError(f"--base-{flag} takes one value, or one for each of {file.shape[axis]} channels")
            x = add(operator, x, np.array(values, np.float32))
    return add("Transpose", x, perm=[0, 3, 1, 2]) if axis == 1 else x


def _classify(add: _Nodes, x: str, theirs: onnx.GraphProto, file: OnnxFile, classes: int) -> str:
    add.nodes += [helper.make_node("Identity", [x], [theirs.input[0].name]), *theirs.node]
    scores = add("Reshape", add("Cast", theirs.output[0].name, to=TensorProto.FLOAT), np.array([-1, classes]))
    labels = np.arange(classes)
    # Its own label comes first: that of an SVM, or of trees that tie, isn't always the class with the highest score.
    if len(theirs.output) == 1:
        label = add("ArgMax", scores, axis=1)
    elif isinstance(file.labels[0], str):
        mapping = {"cats_strings": file.labels, "cats_int64s": labels.tolist(), "default_int64": -1}
        label = add("CategoryMapper", theirs.output[1].name, domain="ai.onnx.ml", **mapping)
    else:
        label, labels = theirs.output[1].name, np.array(file.labels)
    one_hot = add("Equal", add("Reshape", label, np.array([-1, 1])), labels)
    return add("Concat", scores, add("Cast", one_hot, to=TensorProto.FLOAT), axis=1)
