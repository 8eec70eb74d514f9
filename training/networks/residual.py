"""Pre-activation residual networks, in the form that suits small images."""

from torch import Tensor, nn

from model_store.inputs import ImageSpec

_LARGEST_SMALL_SIDE = 64


class _Block(nn.Module):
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


def residual_network(spec: ImageSpec, stem: int, widths: tuple[int, ...], blocks: int) -> tuple[nn.Module, int]:
    """A stage of `blocks` for each width; every stage but the first halves the image."""
    # A large image is quartered first, or the first stage would cost more than all the rest.
    small = max(spec.height, spec.width) <= _LARGEST_SMALL_SIDE
    layers: list[nn.Module] = [nn.Conv2d(3, stem, 3, padding=1) if small else nn.Conv2d(3, stem, 7, 4, padding=3)]
    before = stem
    for stage, width in enumerate(widths):
        for block in range(blocks):
            layers.append(_Block(before, width, stride=2 if stage > 0 and block == 0 else 1))
            before = width
    return nn.Sequential(*layers, nn.BatchNorm2d(before), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()), before
