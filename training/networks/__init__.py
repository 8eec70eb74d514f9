"""The networks that --arch and --base name."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, TextSpec
from training.networks.encoder_pair import paired
from training.networks.network import Layout, Network, Pixels, Schedule, logit_layer
from training.networks.pretrained import Pretrained
from training.networks.round_memory import kept
from training.options.choices import BUILT_IN, SOURCES, is_pretrained

_FINE_TUNING = Schedule(10, 3e-4, batch_size=32)
# A transformer forgets what it knew at the rate that suits a convolutional network, though its new head needs that.
_TRANSFORMER_FINE_TUNING = {"text": Schedule(3, 5e-5, 32, head_rate=20), "image": Schedule(3, 2e-5, 64, head_rate=50)}
# The head that is trained on a frozen backbone.
FROZEN_SCHEDULE, _HIDDEN, _DROPOUT = Schedule(12, 1e-3), 512, 0.3

__all__ = [
    "BUILT_IN",
    "FROZEN_SCHEDULE",
    "Network",
    "base_network",
    "frozen_encoder",
    "frozen_head",
    "is_pretrained",
    "networks_in",
    "new_network",
    "short_name",
    "takes_texts",
    "text_network",
]


def networks_in(arch: str) -> list[str]:
    """Returns the networks that an --arch names, which are two for a pair of text encoders."""
    return re.split(r"\+(?=hf:)", arch)


def short_name(arch: str) -> str:
    return " + ".join(each.rpartition("/")[2] for each in networks_in(arch))


def takes_texts(arch: str) -> bool:
    source, _, name = networks_in(arch)[0].partition(":")
    return source == "hf" and bool(SOURCES[source].takes_texts(name))


def new_network(
    arch: str, data_spec: ImageSpec, classes: int, *, defer_logit: bool, freeze: bool, image_size: int | None
) -> Network:
    if arch in BUILT_IN:
        spec = ImageSpec(height=image_size, width=image_size) if image_size else data_spec
        body, width = BUILT_IN[arch].body(spec)
        head = logit_layer(width, classes, defer_logit)
        return Network(spec, nn.Sequential(Pixels(), body), head, BUILT_IN[arch].schedule)
    pretrained = _encoder(arch, image_size, freeze)
    if pretrained.spec.kind != "image":
        raise DeferralError(f"{arch} takes texts, but the data holds images")
    # What tells the user's classes apart may lie at the edge, so nothing is cropped.
    whole = replace(pretrained, spec=pretrained.spec.model_copy(update={"short_side": None}))
    return _with_head(whole, classes, defer_logit, freeze)


def text_network(
    arch: str,
    classes: int,
    *,
    defer_logit: bool,
    freeze: bool,
    beside: Callable[[TextSpec], tuple[nn.Module, int]] | None = None,
) -> Network:
    """Returns a text encoder under a new head, which also reads the layer that `beside` gives, with its width."""
    if not arch.startswith("hf:") or not isinstance((pretrained := _encoder(arch, None, freeze)).spec, TextSpec):
        raise DeferralError(f"--arch {arch} can't read texts; leave the flag out, or name a text encoder as hf:NAME")
    return _with_head(pretrained, classes, defer_logit, freeze, *(beside(pretrained.spec) if beside else ()))


def _with_head(
    pretrained: Pretrained,
    classes: int,
    defer_logit: bool,
    freeze: bool,
    beside: nn.Module | None = None,
    table: int = 0,
) -> Network:
    spec, backbone, key = pretrained.spec, pretrained.backbone, None
    layout = Layout(pretrained.inner, pretrained.width() - pretrained.inner, table)
    if freeze:
        head, schedule, key = frozen_head(layout.dense, classes, defer_logit), FROZEN_SCHEDULE, _key(pretrained)
    elif any(isinstance(each, nn.BatchNorm2d) for each in backbone.modules()):
        head, schedule = logit_layer(layout.dense, classes, defer_logit), _FINE_TUNING
    else:
        # A sentence encoder's embedding has a length of 1, from which a plain layer would take long to reach any logit.
        head = nn.Sequential(
            nn.BatchNorm1d(layout.dense, affine=False), logit_layer(layout.dense, classes, defer_logit)
        )
        schedule = _TRANSFORMER_FINE_TUNING[spec.kind]
    return Network(spec, backbone, head, schedule, key, beside=beside, layout=layout)


def frozen_head(width: int, classes: int, defer_logit: bool) -> nn.Module:
    return nn.Sequential(
        # The features never move, so the statistics that scale them are a plain average over all that it has seen.
        nn.BatchNorm1d(width, affine=False, momentum=None),
        nn.Linear(width, _HIDDEN),
        nn.ReLU(),
        nn.Dropout(_DROPOUT),
        logit_layer(_HIDDEN, classes, defer_logit),
    )


def base_network(base: str, image_size: int | None) -> tuple[Network, tuple[str, ...]]:
    """Returns a classifier as it was published, and its classes."""
    options = {"classifies": True} if base.startswith("hf:") else {}
    pretrained = kept(("base", base, image_size), lambda: _load(base, image_size, **options))
    if pretrained.classifier is None or pretrained.classifier.in_features != pretrained.width():
        raise DeferralError(f"{base} doesn't end in one linear layer over its classes, so it can't be a --base")
    network = Network(pretrained.spec, pretrained.backbone, pretrained.classifier, None, _key(pretrained))
    return network, pretrained.classes


def frozen_encoder(arch: str, image_size: int | None) -> Pretrained:
    """Returns a pretrained network that nothing may change, since rounds of learning share it."""
    return kept(("encoder", arch, image_size), partial(_load, arch, image_size))


def _encoder(arch: str, image_size: int | None, freeze: bool) -> Pretrained:
    return frozen_encoder(arch, image_size) if freeze else _load(arch, image_size)


def _key(frozen: Pretrained) -> str:
    return kept(("key", frozen.backbone), frozen.key)


def _load(reference: str, image_size: int | None, **options: bool) -> Pretrained:
    parts = (each.partition(":") for each in networks_in(reference))
    loaded: list[Pretrained] = [SOURCES[source].load(name, image_size, **options) for source, _, name in parts]
    return reduce(paired, loaded)
