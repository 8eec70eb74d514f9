"""The graph of a bundle that has learnt nothing and makes no guess. Writing one needs onnx, but not PyTorch."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from model_store.bundle import MODEL_FILE, Bundle
from model_store.inputs import InputSpec
from model_store.manifest import Manifest
from model_store.runtime import INPUT
from model_store.store import Store

_OPSET = 18


def publish_constant(store: Store, name: str, manifest: Manifest) -> Bundle:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_graph(manifest.input, len(manifest.classes)), path := Path(folder) / MODEL_FILE)
        return store.publish(name, path, manifest)


def _graph(spec: InputSpec, classes: int) -> onnx.ModelProto:
    """Returns a graph of constants. Its gain is 1, and not 1 − 1/K: an answer is also worth what it teaches."""
    evenly, one = np.full((1, classes), 1 / classes, np.float32), np.ones(1, np.float32)
    values = {"probabilities": evenly, "confidence": evenly[:, 0], "expert_accuracy": one, "gain": one}
    constants = [numpy_helper.from_array(value, f"one_{name}") for name, value in values.items()]
    zero = numpy_helper.from_array(np.zeros(1, np.int64))
    nodes = [
        helper.make_node("Shape", [INPUT], ["count"], end=1),
        helper.make_node("ConstantOfShape", ["count"], ["zeros"], value=zero),
        *(helper.make_node("Gather", [f"one_{name}", "zeros"], [name]) for name in values),
    ]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype))
    inputs = [helper.make_tensor_value_info(INPUT, element, ["batch", *spec.shape])]
    outputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *value.shape[1:]])
        for name, value in values.items()
    ]
    graph = helper.make_graph(nodes, "blank", inputs, outputs, constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", _OPSET)])
