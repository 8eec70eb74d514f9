"""Small networks that are trained from scratch."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from model_store.inputs import ImageSpec
from training.networks.network import Schedule
from training.networks.residual import residual_network

_MLP_WIDTH = 256


class Architecture(NamedTuple):
    # The layers between normalised pixels and the embedding, and the embedding's width.
    body: Callable[[ImageSpec], tuple[nn.Module, int]]
    schedule: Schedule


def _linear(spec: ImageSpec) -> tuple[nn.Module, int]:
    return nn.Flatten(), math.prod(spec.shape)


def _mlp(spec: ImageSpec) -> tuple[nn.Module, int]:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(spec.shape), _MLP_WIDTH), nn.ReLU()), _MLP_WIDTH


BUILT_IN = {
    "linear": Architecture(_linear, Schedule(20, 1e-3)),
    "mlp": Architecture(_mlp, Schedule(20, 1e-3)),
    "resnet8": Architecture(lambda spec: residual_network(spec, 16, (16, 32, 64), 1), Schedule(20, 5e-3)),
    "resnet18": Architecture(lambda spec: residual_network(spec, 64, (64, 128, 256, 512), 2), Schedule(30, 2e-3)),
    "wrn28": Architecture(lambda spec: residual_network(spec, 16, (64, 128, 256), 4), Schedule(30, 2e-3)),
}
