"""The export of a fitted model as one ONNX file, and the check that onnxruntime computes what torch did."""

import logging
import warnings
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnx_ir
import torch
from numpy.typing import NDArray
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from model_store.errors import DeferralError
from model_store.garbage_collection import collector_paused
from model_store.inputs import InputSpec
from model_store.rule import assess
from model_store.rule.channels import Channels
from model_store.runtime import INPUT, MIXES_LENGTHS, OUTPUTS, Runtime, Scores
from model_store.runtime.text_batches import TOKEN_STEP_KEY
from training.data.cache import cached_array
from training.export.cascade import cascade_graph
from training.export.trees import unpack_trees
from training.gain.gain_head import GainHead, GraphOutputs
from training.networks import Network
from training.networks.cascade import Cascade
from training.networks.first_stages import WordVectors
from training.networks.network import Columns, SideBySide, text_spec
from training.networks.onnx_base.classifier import OnnxBackbone
from training.networks.onnx_graphs import IR_VERSION, OPSET, add_metadata, chained, follow_with_input
from training.networks.pretrained import TextBackbone

# Calibration takes the logit of values near 1, which magnifies float32's rounding.
_TOLERANCE = 1e-3
_RULE_TOLERANCE = 1e-4
# Texts share a run only if they are padded alike. On short ones, 4 is a fifth quicker than 1, and 8 no quicker than 4.
_TOKEN_STEP = 4


def export_network(network: Network, gain_head: GainHead, path: Path) -> None:
    outputs = GraphOutputs(gain_head)
    onnx.save(_graph(network, outputs, outputs.names), path)


def _graph(network: Network, outputs: nn.Module, names: Sequence[str]) -> onnx.ModelProto:
    """Returns the graph from the input to what `outputs` makes of the network's embedding."""
    if network.frozen_key is None and not isinstance(network.backbone, OnnxBackbone | TextBackbone | Cascade):
        return _exported(nn.Sequential(network.body, outputs), _example(network.spec), names)
    front, reading = backbone_graph(network)
    width = front.graph.output[0].type.tensor_type.shape.dim[1].dim_value
    if network.beside:  # It reads the graph's input, which the backbone's graph must pass on.
        reading = SideBySide(
            nn.Sequential(Columns(slice(width)), reading), nn.Sequential(Columns(slice(width, None)), network.beside)
        )
        follow_with_input(front)
        width += network.spec.shape[0]
    back = _exported(nn.Sequential(reading, outputs), np.zeros((2, width), np.float32), names)
    return chained(front, back)


def backbone_graph(network: Network) -> tuple[onnx.ModelProto, nn.Module]:
    """Returns the backbone's graph, and the module that turns its output into the embedding."""
    backbone, spec = network.backbone, network.spec
    if isinstance(backbone, OnnxBackbone):
        return deepcopy(backbone.graph), backbone.reading
    if isinstance(backbone, Cascade):
        first = _graph(backbone.first, backbone.first_stage, backbone.first_stage.names)
        full = _graph(backbone.full, backbone.full_logits, ["logits"])
        width = backbone(torch.from_numpy(spec.blank()[None])).shape[1]
        graph = cascade_graph(first, full, backbone.least_margin, width)
        if isinstance(backbone.first.backbone, WordVectors):
            add_metadata(graph, {MIXES_LENGTHS: "true"})
        return graph, nn.Identity()
    # The encoder of a row's texts has the graph of those alone, which other tables can then share.
    own = text_spec(spec) or spec
    graph = _frozen_graph(backbone, network.frozen_key, own) if network.frozen_key else _embedding_graph(backbone, own)
    return graph if own is spec else chained(_first_columns(*own.shape, *spec.shape), graph), nn.Identity()


def export(graph: nn.Module, spec: InputSpec, path: Path, outputs: Sequence[str] = OUTPUTS) -> None:
    onnx.save(_exported(graph, _example(spec), outputs), path)


def _frozen_graph(backbone: nn.Module, key: str, spec: InputSpec) -> onnx.ModelProto:
    """Returns a frozen backbone's graph, cached since its export takes longer than all the rest of a second fit."""
    return cached_graph([key, spec.model_dump_json()], lambda: _embedding_graph(backbone, spec))


def cached_graph(key_parts: Sequence[str], make: Callable[[], onnx.ModelProto]) -> onnx.ModelProto:
    """Returns what `make` gives, from the disk's cache. `key_parts` must name everything that it depends on."""

    def content() -> list[NDArray[np.uint8]]:
        return [np.frombuffer(make().SerializeToString(), np.uint8)[None]]

    key = ["graph", *key_parts, str(_TOKEN_STEP), torch.__version__]
    return onnx.load_from_string(cached_array(key, 1, content).tobytes())


