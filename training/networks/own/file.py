"""Reads a classifier's ONNX file, and finds its input, its scores and its own labels."""

from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import TensorProto, helper, inliner

from model_store.errors import DeferralError
from model_store.runtime import session_options
from training.data.classes import quoted

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_LABEL_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


class OnnxFile:
    """`model` keeps only the outputs that are used: the scores and, if it names its classes, its label."""

    def __init__(self, path: Path, output: str | None) -> None:
        self.path = path
        try:
            model = onnx.load(path)
        except Exception as error:  # The file system, protobuf and onnx each raise their own.
            raise DeferralError(f"{path} can't be read as ONNX: {error}") from error
        self.model = inliner.inline_local_functions(model) if model.functions else model
        graph = self.model.graph
        self.labels = _own_labels(graph)
        self._keep_input(graph)
        self._keep_outputs(graph, output)
        kind = graph.input[0].type.tensor_type
        self.input_type: int = kind.elem_type
        # None for a size that the file leaves open.
        self.shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim)

    def _keep_input(self, graph: onnx.GraphProto) -> None:
        weights = {weight.name for weight in graph.initializer}
        inputs = [each for each in graph.input if each.name not in weights]
        if len(inputs) != 1 or inputs[0].type.tensor_type.elem_type not in (*_FLOATS, TensorProto.UINT8):
            raise DeferralError(
                f"{self.path} must have one input, of floats or uint8 pixels; its inputs are"
                f" {quoted(each.name for each in inputs) or 'none'}"
            )
        del graph.input[:]
        graph.input.extend(inputs)
        self.model.ir_version = max(self.model.ir_version, 4)  # Before 4, weights had to be inputs too.

    def _keep_outputs(self, graph: onnx.GraphProto, wanted: str | None) -> None:
        # scikit-learn's converter ends in a ZipMap, which only turns the scores into dictionaries.
        zipped = {node.output[0]: node for node in graph.node if node.op_type == "ZipMap"}
        scores = [each for each in graph.output if each.name in zipped or each.type.tensor_type.elem_type in _FLOATS]
        chosen = [each for each in scores if wanted in (None, each.name)]
        if len(chosen) != 1:
            raise DeferralError(
                f"{self.path} needs one output with a score for each class; name it with --base-output."
                f" Its outputs of floats are {quoted(each.name for each in scores) or 'none'}"
            )
        if chosen[0].name in zipped:
            chosen = [helper.make_empty_tensor_value_info(zipped[chosen[0].name].input[0])]
        if self.labels:
            kind = TensorProto.STRING if isinstance(self.labels[0], str) else TensorProto.INT64
            chosen += [each for each in graph.output if each.type.tensor_type.elem_type == kind][:1]
        del graph.output[:]
        graph.output.extend(chosen)
        for node in zipped.values():
            graph.node.remove(node)


def cpu_session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(
        model.SerializeToString(), session_options(), providers=["CPUExecutionProvider"]
    )


def _own_labels(graph: onnx.GraphProto) -> list[Any]:
    """The last list, since an ensemble's members come before it and may number their classes instead."""
    lists = [each for node in graph.node for each in node.attribute if each.name in _LABEL_LISTS]
    if not lists:
        return []
    return [label.decode() for label in lists[-1].strings] or list(lists[-1].ints)
