"""Small networks that are trained from scratch."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from model_store.inputs import ImageSpec
from training.networks.network import Schedule

_MLP_WIDTH = 256
_LARGEST_SMALL_SIDE = 64


class Architecture(NamedTuple):
    # The layers between normalised pixels and the embedding, and the embedding's width.
    body: Callable[[ImageSpec], tuple[nn.Module, int]]
    schedule: Schedule


def _linear(spec: ImageSpec) -> tuple[nn.Module, int]:
    return nn.Flatten(), math.prod(spec.shape)


def _mlp(spec: ImageSpec) -> tuple[nn.Module, int]:
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(spec.shape), _MLP_WIDTH), nn.ReLU()), _MLP_WIDTH


class _ResidualBlock(nn.Module):
    """A pre-activation residual block."""

    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.BatchNorm2d(before),
            nn.ReLU(),
            nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
        )
        same_shape = before == after and stride == 1
        self.shortcut = nn.Identity() if same_shape else nn.Conv2d(before, after, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self.shortcut(x) + self.residual(x)
        return total


def _resnet(spec: ImageSpec, stem: int, widths: tuple[int, ...], blocks: int) -> tuple[nn.Module, int]:
    """Returns a ResNet for small images, with a stage of `blocks` for each width. Each later stage halves the image."""
    # A large image is quartered first, or the first stage would cost more than all the rest.
    small = max(spec.height, spec.width) <= _LARGEST_SMALL_SIDE
    layers: list[nn.Module] = [nn.Conv2d(3, stem, 3, padding=1) if small else nn.Conv2d(3, stem, 7, 4, padding=3)]
    before = stem
    for stage, width in enumerate(widths):
        for block in range(blocks):
            layers.append(_ResidualBlock(before, width, stride=2 if stage > 0 and block == 0 else 1))
            before = width
    return nn.Sequential(*layers, nn.BatchNorm2d(before), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()), before


LINEAR = Architecture(_linear, Schedule(20, 1e-3))
MLP = Architecture(_mlp, Schedule(20, 1e-3))
RESNET8 = Architecture(lambda spec: _resnet(spec, 16, (16, 32, 64), 1), Schedule(20, 5e-3))
RESNET18 = Architecture(lambda spec: _resnet(spec, 64, (64, 128, 256, 512), 2), Schedule(30, 2e-3))
WRN28 = Architecture(lambda spec: _resnet(spec, 16, (64, 128, 256), 4), Schedule(30, 2e-3))
