"""The fusion of attention's dozen steps into onnxruntime's one operator, which copies far less."""

from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray
from onnx import helper

from training.export.layers import CONTRIB, Links, attribute, inner_values, other_input, replace_makers

_HEADS_FIRST, _HEADS_FIRST_TURNED = [0, 2, 1, 3], [0, 2, 3, 1]


class _Attention(NamedTuple):
    inputs: list[str]  # The queries, keys and values, each [batch, tokens, width].
    scale: float
    biases: list[str]  # Masks and relative positions, which are added to the scores.
    shares: str  # [batch, heads, queries, keys].
    output: str


def fuse_attention(model: onnx.ModelProto, batch: NDArray[Any]) -> None:
    """Fuses each attention of the usual form. `batch` shows the shapes, which a graph needn't declare."""
    links = Links(model.graph)
    found = [each for node in model.graph.node if node.op_type == "Softmax" and (each := _around(node, links))]
    names = (name for each in found for name in (*each.inputs, *each.biases, each.shares, each.output))
    for values in inner_values(model, names, [batch]):
        shapes = {name: value.shape for name, value in values.items()}
        replace_makers(model, {each.output: _fused(each, shapes) for each in found if _fits(each, shapes)})


def _around(softmax: onnx.NodeProto, links: Links) -> _Attention | None:
    scores, scale, biases = softmax.input[0], 1.0, []
    while added := links.maker(scores, "Add"):
        scores, bias = added.input
        biases += [] if _masks_nothing(bias, links) else [bias]
    if (scaled := links.maker(scores, "Mul", "Div")) and (by := links.constant(scaled.input[1])) is not None:
        if by.size != 1:
            return None
        scores, scale = scaled.input[0], by.item() ** (1 if scaled.op_type == "Mul" else -1)
    product, mixed = links.maker(scores, "MatMul"), links.only_reader(softmax.output[0], "MatMul")
    turned = mixed and links.only_reader(mixed.output[0], "Transpose")
    joined = (
        turned and attribute(turned, "perm", None) == _HEADS_FIRST and links.only_reader(turned.output[0], "Reshape")
    )
    if not (product and mixed and joined) or attribute(softmax, "axis", None) not in (-1, 3):
        return None
    heads = [*product.input, other_input(mixed, softmax.output[0])]
    inputs = []
    for name, order in zip(heads, (_HEADS_FIRST, _HEADS_FIRST_TURNED, _HEADS_FIRST), strict=True):
        turn = links.maker(name, "Transpose")
        if not (turn and attribute(turn, "perm", None) == order and (split := links.maker(turn.input[0], "Reshape"))):
            return None
        inputs.append(split.input[0])
    return _Attention(inputs, scale, biases, softmax.output[0], joined.output[0])


def _masks_nothing(bias: str, links: Links) -> bool:
    """Returns whether a bias is the mask that transformers exports for an image, which hides no patch."""
    choice = links.maker(bias, "Where")
    if not (choice and (spread := links.maker(choice.input[0], "Expand"))):
        return False
    shown, added = links.constant(spread.input[0]), links.constant(choice.input[1])
    return shown is not None and added is not None and bool(shown.all() and not added.any())


def _fits(attention: _Attention, shapes: dict[str, tuple[int, ...]]) -> bool:
    """Returns whether the values have the shapes that the operator takes."""
    rows, _, queries, keys = shapes[attention.shares]
    width = shapes[attention.output][-1]
    wanted = [(rows, tokens, width) for tokens in (queries, keys, keys, queries)]
    return [shapes[name] for name in (*attention.inputs, attention.output)] == wanted and all(
        shapes[name][2:] == (queries, keys) for name in attention.biases
    )


def _fused(attention: _Attention, shapes: dict[str, tuple[int, ...]]) -> list[onnx.NodeProto]:
    nodes, total = [], attention.biases[:1]
    for index, bias in enumerate(attention.biases[1:]):  # Where layers repeat a sum, onnxruntime does it once.
        nodes.append(helper.make_node("Add", [*total, bias], total := [f"{attention.output}/bias{index}"]))
    inputs, heads = attention.inputs + (total and ["", "", *total]), shapes[attention.shares][1]
    fused = helper.make_node(
        "MultiHeadAttention", inputs, [attention.output], domain=CONTRIB, num_heads=heads, scale=attention.scale
    )
    return [*nodes, fused]
