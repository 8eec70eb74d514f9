"""Quick frozen networks that take the same encoded input as a slower one, and so can go before it in one graph."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, InputSpec, TextSpec
from training.networks import frozen_encoder, short_name
from training.networks.encoder_pair import EncoderPair, Translation
from training.networks.network import Layout, Network, text_spec
from training.networks.pretrained import Pretrained, TextBackbone

# A network with more weights than this, apart from its word vectors, takes several times as long as a default one.
_LARGE_WEIGHTS = 50_000_000
# On CIFAR-10H's tuning rows, a half passed on too many images to be quicker, and three quarters took too long itself.
_SIDE_SHARE = 5 / 8


class QuickNetwork(NamedTuple):
    name: str
    load: Callable[[], Network]
    has_layers: bool = True  # Which int8 would convert.


def quick_networks(spec: InputSpec, arch: str, image_size: int | None, default_arch: str) -> list[QuickNetwork]:
    """Returns the networks to try before the pretrained `arch`, which takes inputs of this spec."""
    own = frozen_encoder(arch, image_size)
    layers = (each for each in own.backbone.modules() if not isinstance(each, nn.Embedding))
    is_large = sum(weight.numel() for each in layers for weight in each.parameters(recurse=False)) > _LARGE_WEIGHTS
    if isinstance(spec, ImageSpec):
        small = default_arch if is_large else arch
        side = _smaller_side(spec, frozen_encoder(small, image_size).backbone)
        return [QuickNetwork(f"{short_name(small)} at {side} px", partial(_on_smaller_images, spec, small, side))]
    words = QuickNetwork("word vectors", partial(_word_vectors, spec, own), has_layers=False)
    smaller = QuickNetwork(short_name(default_arch), partial(_on_other_tokens, spec, default_arch))
    return [words, smaller] if is_large else [words]


def _smaller_side(spec: ImageSpec, backbone: nn.Module) -> int:
    """In whole patches, since a transformer would ignore the rest of the image."""
    patch = next((each.stride[0] for each in backbone.modules() if isinstance(each, nn.Conv2d)), 1)
    return patch * max(1, round(_SIDE_SHARE * min(spec.height, spec.width) / patch))


def _word_vectors(spec: InputSpec, encoder: Pretrained) -> Network:
    return _frozen(spec, replace(encoder, backbone=WordVectors(encoder.backbone), inner=0, variant="word vectors"))


def _on_other_tokens(spec: InputSpec, arch: str) -> Network:
    encoder, source = frozen_encoder(arch, None), text_spec(spec)
    assert source is not None
    assert isinstance(encoder.spec, TextSpec)
    assert isinstance(encoder.backbone, TextBackbone)
    translation = Translation(source, encoder.spec)
    # The source's prefix is among the tokens, and does the smaller encoder no harm.
    if not translation.agrees(source, encoder.spec.model_copy(update={"prefix": source.prefix})):
        raise DeferralError("it splits a text into other tokens")
    reader = encoder.backbone.trimmed
    backbone = TextBackbone(_Translated(translation, reader.encoder), padding_id=0)
    return _frozen(spec, replace(encoder, spec=source, backbone=backbone))


def _on_smaller_images(spec: ImageSpec, arch: str, side: int) -> Network:
    encoder = frozen_encoder(arch, side)
    backbone = nn.Sequential(_Resize(side), encoder.backbone)
    return _frozen(spec, replace(encoder, spec=spec, backbone=backbone, variant=f"{encoder.variant}, at {side} px"))


def _frozen(spec: InputSpec, encoder: Pretrained) -> Network:
    layout = Layout(encoder.inner, encoder.width() - encoder.inner)
    return Network(spec, encoder.backbone.eval(), nn.Identity(), None, encoder.key(), layout=layout)


class WordVectors(TextBackbone):
    """A static embedding: the mean of the vectors that an encoder starts from.

    They classify as well as each token's embedding from the whole encoder, which would take minutes to work out.
    """

    def __init__(self, encoder: nn.Module) -> None:
        # A pair's tokens are its first encoder's.
        encoder = next((each.first for each in encoder.modules() if isinstance(each, EncoderPair)), encoder)
        tables = [each.weight for each in encoder.modules() if isinstance(each, nn.Embedding)]
        super().__init__(_MeanVector(max(tables, key=len)), padding_id=0)


class _MeanVector(nn.Module):
    vectors: Tensor

    def __init__(self, vectors: Tensor) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors.detach().half())  # Half of the size, in a bundle and in memory.

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return (self.vectors[ids].float() * (mask / mask.sum(1, keepdim=True))[:, :, None]).sum(1)


class _Translated(nn.Module):
    def __init__(self, translation: Translation, encoder: nn.Module) -> None:
        super().__init__()
        self.translation, self.encoder = translation, encoder

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        embeddings: Tensor = self.encoder(self.translation(ids), mask)
        return embeddings


class _Resize(nn.Module):
    """The layer from pixels [N, H, W, 3] to a smaller square of them."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self._side = side

    def forward(self, pixels: Tensor) -> Tensor:
        by_colour = pixels.to(torch.float32).permute(0, 3, 1, 2)
        return nn.functional.interpolate(by_colour, (self._side, self._side), mode="bilinear").permute(0, 2, 3, 1)