def _embedding_graph(backbone: nn.Module, spec: InputSpec) -> onnx.ModelProto:
    if isinstance(backbone, TextBackbone):
        # One column short, since torch would take a length that equals the model's limit for a fixed one.
        encoder = _exported(backbone.trimmed, _example(spec)[:, :-1].copy(), ["pooled"], ("batch", "columns"))
        return with_trimming(encoder, *spec.shape)
    return _exported(backbone, _example(spec), ["embedding"])


def with_trimming(encoder: onnx.ModelProto, columns: int) -> onnx.ModelProto:
    """Returns a text encoder's graph, after a step that drops the padding, down to a multiple of a few tokens.

    `encoder` takes any number of columns. The result takes a fixed number, as every other bundle's graph does.
    """
    trimming = onnx.parser.parse_model(f"""
        <ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>
        trimming (int32[batch, {columns}] {INPUT}) => (int32[batch, columns] trimmed)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] step = {{{_TOKEN_STEP}}}>
        {{
            signed = Slice({INPUT}, zero, one, one)
            wide = Cast<to = {onnx.TensorProto.INT64}>(signed)
            counts = Abs(wide)
            longest = ReduceMax<keepdims = 0>(counts, zero)
            tokens = Max(longest, one)
            negated = Neg(tokens)
            padding = Mod(negated, step)
            padded = Add(tokens, padding)
            end = Add(padded, one)
            trimmed = Slice({INPUT}, zero, end, one)
        }}
    """)
    add_metadata(trimming, {TOKEN_STEP_KEY: str(_TOKEN_STEP)})
    return chained(trimming, encoder)


def _first_columns(kept: int, columns: int) -> onnx.ModelProto:
    return onnx.parser.parse_model(f"""
        <ir_version: {IR_VERSION}, opset_import: ["": {OPSET}]>
        first_columns (int32[batch, {columns}] {INPUT}) => (int32[batch, {kept}] text)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] end = {{{kept}}}>
        {{ text = Slice({INPUT}, zero, end, one) }}
    """)


def _example(spec: InputSpec) -> NDArray[Any]:
    # torch would take a batch of 1 for a fixed size.
    return np.zeros((2, *spec.shape), spec.dtype)


def _exported(
    graph: nn.Module, example: NDArray[Any], outputs: Sequence[str], open_sizes: Sequence[str] = ("batch",)
) -> onnx.ModelProto:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with collector_paused(), warnings.catch_warnings(action="ignore"):  # Its warnings concern its own internals.
            program = torch.onnx.export(
                graph.eval(),
                (torch.from_numpy(example),),
                input_names=[INPUT],
                output_names=outputs,
                opset_version=OPSET,
                dynamic_shapes=(dict(enumerate(open_sizes)),),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DeferralError(f"torch can't export this network to ONNX: {cause}") from error
    assert program is not None
    unpack_trees(program.model)
    # Each node carries a stack trace, with the paths of the machine that built it.
    ClearMetadataAndDocStringPass()(program.model)
    return onnx_ir.to_proto(program.model)


def check_export(path: Path, inputs: NDArray[Any], expected: Scores, channels: Channels | None = None) -> None:
    """Raises unless the graph gives `expected` at several batch sizes, since a baked-in size shows only at another."""
    runtime = Runtime(path, "cpu", torch.get_num_threads())
    for size in (1, 3, len(inputs)):
        found = runtime.score(inputs[:size])
        for name in (name for name, values in vars(expected).items() if values is not None):
            ours, theirs = getattr(expected, name)[:size], getattr(found, name)
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=_TOLERANCE):
                raise DeferralError(
                    f"onnxruntime and torch disagree on {name} in a batch of {size}, so nothing was published"
                )
    if channels:
        _check_against_rule(found, channels)


def _check_against_rule(scores: Scores, channels: Channels) -> None:
    """Raises unless the graph's own estimates are those that the rule would find.

    With one expert and equal costs, the service takes the graph's word for them. Its gain alone may differ, where that
    is a threshold's.
    """
    assert scores.beliefs is not None
    rule = assess(scores.beliefs, channels, None, combine=False)
    wanted = {"confidence": rule.confidence, "expert_accuracy": rule.expert_accuracy[:, 0]}
    for name, values in wanted.items():
        if not np.allclose(getattr(scores, name), values, atol=_RULE_TOLERANCE):
            raise DeferralError(f"the graph and the rule disagree on {name}, so nothing was published")
