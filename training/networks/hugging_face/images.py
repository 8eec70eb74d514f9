"""An image model, with the resizing and normalisation of its image processor."""

from dataclasses import replace
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from training.networks.hugging_face.comparison import compare_images
from training.networks.hugging_face.repository import LoadedModel, Repository
from training.networks.network import Pixels
from training.networks.pretrained import Pretrained

# From this size on, ConvNeXt's processor, which ResNets share, stretches an image rather than crop it.
_SMALLEST_STRETCHED = 384


class _ImageEmbedding(nn.Module):
    """A network's own embedding, which in a vision transformer follows the mean of its patches."""

    def __init__(self, model: LoadedModel) -> None:
        super().__init__()
        self.network, self.has_pooler, self.classifies = model.network, model.has_pooler, model.last_layer is not None

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.network(pixel_values=pixels)
        if self.classifies:
            logits: Tensor = output.logits
            return logits.flatten(1)
        tokens = output.last_hidden_state
        if self.has_pooler and output.get("pooler_output") is not None:
            embedding = output.pooler_output.flatten(1)
        else:
            embedding = tokens[:, 0] if tokens.ndim == 3 else tokens.mean((2, 3))
        return torch.cat([tokens[:, 1:].mean(1), embedding], 1) if tokens.ndim == 3 else embedding

    @torch.no_grad()
    def inner_width(self, pixels: Tensor) -> int:
        tokens = None if self.classifies else self.network(pixel_values=pixels).last_hidden_state
        return tokens.shape[2] if tokens is not None and tokens.ndim == 3 else 0


class _ToBgr(nn.Module):
    """The layer from RGB to BGR."""

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.flip(3)


def image_model(repository: Repository, model: LoadedModel, image_size: int | None) -> Pretrained:
    processor = repository.read(transformers.AutoImageProcessor)
    height, width, short_side = _sizes(repository, processor)
    bilinear = processor.resample == Image.Resampling.BILINEAR
    spec = ImageSpec(
        height=height, width=width, short_side=short_side, interpolation="bilinear" if bilinear else "bicubic"
    )
    pixels, network = _pixels(repository, processor, spec), _ImageEmbedding(model)
    variant = (
        f"{'classifier' if network.classifies else 'patches and encoder'}{' bgr' * isinstance(pixels, nn.Sequential)}"
    )
    backbone = nn.Sequential(pixels, network).eval()
    with repository.reading():
        inner = network.inner_width(torch.zeros(1, 3, height, width))
    ours = Pretrained(repository.reference, spec, backbone, model.last_layer, model.classes, variant, inner)
    pipeline = repository.pipeline("image-classification", image_processor=processor) if network.classifies else None
    compare_images(ours, pixels, network, processor, pipeline)
    if not image_size:
        return ours
    short_side = short_side and short_side * image_size // min(height, width)
    resized = spec.model_copy(update={"height": image_size, "width": image_size, "short_side": short_side})
    return replace(ours, spec=resized)


def _pixels(repository: Repository, processor: Any, spec: ImageSpec) -> nn.Module:
    """Returns a layer that scales colours as the processor does on plain images, as each family's settings differ."""
    with repository.reading():
        plain = [Image.new("RGB", (spec.width, spec.height), colour) for colour in ("black", "white", "red")]
        processed = processor(plain, return_tensors="pt").pixel_values
    if processed.ndim != 4 or processed.shape[1] != 3:
        raise DeferralError(f"{repository.reference} doesn't take one image in three colours")
    black, white, red = processed[:, :, processed.shape[2] // 2, processed.shape[3] // 2].double()
    std = 1 / (white - black)
    pixels = Pixels((-black * std).tolist(), std.tolist())
    return nn.Sequential(_ToBgr(), pixels) if red[2] > black[2] else pixels


def _sizes(repository: Repository, processor: Any) -> tuple[int, int, int | None]:
    """Returns the height and width, and the shorter side before the centre is cut out, if it is."""
    size = {name: value for name, value in dict(processor.size).items() if value}
    crop = dict(processor.crop_size) if getattr(processor, "do_center_crop", False) else None
    short = size.get("shortest_edge")
    if short and (share := getattr(processor, "crop_pct", None)):
        return short, short, int(short / share) if short < _SMALLEST_STRETCHED else None
    if crop and (short or crop != size):
        return crop["height"], crop["width"], short or min(size["height"], size["width"])
    if "height" in size:
        return size["height"], size["width"], None
    raise DeferralError(f"{repository.reference} takes images of no fixed size, which Deferral can't give it")
