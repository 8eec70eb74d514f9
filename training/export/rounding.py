"""GPTQ (Frantar and others, 2023), which rounds a layer's weights so that their errors cancel on real inputs."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from training.export.layers import Floats, attribute, inner_values, input_axis, layers_of

# Errors cancel only among this many neighbouring weights, so that a few thousand samples show how their inputs relate.
_BLOCK = 576
_SAMPLES = 3072
# Of the inputs' mean power. It keeps the rounding from leaning on relations that the samples show by chance.
_DAMPING = 0.02
_STEP = 32


def round_again(rounded: onnx.GraphProto, model: onnx.ModelProto, sample: NDArray[Any]) -> None:
    """Chooses new integers for the weights of `rounded`, which is `model` with each at its nearest.

    The graph keeps its scales and its bits.
    """
    floats, integers = ({each.name: each for each in graph.initializer} for graph in (model.graph, rounded))
    makers, nodes = {node.output[0]: node for node in rounded.node}, {node.name: node for node in rounded.node}
    layers = [
        layer
        for layer in layers_of(model.graph)
        if input_axis(layer, floats[layer.input[1]]) is not None
        and set(attribute(layer, "dilations", [1])) == {1}
        and nodes[layer.name].input[1] in makers
    ]
    random, each_row = np.random.default_rng(0), -(-_SAMPLES // len(sample))
    seen: dict[str, list[Floats]] = {layer.name: [] for layer in layers}
    for values in inner_values(model, (layer.input[0] for layer in layers), sample):
        for layer in layers:
            kernel = tuple(floats[layer.input[1]].dims[2:])
            seen[layer.name].append(_sampled_inputs(values[layer.input[0]], kernel, each_row, random))
    for layer in layers:
        stored, scale = (integers[name] for name in makers[nodes[layer.name].input[1]].input[:2])
        weights, turned = numpy_helper.to_array(floats[layer.input[1]]), input_axis(layer, floats[layer.input[1]])
        steps = (weights.reshape(len(weights), -1).T if turned else weights) / numpy_helper.to_array(scale)
        limit = np.abs(numpy_helper.to_array(stored).astype(int)).max()
        chosen = _gptq_round(steps, np.concatenate(seen.pop(layer.name)), limit)
        stored.CopyFrom(numpy_helper.from_array((chosen.T if turned else chosen).reshape(weights.shape), stored.name))


def _gptq_round(weights: Floats, inputs: Floats, limit: int) -> NDArray[np.int8]:
    """Returns integers within ±`limit` that keep `inputs @ weights` close. Later rows make up for each one's error."""
    weights = np.array(weights, np.float32, order="C")
    for start in range(0, len(weights), _BLOCK):
        block, seen = weights[start : start + _BLOCK], inputs[:, start : start + _BLOCK].astype(np.float32)
        power = (seen.T @ seen).astype(np.float64)
        power += (_DAMPING * power.diagonal().mean() or 1) * np.eye(len(power))
        shares = np.linalg.cholesky(np.linalg.inv(power)).astype(np.float32)
        shares /= shares.diagonal().copy()
        errors = np.zeros_like(block)
        for first in range(0, len(block), _STEP):  # So that most of the work is one product for several rows.
            block[first : first + _STEP] -= shares[first : first + _STEP, :first] @ errors[:first]
            for row in range(first, min(first + _STEP, len(block))):
                wanted = block[row] - shares[row, first:row] @ errors[first:row]
                block[row] = wanted.round().clip(-limit, limit)
                errors[row] = wanted - block[row]
    return weights.astype(np.int8)


def _sampled_inputs(value: Floats, kernel: tuple[int, ...], count: int, random: np.random.Generator) -> Floats:
    """Returns some of the rows, or windows, that a layer multiplies by its weights."""
    if not kernel:
        return random.permutation(value.reshape(-1, value.shape[-1]))[:count]
    padded = np.pad(value, [(0, 0), (0, 0), *((size // 2, size // 2) for size in kernel)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
    drawn: Floats = windows[tuple(random.integers(size, size=count) for size in windows.shape[:3])]
    return drawn.reshape(count, -1)
