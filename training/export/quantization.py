"""The conversion of a float32 ONNX graph to a lower precision. Its input and output keep their types."""

import copy
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir
import onnxruntime
from numpy.typing import NDArray
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

from model_store.errors import DeferralError
from model_store.runtime import INPUT
from model_store.runtime.text_batches import holds_texts, length_groups
from training.export.attention import fuse_attention
from training.export.dense import round_dense_layers
from training.export.layers import DENSE, attribute, layers_of, without_matrices
from training.export.outliers import shrink_outliers
from training.export.rounding import round_again
from training.networks.network import failing_as

# These have integer kernels, so between two convolutions they save a round trip through floats.
_BETWEEN = ("Add", "AveragePool", "Clip", "Concat", "MaxPool", "Relu")
_RANGE_BATCH = 8
_CONVOLUTION_ROWS, _OUTLIER_ROWS = 128, 32
_SMALLEST_PATCH = 8


def as_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    with _converting("fp16"):
        model = _simplified(model)
        _require_layers(model.graph, "fp16")
        converted = onnx_ir.from_proto(convert_float_to_float16(model, keep_io_types=True))
        converted.graph.sort()  # The converter leaves its casts at the end.
        result: onnx.ModelProto = onnx_ir.to_proto(converted)
        return result


def as_int8(model: onnx.ModelProto, sample: NDArray[Any]) -> onnx.ModelProto:
    """Returns the graph in int8, with fixed ranges from `sample`, whose rows must be in no special order."""
    with _converting("int8"):
        model = _simplified(model)
        _require_layers(model.graph, "int8")
        if _is_convolutional(model.graph):
            model = _with_int8_convolutions(model, sample[:_CONVOLUTION_ROWS])
        fuse_attention(model, sample[:1])
        round_dense_layers(model, _small_batches(sample))
        return model


def _is_convolutional(graph: onnx.GraphProto) -> bool:
    """Returns whether a graph has convolutions, besides a vision transformer's one, which is cheap and sensitive."""
    strides = [max(attribute(each, "strides", [1])) for each in layers_of(graph, "Conv")]
    return len(strides) > 1 or any(each < _SMALLEST_PATCH for each in strides)


def _small_batches(sample: NDArray[Any]) -> Iterable[NDArray[Any]]:
    """Returns the sample as small batches, in which no text is padded to fit another."""
    if not holds_texts(sample):
        return sample[:, None]
    return (sample[rows] for rows in sorted(length_groups(sample, 1), key=min))


def _with_int8_convolutions(model: onnx.ModelProto, sample: NDArray[Any]) -> onnx.ModelProto:
    """Returns the graph with its convolutions in int8.

    Each activation's range is its extremes in a batch of `sample`, averaged so that no one input stretches it.
    """
    _batch_norms_to_convolutions(model.graph)
    _widen_normalisation(model.graph)
    shrink_outliers(model, sample[:_OUTLIER_ROWS])
    nodes = _integer_nodes(model.graph)
    with tempfile.TemporaryDirectory() as folder:
        quantize_static(
            copy.deepcopy(model),
            path := Path(folder, "int8.onnx"),
            _Batches(sample),
            QuantFormat.QDQ,
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            per_channel=True,
            reduce_range=True,  # To LARGEST_WEIGHT.
            extra_options={"CalibMovingAverage": True},
        )
        rounded = onnx.load(path)
    round_again(rounded.graph, model, sample)
    return rounded


class _Batches:
    def __init__(self, sample: NDArray[Any]) -> None:
        self._batches = ({INPUT: sample[at : at + _RANGE_BATCH]} for at in range(0, len(sample), _RANGE_BATCH))

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._batches, None)


