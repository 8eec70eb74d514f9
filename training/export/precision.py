"""A trained network's backbone in a lower precision."""

import hashlib
from dataclasses import replace

import numpy as np
import onnx
from numpy.typing import NDArray
from torch import nn

from model_store.errors import DeferralError
from model_store.manifest import Precision
from training.data import Dataset, encoded_batches
from training.export.onnx_file import backbone_graph, cached_graph
from training.export.quantization import as_fp16, as_int8
from training.networks import Network
from training.networks.onnx_base.classifier import OnnxBackbone

_RANGE_ROWS = 256
# Part of a cached graph's key, to be raised when the conversion changes.
_CONVERSION = "int8 2"


def lowered(
    network: Network, precision: Precision, dataset: Dataset | None, rows: NDArray[np.intp], seed: int
) -> Network:
    """Returns the network with its backbone in `precision`, and its head still in float32.

    `rows`, which mustn't be test rows, give int8 its ranges.
    """
    spec, random = network.spec, np.random.default_rng(seed)
    if precision == "int8":
        assert dataset is not None
        graph = _int8_graph(network, dataset, rows, random)
    else:
        graph = as_fp16(backbone_graph(network)[0])
    reading = network.backbone.reading if isinstance(network.backbone, OnnxBackbone) else nn.Identity()
    try:
        backbone = OnnxBackbone(graph, reading)
        finite = np.isfinite(backbone.outputs(spec.noise(2, random))).all()
    except Exception as error:  # onnxruntime's errors share no base class.
        cause = " ".join(str(error.__cause__ or error).split())
        raise DeferralError(f"onnxruntime can't run this classifier in {precision}: {cause}") from error
    if not finite:
        raise DeferralError(f"this classifier overflows in {precision}; use --precision fp32")
    key = (
        network.frozen_key
        and f"{network.frozen_key}:{precision}:{hashlib.sha256(graph.SerializeToString()).hexdigest()}"
    )
    return replace(network, backbone=backbone, frozen_key=key, check_labels=None)


def _int8_graph(
    network: Network, dataset: Dataset, rows: NDArray[np.intp], random: np.random.Generator
) -> onnx.ModelProto:
    # The graph keeps traces of its sample, and a service's cases may have to be erased. So they are drawn only if
    # other rows are too few, and then the graph stays out of the cache.
    others = rows[~dataset.exported[rows]]
    chosen = np.sort(random.permutation(others if len(others) >= _RANGE_ROWS else rows)[:_RANGE_ROWS])
    sample = random.permutation(next(encoded_batches(dataset.inputs, network.spec, chosen, len(chosen))))

    def converted() -> onnx.ModelProto:
        return as_int8(backbone_graph(network)[0], sample)

    if network.frozen_key is None or dataset.exported[chosen].any():
        return converted()
    digest = hashlib.sha256(sample.tobytes()).hexdigest()
    return cached_graph([_CONVERSION, network.frozen_key, network.spec.model_dump_json(), digest], converted)
