"""Builds the network that --arch or --base names."""

import importlib

from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from training.networks import frozen_head
from training.networks.built_in import BUILT_IN
from training.networks.network import Network, Pixels, Schedule, logit_layer
from training.networks.pretrained import Pretrained

# Modules with `load(name, image_size)`. They take seconds to import, so each waits until it is named.
SOURCES = {"timm": "training.networks.timm_source", "torchvision": "training.networks.torchvision_source"}
_FINE_TUNING = Schedule(10, 3e-4, batch_size=32)

__all__ = ["BUILT_IN", "Network", "base_network", "is_pretrained", "new_network"]


def is_pretrained(reference: str) -> bool:
    source, _, name = reference.partition(":")
    return source in SOURCES and bool(name)


def new_network(
    arch: str, data_spec: ImageSpec, classes: int, *, defer_logit: bool, freeze: bool, image_size: int | None
) -> Network:
    if arch in BUILT_IN:
        spec = ImageSpec(height=image_size, width=image_size) if image_size else data_spec
        body, width = BUILT_IN[arch].body(spec)
        head = logit_layer(width, classes, defer_logit)
        return Network(spec, nn.Sequential(Pixels(), body), head, BUILT_IN[arch].schedule)
    pretrained = _load(arch, image_size)
    # What tells the user's classes apart may lie at the edge, so nothing is cropped.
    spec = pretrained.spec.model_copy(update={"short_side": None})
    if not freeze:
        return Network(spec, pretrained.backbone, logit_layer(pretrained.width(), classes, defer_logit), _FINE_TUNING)
    hidden = frozen_head.frozen_head(pretrained.width(), classes, defer_logit)
    return Network(spec, pretrained.backbone, hidden, frozen_head.SCHEDULE, pretrained.key())


def base_network(base: str, image_size: int | None) -> tuple[Network, tuple[str, ...]]:
    """A classifier as it was published, and its classes."""
    pretrained = _load(base, image_size)
    if pretrained.classifier is None or pretrained.classifier.in_features != pretrained.width():
        raise DeferralError(f"{base} doesn't end in one linear layer over its classes, so it can't be a --base")
    network = Network(pretrained.spec, pretrained.backbone, pretrained.classifier, None, pretrained.key())
    return network, pretrained.classes


def _load(reference: str, image_size: int | None) -> Pretrained:
    source, _, name = reference.partition(":")
    pretrained: Pretrained = importlib.import_module(SOURCES[source]).load(name, image_size)
    return pretrained
