"""The networks that --arch and --base name."""

import importlib
from dataclasses import replace

from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from training.networks.built_in import BUILT_IN
from training.networks.network import Network, Pixels, Schedule, logit_layer
from training.networks.pretrained import Pretrained

# Modules with `load(name, image_size)`. They take seconds to import, so each waits until it is named.
SOURCES = {
    "hf": "training.networks.hugging_face",
    "timm": "training.networks.timm_source",
    "torchvision": "training.networks.torchvision_source",
}
_FINE_TUNING = Schedule(10, 3e-4, batch_size=32)
# A transformer forgets what it knew at the rate that suits a convolutional network.
_TEXT_FINE_TUNING = Schedule(4, 5e-5, batch_size=32)
# The head that is trained on a frozen backbone.
_FROZEN, _HIDDEN, _DROPOUT = Schedule(12, 1e-3), 512, 0.3

__all__ = ["BUILT_IN", "Network", "base_network", "is_pretrained", "new_network", "takes_texts", "text_network"]


def is_pretrained(reference: str) -> bool:
    source, _, name = reference.partition(":")
    return source in SOURCES and bool(name)


def takes_texts(arch: str) -> bool:
    source, _, name = arch.partition(":")
    return source == "hf" and bool(importlib.import_module(SOURCES[source]).takes_texts(name))


def new_network(
    arch: str, data_spec: ImageSpec, classes: int, *, defer_logit: bool, freeze: bool, image_size: int | None
) -> Network:
    if arch in BUILT_IN:
        spec = ImageSpec(height=image_size, width=image_size) if image_size else data_spec
        body, width = BUILT_IN[arch].body(spec)
        head = logit_layer(width, classes, defer_logit)
        return Network(spec, nn.Sequential(Pixels(), body), head, BUILT_IN[arch].schedule)
    pretrained = _load(arch, image_size)
    if pretrained.spec.kind != "image":
        raise DeferralError(f"{arch} takes texts, but the data holds images")
    # What tells the user's classes apart may lie at the edge, so nothing is cropped.
    whole = replace(pretrained, spec=pretrained.spec.model_copy(update={"short_side": None}))
    return _with_head(whole, classes, defer_logit, None if freeze else _FINE_TUNING)


def text_network(arch: str, classes: int, *, defer_logit: bool, freeze: bool) -> Network:
    if not arch.startswith("hf:") or (pretrained := _load(arch, None)).spec.kind != "text":
        raise DeferralError(f"--arch {arch} can't read texts; leave the flag out, or name a text encoder as hf:NAME")
    return _with_head(pretrained, classes, defer_logit, None if freeze else _TEXT_FINE_TUNING)


def _with_head(pretrained: Pretrained, classes: int, defer_logit: bool, fine_tuning: Schedule | None) -> Network:
    """Puts a new head on a pretrained backbone, which is frozen unless it has a schedule for `fine_tuning`."""
    spec, width = pretrained.spec, pretrained.width()
    if fine_tuning:
        return Network(spec, pretrained.backbone, logit_layer(width, classes, defer_logit), fine_tuning)
    head = nn.Sequential(
        # The features never move, so the statistics that scale them are a plain average over all that it has seen.
        nn.BatchNorm1d(width, affine=False, momentum=None),
        nn.Linear(width, _HIDDEN),
        nn.ReLU(),
        nn.Dropout(_DROPOUT),
        logit_layer(_HIDDEN, classes, defer_logit),
    )
    return Network(spec, pretrained.backbone, head, _FROZEN, pretrained.key())


def base_network(base: str, image_size: int | None) -> tuple[Network, tuple[str, ...]]:
    """Returns a classifier as it was published, and its classes."""
    pretrained = _load(base, image_size, **({"classifies": True} if base.startswith("hf:") else {}))
    if pretrained.classifier is None or pretrained.classifier.in_features != pretrained.width():
        raise DeferralError(f"{base} doesn't end in one linear layer over its classes, so it can't be a --base")
    network = Network(pretrained.spec, pretrained.backbone, pretrained.classifier, None, pretrained.key())
    return network, pretrained.classes


def _load(reference: str, image_size: int | None, **options: bool) -> Pretrained:
    source, _, name = reference.partition(":")
    pretrained: Pretrained = importlib.import_module(SOURCES[source]).load(name, image_size, **options)
    return pretrained
