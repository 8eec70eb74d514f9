"""A classifier's graph, wrapped between a bundle's input and one output of a fixed form."""

from copy import deepcopy
from typing import Any, Protocol

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from model_store.inputs import InputSpec, RawInput
from model_store.runtime import INPUT
from training.networks.onnx_base.file import OnnxFile, Tensors
from training.networks.onnx_base.reading import ScoreFormat
from training.networks.onnx_graphs import IR_VERSION, OPSET, GraphBuilder, at_opset, opset_of, prefixed

_ML = "ai.onnx.ml"
_PREFIX = "base/"


class Feed(Protocol):
    """An adapter from a bundle's one input to a classifier's own inputs."""

    checked_rows: int  # How many the original is run on, a row at a time.

    def spec(self, data_spec: InputSpec | None) -> InputSpec: ...

    def connect(self, add: GraphBuilder, x: str, theirs: onnx.GraphProto) -> str | None:
        """Makes the inputs of `theirs`, which it may adapt, from `x`.

        If they can't express every row, it returns a value, bool [N, 1], that marks those that they can.
        """

    def generated(self, spec: InputSpec, random: np.random.Generator) -> NDArray[Any]:
        """Returns inputs as a bundle takes them, for when there is no data."""

    def for_original(self, spec: InputSpec, encoded: NDArray[Any], raw: RawInput | None) -> Tensors:
        """Returns one row as the untouched file takes it, made without the nodes of `connect` so as to check them."""


def wrapped(file: OnnxFile, feed: Feed, spec: InputSpec, form: ScoreFormat) -> onnx.ModelProto:
    """Returns the wrapped graph, whose output is float32 rows: the scores, then any label of its own, one-hot."""
    model = at_opset(deepcopy(file.model), max(OPSET, opset_of(file.model) or 0))
    theirs = prefixed(model.graph, _PREFIX)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
    width = form.width + file.has_label * form.classes
    add = GraphBuilder("outer")
    if all(each.shape[0] is None for each in file.inputs):
        output = _classify(add, INPUT, theirs, file, feed, form)
    else:  # It was exported for one row at a time, so that is how it runs.
        inner = GraphBuilder("inner")
        result = _classify(inner, "row", theirs, file, feed, form)
        body = helper.make_graph(
            inner.nodes,
            "row",
            [helper.make_tensor_value_info("row", kind, None)],
            [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)],
        )
        each_row = add("Scan", add("Unsqueeze", INPUT, np.array([1])), body=body, num_scan_inputs=1)
        output = add("Reshape", each_row, np.array([-1, width]))
    graph = helper.make_graph(
        add.nodes,
        "base",
        [helper.make_tensor_value_info(INPUT, kind, ["batch", *spec.shape])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", width])],
        theirs.initializer,
    )
    if file.has_label and all(each.domain != _ML for each in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_ML, 1))
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=max(IR_VERSION, model.ir_version))


def _classify(add: GraphBuilder, x: str, theirs: onnx.GraphProto, file: OnnxFile, feed: Feed, form: ScoreFormat) -> str:
    usable = feed.connect(add, x, theirs)
    add.nodes += theirs.node
    scores = add("Reshape", add("Cast", theirs.output[0].name, to=TensorProto.FLOAT), np.array([-1, form.width]))
    if usable:
        scores = add("Where", usable, scores, np.array(np.nan, np.float32))
    for name in dict.fromkeys(file.blind_to_gaps):
        gaps = add("Cast", add("IsNaN", add("Cast", _PREFIX + name, to=TensorProto.FLOAT)), to=TensorProto.FLOAT)
        has_gap = add("Reshape", add("ReduceMax", gaps, np.array([1])), np.array([-1, 1]))
        scores = add("Where", add("Cast", has_gap, to=TensorProto.BOOL), np.array(np.nan, np.float32), scores)
    if not file.has_label:
        return scores
    values = file.label_values(form.classes)
    if isinstance(values[0], str):
        labels = np.arange(form.classes)
        mapping = {"cats_strings": values, "cats_int64s": labels.tolist(), "default_int64": -1}
        label = add("CategoryMapper", theirs.output[1].name, domain=_ML, **mapping)
    else:
        label, labels = add("Cast", theirs.output[1].name, to=TensorProto.INT64), np.array(values, np.int64)
    one_hot = add("Equal", add("Reshape", label, np.array([-1, 1])), labels)
    return add("Concat", scores, add("Cast", one_hot, to=TensorProto.FLOAT), axis=1)