def _simplified(model: onnx.ModelProto) -> onnx.ModelProto:
    """Returns the graph with constants and batch norms folded, in standard operators, and every node named."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    light, matrices = without_matrices(model)
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder, "simple.onnx"))
        onnxruntime.InferenceSession(light.SerializeToString(), options, providers=["CPUExecutionProvider"])
        simple = onnx.load(options.optimized_model_filepath)
    del simple.opset_import[:]  # onnxruntime lists every domain that it knows.
    simple.opset_import.extend(model.opset_import)
    simple.metadata_props.extend(model.metadata_props)
    del simple.graph.value_info[:]  # It covers weights, whose shapes may yet change, and misses some activations.
    for index, node in enumerate(simple.graph.node):
        node.name = f"{node.op_type}_{index}"
    simple = onnx.shape_inference.infer_shapes(simple)
    del simple.graph.input[len(model.graph.input) :]
    for each in matrices:
        simple.graph.initializer.add().CopyFrom(each)
    return simple


def _require_layers(graph: onnx.GraphProto, precision: str) -> None:
    if any(node.op_type in ("Scan", "Loop") for node in graph.node):
        raise DeferralError(
            f"--precision {precision} can't reach into a loop, which is how a classifier with a batch size of 1 runs;"
            " export it again with the batch size left open"
        )
    if not layers_of(graph, "Conv", *DENSE):
        raise DeferralError(f"this classifier has no float32 convolution or dense layer to convert to {precision}")


def _batch_norms_to_convolutions(graph: onnx.GraphProto) -> None:
    """Restates batch norms as 1×1 depthwise convolutions.

    One that follows a sum can't be folded away, and unlike a convolution it has no integer kernel.
    """
    weights = {each.name: each for each in graph.initializer}
    replaced: set[str] = set()
    ranks = {each.name: len(each.type.tensor_type.shape.dim) for each in graph.value_info}
    for node in graph.node:
        if node.op_type == "BatchNormalization" and ranks.get(node.input[0]) == 4 and {*node.input[1:]} <= {*weights}:
            scale, bias, mean, variance = (numpy_helper.to_array(weights[name]) for name in node.input[1:])
            factor = scale / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
            made = {f"{node.name}/weight": factor.reshape(-1, 1, 1, 1), f"{node.name}/bias": bias - mean * factor}
            graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in made.items())
            replaced.update(node.input[1:])
            node.CopyFrom(
                onnx.helper.make_node("Conv", [node.input[0], *made], node.output, node.name, group=len(bias))
            )
    used = {name for node in graph.node for name in node.input}
    for name in replaced - used:
        graph.initializer.remove(weights[name])


def _widen_normalisation(graph: onnx.GraphProto) -> None:
    """Repeats the colours' mean and spread along a row of pixels.

    Integer convolutions keep colours last, where onnxruntime would apply these three numbers a pixel at a time, in a
    tenth of resnet18's time.
    """
    weights = {each.name: each for each in graph.initializer}
    shapes = {each.name: [dim.dim_value for dim in each.type.tensor_type.shape.dim] for each in graph.value_info}
    readers = Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        if node.op_type in ("Sub", "Div") and node.input[1] in weights and readers[node.input[1]] == 1:
            weight, shape = weights[node.input[1]], shapes.get(node.input[0], [])
            if len(shape) == 4 and all(shape[1:]) and list(weight.dims) in ([1, 3, 1, 1], [3]):
                row = (1, 1, shape[2], shape[3]) if list(weight.dims) == [3] else (1, 3, 1, shape[3])
                repeated = np.broadcast_to(numpy_helper.to_array(weight), row)
                weight.CopyFrom(numpy_helper.from_array(repeated, weight.name))


def _integer_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Returns the convolutions, and what works on their outputs alone."""
    nodes = layers_of(graph, "Conv")
    integers = {node.output[0] for node in nodes}
    for node in graph.node:
        if node.op_type in _BETWEEN and integers >= set(node.input[:1] if node.op_type == "Clip" else node.input):
            nodes.append(node)
            integers.add(node.output[0])
    return nodes


@contextmanager
def _converting(precision: str) -> Iterator[None]:
    logging.disable(logging.WARNING)  # The tools advise, through the root logger, steps that `_simplified` takes.
    try:
        with failing_as(f"onnxruntime can't restate this classifier in {precision}"):
            yield
    finally:
        logging.disable(logging.NOTSET)
