"""A frozen backbone as a service runs it: its exported graph, in onnxruntime. On a CPU that is quicker than torch."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import nn

from model_store.errors import DeferralError
from training.export.onnx_file import backbone_graph
from training.networks import Network
from training.networks.graph_runner import GraphRunner

_TOLERANCE = 1e-3  # As a share of the embeddings' length.
# Each holds a copy of the weights, and a comparison keeps all its candidates, so only the last is kept.
_last: WeakKeyDictionary[nn.Module, tuple[tuple[int, ...], GraphRunner]] = WeakKeyDictionary()


def served_backbone(network: Network) -> GraphRunner:
    """Returns what runs the backbone's graph, once that is seen to give what torch does."""
    if (found := _last.get(network.backbone)) is None or found[0] != network.spec.shape:
        del found
        _last.clear()
        _last[network.backbone] = network.spec.shape, _checked(network)
    return _last[network.backbone][1]


def _checked(network: Network) -> GraphRunner:
    # An export mustn't shift a seeded fit. With no gradients, torch's own attention takes a path that has no export.
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        runner = GraphRunner(backbone_graph(network)[0])
    noise = network.spec.noise(2, np.random.default_rng(0))
    with torch.no_grad():
        wanted = network.backbone.eval()(torch.from_numpy(noise)).numpy()
    # The bundle's own check can't find this, since the scores that it expects come from these embeddings.
    if not np.linalg.norm(runner(noise) - wanted) <= _TOLERANCE * np.linalg.norm(wanted):
        raise DeferralError("onnxruntime and torch disagree on this network's embeddings, so nothing was published")
    return runner
