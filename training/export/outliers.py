"""SmoothQuant (Xiao and others, 2023), for convolutions: it shrinks the few channels that would use up 256 steps.

The weights that read those channels are widened to match, so the graph computes what it did.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from training.export.layers import Floats, inner_values, layers_of, mixes_all_channels
from training.networks.onnx_graphs import graphs_in

# Scaling a channel before one of these is the same as scaling it after.
_TRANSPARENT = ("Add", "AveragePool", "MaxPool", "Relu")


class _ChannelGroup(NamedTuple):
    """Values that have their channels in common."""

    values: list[str]
    writers: list[onnx.NodeProto]  # Their weights do the shrinking.
    readers: list[onnx.NodeProto]


def shrink_outliers(model: onnx.ModelProto, sample: NDArray[Any]) -> None:
    graph = model.graph
    weights = {each.name: each for each in graph.initializer}
    groups = list(_channel_groups(graph))
    for group, peaks in zip(groups, _peaks(model, groups, sample), strict=True):
        reading = [weights[each.input[1]] for each in group.readers]
        widest = np.max([_largest(numpy_helper.to_array(tensor)) for tensor in reading], axis=0)
        if not (live := (peaks > 0) & (widest > 0)).any():
            continue
        balance = np.sqrt(peaks / np.maximum(widest, np.median(widest[live])))
        factors = np.maximum(balance / np.median(balance[live]), 1)
        for name in (name for writer in group.writers for name in writer.input[1:] if name):
            _scale(weights[name], 0, 1 / factors)
        for tensor in reading:
            _scale(tensor, 1, factors)


def _channel_groups(graph: onnx.GraphProto) -> Iterator[_ChannelGroup]:
    """Yields the groups of values that can be scaled with nothing else noticing."""
    weights = {each.name: each for each in graph.initializer}
    uses = Counter(name for each in graphs_in(graph) for node in each.node for name in node.input)
    uses.update(output.name for each in graphs_in(graph) for output in each.output)
    layers = [
        each
        for each in layers_of(graph, "Conv")
        if all(name in weights and uses[name] == 1 for name in each.input[1:] if name)
    ]
    readers = defaultdict(list)
    for layer in layers:
        if mixes_all_channels(layer, weights[layer.input[1]]):
            readers[layer.input[0]].append(layer)
    writers = {layer.output[0]: layer for layer in layers}
    linked, passed_on = {name: [name] for name in writers}, Counter[str]()
    for node in graph.node:
        if node.op_type in _TRANSPARENT and len(node.output) == 1 and linked.keys() >= set(node.input):
            joined = list(dict.fromkeys([*(each for name in node.input for each in linked[name]), node.output[0]]))
            linked |= dict.fromkeys(joined, joined)
            passed_on.update(node.input)
    for values in {each[0]: each for each in linked.values()}.values():
        group = _ChannelGroup(
            values,
            [writers[name] for name in values if name in writers],
            [layer for name in values for layer in readers[name]],
        )
        is_closed = sum(uses[name] - passed_on[name] for name in values) == len(group.readers) > 0
        if is_closed and len({weights[writer.input[1]].dims[0] for writer in group.writers}) == 1:
            yield group


def _peaks(model: onnx.ModelProto, groups: list[_ChannelGroup], sample: NDArray[Any]) -> list[Floats]:
    """Returns each channel's largest magnitude where a layer reads it."""
    peaks: list[Floats] = [np.zeros(1, np.float32) for _ in groups]
    for values in inner_values(model, (layer.input[0] for each in groups for layer in each.readers), sample[:, None]):
        for index, group in enumerate(groups):
            for layer in group.readers:
                peaks[index] = np.maximum(peaks[index], _largest(values[layer.input[0]]))
    return peaks


def _largest(values: Floats) -> Floats:
    largest: Floats = np.abs(values).max(tuple(each for each in range(values.ndim) if each != 1))
    return largest


def _scale(tensor: onnx.TensorProto, axis: int, factors: Floats) -> None:
    scaled = (numpy_helper.to_array(tensor).swapaxes(axis, -1) * factors).swapaxes(axis, -1)
    tensor.CopyFrom(numpy_helper.from_array(scaled.astype(np.float32), tensor.name))
