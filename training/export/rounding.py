"""GPTQ (Frantar and others, 2023), which rounds a layer's weights so that their errors cancel on real inputs."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from training.export.layers import Floats, attribute, inner_values, layers_of, mixes_all_channels

# With seven bits no x86 kernel overflows, so a CPU without VNNI can use its quickest ones too.
LARGEST_WEIGHT = 64
# Errors cancel only among this many neighbouring weights, so that a few thousand samples show how their inputs relate.
_BLOCK = 576
_WINDOWS = 3072
# Of the inputs' mean power. It keeps the rounding from leaning on relations that the samples show by chance.
_DAMPING = 0.02
_STEP = 32


class Moments:
    """The extremes and means of a layer's inputs, and their covariances within each block.

    Its sums are taken from `origin`, which should be near the mean, so that they lose no digits to that.
    """

    def __init__(self, origin: Floats) -> None:
        self.count, self.lowest, self.highest = 0, origin, origin
        self._origin, self._sum = origin, np.zeros_like(origin)
        self._products = [np.zeros((len(each), len(each)), np.float32) for each in _blocks(origin)]

    def add(self, rows: Floats) -> None:
        self.lowest, self.highest = np.minimum(self.lowest, rows.min(0)), np.maximum(self.highest, rows.max(0))
        rows = rows - self._origin
        self.count, self._sum = self.count + len(rows), self._sum + rows.sum(0)
        for products, block in zip(self._products, _blocks(rows.T), strict=True):
            products += block @ block.T

    @property
    def mean(self) -> Floats:
        return self._origin + self._sum / self.count

    def covariances(self, factors: Floats) -> Iterator[Floats]:
        """Yields each block's, for inputs that are divided by `factors`."""
        for products, sums, by in zip(self._products, _blocks(self._sum), _blocks(factors), strict=True):
            yield (products - np.outer(sums, sums / self.count)) / np.outer(by, by * self.count)


def round_again(rounded: onnx.GraphProto, model: onnx.ModelProto, sample: NDArray[Any]) -> None:
    """Chooses new integers for the convolutions of `rounded`, which is `model` with each weight at its nearest."""
    floats, integers = ({each.name: each for each in graph.initializer} for graph in (model.graph, rounded))
    makers, nodes = {node.output[0]: node for node in rounded.node}, {node.name: node for node in rounded.node}
    layers = [
        layer
        for layer in layers_of(model.graph, "Conv")
        if mixes_all_channels(layer, floats[layer.input[1]])
        and set(attribute(layer, "dilations", [1])) == {1}
        and nodes[layer.name].input[1] in makers
    ]
    random, each_row = np.random.default_rng(0), -(-_WINDOWS // len(sample))
    seen: dict[str, list[Floats]] = {layer.name: [] for layer in layers}
    for values in inner_values(model, (layer.input[0] for layer in layers), sample[:, None]):
        for layer in layers:
            kernel = tuple(floats[layer.input[1]].dims[2:])
            seen[layer.name].append(_sampled_windows(values[layer.input[0]], kernel, each_row, random))
    for layer in layers:
        stored, scale = (integers[name] for name in makers[nodes[layer.name].input[1]].input[:2])
        weights = numpy_helper.to_array(floats[layer.input[1]])
        steps = weights.reshape(len(weights), -1).T / numpy_helper.to_array(scale)
        chosen = gptq_round(steps, (each @ each.T for each in _blocks(np.concatenate(seen.pop(layer.name)).T)))
        stored.CopyFrom(numpy_helper.from_array(chosen.T.reshape(weights.shape), stored.name))


def gptq_round(weights: Floats, products: Iterable[Floats]) -> NDArray[np.int8]:
    """Returns integers that keep `inputs @ weights` close. Later rows make up for each one's error.

    `products` has `inputs.T @ inputs` for each block.
    """
    weights = np.array(weights, np.float32, order="C")
    for block, product in zip(_blocks(weights), products, strict=True):
        power = product.astype(np.float64)
        power += (_DAMPING * power.diagonal().mean() or 1) * np.eye(len(power))
        shares = np.linalg.cholesky(np.linalg.inv(power)).astype(np.float32)
        shares /= shares.diagonal().copy()
        errors = np.zeros_like(block)
        for first in range(0, len(block), _STEP):  # So that most of the work is one product for several rows.
            block[first : first + _STEP] -= shares[first : first + _STEP, :first] @ errors[:first]
            for row in range(first, min(first + _STEP, len(block))):
                wanted = block[row] - shares[row, first:row] @ errors[first:row]
                block[row] = wanted.round().clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
                errors[row] = wanted - block[row]
    return weights.astype(np.int8)


def _blocks(rows: Floats) -> list[Floats]:
    return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]


def _sampled_windows(value: Floats, kernel: tuple[int, ...], count: int, random: np.random.Generator) -> Floats:
    """Returns some of the windows that a convolution multiplies by its weights."""
    padded = np.pad(value, [(0, 0), (0, 0), *((size // 2, size // 2) for size in kernel)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, kernel, axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
    drawn: Floats = windows[tuple(random.integers(size, size=count) for size in windows.shape[:3])]
    return drawn.reshape(count, -1)
