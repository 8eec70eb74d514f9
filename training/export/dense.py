"""Dense layers in int8: one step rounds their input, and one multiplies it, scales the result and adds the bias."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from training.export.layers import (
    CONTRIB,
    DENSE,
    Floats,
    Links,
    attribute,
    inner_values,
    layers_of,
    other_input,
    replace_makers,
)
from training.export.rounding import LARGEST_WEIGHT, Moments, gptq_round

_ENOUGH_TOKENS = 10_000
# A transformer's largest values matter most, so clipping one costs far more than slightly wider steps do.
_HEADROOM = 1.15
# SmoothQuant's alpha: how much of a channel's excess moves from the input to the weights.
_MOVED = 0.75
# Unless a layer norm does the shrinking, it is a step of its own, which must cut the error this many times.
_WORTH_A_STEP = 1.5


class _Layer(NamedTuple):
    """A product with its bias, and with the sums and scalings by constants that follow it."""

    product: str
    weights: Floats  # [inputs, outputs].
    bias: Floats
    output: str


class _Rounding(NamedTuple):
    """The nodes that turn a value into integers, which stand for `(value - centre) / factors`."""

    nodes: list[onnx.NodeProto]
    centre: Floats
    factors: Floats


def round_dense_layers(model: onnx.ModelProto, batches: Iterable[NDArray[Any]]) -> None:
    """Restates the dense layers in int8, with fixed ranges from the first of the batches."""
    links, readers = Links(model.graph), defaultdict(list)
    for node in layers_of(model.graph, *DENSE):
        if _is_plain(node, links):
            readers[node.input[0]].append(node)
    replacements: dict[str, list[onnx.NodeProto]] = {}
    for source, seen in _moments(model, readers, batches).items():
        layers = [_layer(node, links) for node in readers[source]]
        replacements |= _in_int8(model.graph, links, source, layers, seen)
    replace_makers(model, replacements)


def _moments(model: onnx.ModelProto, names: Iterable[str], batches: Iterable[NDArray[Any]]) -> dict[str, Moments]:
    seen: dict[str, Moments] = {}
    for values in inner_values(model, names, batches):
        for name, value in values.items():
            rows = value.reshape(-1, value.shape[-1])
            seen[name] = seen.get(name) or Moments(rows.mean(0))
            seen[name].add(rows)
        if min(each.count for each in seen.values()) >= _ENOUGH_TOKENS:
            break
    return seen


def _is_plain(node: onnx.NodeProto, links: Links) -> bool:
    usual = all(attribute(node, name, value) == value for name, value in (("transA", 0), ("alpha", 1), ("beta", 1)))
    return usual and len(links.weights[node.input[1]].dims) == 2 and _rows(node.input[2:], links) is not None


def _rows(names: Iterable[str], links: Links) -> list[Floats] | None:
    """Returns the named constants, or None unless each is one that scales or shifts channels."""
    constants = [links.constant(name) for name in names if name]
    rows = [each for each in constants if each is not None and each.ndim <= 1]
    return rows if len(rows) == len(constants) else None


def _layer(node: onnx.NodeProto, links: Links) -> _Layer:
    weights, *biases = (numpy_helper.to_array(links.weights[name]) for name in node.input[1:] if name)
    weights = weights.T if attribute(node, "transB", 0) else weights
    bias, output = sum(biases, np.zeros(weights.shape[1], np.float32)), node.output[0]
    while step := links.only_reader(output, "Add", "Mul"):
        if (by := links.constant(other_input(step, output))) is None or by.shape not in ((), bias.shape):
            break
        weights, bias = (weights, bias + by) if step.op_type == "Add" else (weights * by, bias * by)
        output = step.output[0]
    return _Layer(node.output[0], weights, bias, output)


def _in_int8(
    graph: onnx.GraphProto, links: Links, source: str, layers: list[_Layer], seen: Moments
) -> dict[str, list[onnx.NodeProto]]:
    """Returns the replacements for all the layers that read `source`, which share its rounding."""
    weights = np.concatenate([each.weights for each in layers], 1)
    before, centre, factors = _rounding(graph, links, source, seen, weights)
    widened = weights * factors[:, None]
    scales = _column_sizes(widened) / LARGEST_WEIGHT
    integers = gptq_round(widened / scales, seen.covariances(factors))
    # The bias takes up the centre, and the mean error of the weights.
    correction = seen.mean @ weights - (seen.mean - centre) / factors @ integers * scales
    (rounded,), (_, step, zero) = before[-1].output, before[-1].input
    made: dict[str, list[onnx.NodeProto]] = {each.output: [] for each in layers}
    for layer, end in zip(layers, accumulate(len(each.bias) for each in layers), strict=True):
        its = slice(end - len(layer.bias), end)
        stored, scale, bias = _constants(
            graph, layer.output, weights=integers[:, its], scales=scales[its], bias=layer.bias + correction[its]
        )
        inputs = [rounded, stored, step, scale, zero, "", bias]
        made[layer.product] = [helper.make_node("MatMulIntegerToFloat", inputs, [layer.output], domain=CONTRIB)]
    made[layers[0].product][:0] = before
    return made


def _rounding(graph: onnx.GraphProto, links: Links, source: str, seen: Moments, weights: Floats) -> _Rounding:
    norm = links.maker(source, "LayerNormalization")
    affine = _rows(norm.input[1:], links) if norm and attribute(norm, "axis", -1) == -1 else None
    centre = (seen.lowest + seen.highest) / 2 if affine else np.zeros_like(seen.lowest)
    low, high = np.minimum(seen.lowest - centre, 0), np.maximum(seen.highest - centre, 0)
    factors, gain = _shrinking(low, high, weights)
    nodes, scaled = [], f"{source}/scaled"
    if norm and affine:  # A copy, since a residual sum may read the original.
        gamma, beta = affine[0] / factors, (sum(affine[1:]) - centre) / factors
        inputs = [norm.input[0], *_constants(graph, source, gamma=gamma, beta=beta)]
        nodes.append(helper.make_node(norm.op_type, inputs, [scaled], epsilon=attribute(norm, "epsilon", 1e-5)))
    elif gain > _WORTH_A_STEP:
        nodes.append(helper.make_node("Mul", [source, *_constants(graph, source, by=1 / factors)], [scaled]))
    else:
        scaled, factors = source, np.ones_like(factors)
    start, end = _HEADROOM * (low / factors).min(), _HEADROOM * (high / factors).max()
    step = np.array((end - start) / 255 or 1, np.float32)
    steps = _constants(graph, source, step=step, zero=np.array(round(-start / step), np.uint8))
    nodes.append(helper.make_node("QuantizeLinear", [scaled, *steps], [f"{source}/rounded"]))
    return _Rounding(nodes, centre, factors)


def _shrinking(low: Floats, high: Floats, weights: Floats) -> tuple[Floats, float]:
    """Returns SmoothQuant's divisor for each channel of an input, and how many times it cuts the input's error."""
    sizes = np.abs(weights) / _column_sizes(weights)
    factors = _excess(high - low) ** _MOVED / _excess(sizes.max(1)) ** (1 - _MOVED)
    power = np.square(sizes).sum(1)
    before, after = (
        float(((high / each).max() - (low / each).min()) * np.sqrt(power @ each**2))
        for each in (np.ones_like(factors), factors)
    )
    return factors, before / (after or 1)


def _excess(sizes: Floats) -> Floats:
    """Returns how many times the usual size each one is. None counts as less, since the sample may have missed it."""
    excess: Floats = np.maximum(sizes / np.median(sizes[sizes > 0]), 1) if sizes.any() else sizes + 1
    return excess


def _column_sizes(weights: Floats) -> Floats:
    sizes = np.abs(weights).max(0)
    return np.where(sizes > 0, sizes, 1)


def _constants(graph: onnx.GraphProto, owner: str, **values: NDArray[Any]) -> list[str]:
    graph.initializer.extend(numpy_helper.from_array(value, f"{owner}/{name}") for name, value in values.items())
    return [f"{owner}/{name}" for name in values]
