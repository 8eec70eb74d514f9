"""A classifier's ONNX file, with its inputs, its scores and its own labels."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, inliner, numpy_helper

from model_store.errors import DeferralError
from model_store.runtime import session_options
from model_store.spelling import quoted
from training.networks.network import failing_as
from training.networks.onnx_graphs import graphs_in

Tensors = Mapping[str, NDArray[Any]]

FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16)
_LABEL_TYPES = (TensorProto.STRING, TensorProto.INT64, TensorProto.INT32)
_LABEL_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")
_KEEP_VALUES = ("Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_GIVE_INDICES = ("ArgMax", "Greater", "GreaterOrEqual", "Round")
_FATAL_ONLY = 4


class GraphInput(NamedTuple):
    name: str
    type: int
    shape: tuple[int | None, ...]  # None for a size that the file leaves open.
    used: bool  # A Pipeline has an input even for a column that it drops.

    @property
    def dtype(self) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.type)


class OnnxFile:
    """A loaded classifier, whose `model` keeps only the outputs in use: the scores and, if `has_label`, its label."""

    def __init__(self, path: Path, output: str | None) -> None:
        self.path = path
        with failing_as(f"{path} can't be read as ONNX"):
            model = onnx.load(path)
        self.model = inliner.inline_local_functions(model) if model.functions else model
        graph = self.model.graph
        self._makers = {name: node for node in graph.node for name in node.output}
        self.inputs = self._keep_inputs(graph)

        scores = self._scores(graph, output)
        label = next((each for each in graph.output if each.type.tensor_type.elem_type in _LABEL_TYPES), None)
        self.labels, ranked = self._labels(graph, label)
        maker = self._maker(label.name) if label else None
        self._label_is_index = maker is not None and maker.op_type in _GIVE_INDICES
        if label and self._label_is_index:
            # With several outputs of scores, it may belong to another.
            alone = sum(each.type.tensor_type.elem_type in FLOATS for each in graph.output) <= 1
            self.has_label = alone and all(dim.dim_value == 1 for dim in label.type.tensor_type.shape.dim[1:])
        else:
            self.has_label = label is not None and bool(self.labels)
        # One-against-rest divides its members' scores by their sum, and a negative sum turns their order round.
        division = self._made_by(scores.name, "Div")
        self.undivided = division is not None and division.input[0] == ranked
        if ranked and self.undivided:
            scores = helper.make_empty_tensor_value_info(ranked)
        # The inputs of trees that must not be given a missing value.
        from_skl2onnx = self.has_label and model.producer_name == "skl2onnx"
        self.blind_to_gaps = [node.input[0] for node in graph.node if from_skl2onnx and _ignores_gaps(node)]
        self.last_step = self._maker(scores.name)
        kept = [scores, label] if label is not None and self.has_label else [scores]
        del graph.output[:]
        graph.output.extend(kept)
        for node in [node for node in graph.node if node.op_type == "ZipMap"]:
            graph.node.remove(node)

    def label_values(self, classes: int) -> list[Any]:
        """Returns the value that the file's label has for each class."""
        return list(range(classes)) if self._label_is_index else self.labels

    def _keep_inputs(self, graph: onnx.GraphProto) -> list[GraphInput]:
        weights = {weight.name for weight in graph.initializer}
        given = [each for each in graph.input if each.name not in weights]
        used = {name for each in graphs_in(graph) for node in each.node for name in node.input}
        if not any(each.name in used for each in given) or not all(each.type.HasField("tensor_type") for each in given):
            raise DeferralError(
                f"{self.path} must take tensors; its inputs are {quoted(each.name for each in given) or 'none'}"
            )
        del graph.input[:]
        graph.input.extend(given)
        self.model.ir_version = max(self.model.ir_version, 4)  # Before 4, weights had to be inputs too.
        return [
            GraphInput(
                each.name,
                each.type.tensor_type.elem_type,
                tuple(dim.dim_value if dim.dim_value > 0 else None for dim in each.type.tensor_type.shape.dim),
                each.name in used,
            )
            for each in given
        ]

    def _scores(self, graph: onnx.GraphProto, wanted: str | None) -> onnx.ValueInfoProto:
        # scikit-learn's converter ends in a ZipMap, which only turns the scores into dictionaries.
        zipped = {each.name: node for each in graph.output if (node := self._made_by(each.name, "ZipMap"))}
        scores = [each for each in graph.output if each.name in zipped or each.type.tensor_type.elem_type in FLOATS]
        chosen = [each for each in scores if wanted in (None, each.name)]
        if len(chosen) != 1:
            raise DeferralError(
                f"{self.path} needs one output with a score for each class; name it with --base-output."
                f" Its outputs of floats are {quoted(each.name for each in scores) or 'none'}"
            )
        name = chosen[0].name
        return helper.make_empty_tensor_value_info(zipped[name].input[0]) if name in zipped else chosen[0]

    def _labels(self, graph: onnx.GraphProto, label: onnx.ValueInfoProto | None) -> tuple[list[Any], str | None]:
        """Returns the file's classes, and the value whose largest entry picks among them, if the graph shows one.

        They come from the step that makes the label, since an ensemble's members number their classes from 0.
        """
        maker = self._maker(label.name) if label else None
        if maker and maker.op_type in ("ArrayFeatureExtractor", "Gather"):
            choice = self._made_by(maker.input[1], "ArgMax")
            for weight in graph.initializer:
                if weight.name == maker.input[0]:
                    return numpy_helper.to_array(weight).ravel().tolist(), choice.input[0] if choice else None
        if maker and (own := _listed(maker)):
            return own, None
        naming = [node for node in graph.node if _listed(node)]
        if not naming:
            return [], None
        last = _listed(naming[-1])
        of_a_member = len(naming) > 1 and naming[-1].op_type != "ZipMap" and last == list(range(len(last)))
        return [] if of_a_member else last, None

    def _maker(self, name: str) -> onnx.NodeProto | None:
        """Returns the step that works out these values, before any that only recast or reshape them."""
        node = self._makers.get(name)
        return self._maker(node.input[0]) if node and node.op_type in _KEEP_VALUES else node

    def _made_by(self, name: str, operator: str) -> onnx.NodeProto | None:
        node = self._maker(name)
        return node if node and node.op_type == operator else None


def cpu_session(model: onnx.ModelProto, threads: int = 0) -> onnxruntime.InferenceSession:
    options = session_options(threads)
    options.log_severity_level = _FATAL_ONLY  # Its errors are raised too, and some are expected.
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def running(what: object) -> AbstractContextManager[None]:
    """Turns any error inside the block into one that says that onnxruntime can't run `what`."""
    advice = "If its batch size is built in, its input must declare that size to be 1"
    return failing_as(f"onnxruntime can't run {what}", advice)


def _ignores_gaps(node: onnx.NodeProto) -> bool:
    """Returns whether a node holds trees that have lost the way that a missing value goes.

    skl2onnx sends every one to the right in scikit-learn's trees, wherever the model sent it. XGBoost's trees
    may well do so too, but they split with BRANCH_LT.
    """
    found = {each.name: each for each in node.attribute}
    tracks = found.get("nodes_missing_value_tracks_true")
    return tracks is not None and not any(tracks.ints) and b"BRANCH_LEQ" in found["nodes_modes"].strings


def _listed(node: onnx.NodeProto) -> list[Any]:
    lists = [each for each in node.attribute if each.name in _LABEL_LISTS]
    return [label for each in lists for label in [*(text.decode() for text in each.strings), *each.ints]]
