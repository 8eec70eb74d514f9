"""The checks that Deferral's preprocessing and network give what the model's own library does."""

from collections.abc import Callable
from io import BytesIO
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, TextSpec
from training.networks.network import failing_as
from training.networks.pretrained import SAMPLE_TEXTS, Pretrained

# As a share of the output's length. Two ways of computing attention differ by a thousandth of this.
_TOLERANCE = 1e-3
# The mean difference of two resizings of one image, as a share of the pixels' deviation. Rounding gives 0.004.
_PIXEL_TOLERANCE = 0.05


@torch.no_grad()
def compare_texts(ours: Pretrained, tokenizer: Any, library: str, theirs: Callable[[str], Tensor]) -> None:
    """Raises unless `ours` agrees with `theirs`, which gives a text's embedding, or a classifier's logits."""
    spec = ours.spec
    assert isinstance(spec, TextSpec)
    # Of its own words, since a model reads all unknown ones alike, and would hide which of them were cut off.
    words = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.all_special_ids)
    ids = np.random.default_rng(0).choice(words, 2 * spec.max_tokens).tolist()
    long = " ".join(tokenizer.decode([each]).strip() for each in ids)
    for what, text in [*(("a short text", each) for each in SAMPLE_TEXTS), ("a long text", long)]:
        with failing_as(f"{ours.name} can't be compared with {library} on {what}"):
            found = _output(ours, ours.backbone(torch.from_numpy(spec.encode(text)[None])))
            if not _close(found, theirs(text)):
                raise _mismatch(ours, library, f"the output for {what}")


@torch.no_grad()
def compare_images(ours: Pretrained, pixels: nn.Module, network: nn.Module, processor: Any, pipeline: Any) -> None:
    """Compares the two parts of the backbone one by one, since a network magnifies a resizing's rounding.

    An encoder has no `pipeline`. It gets the whole image, resized by Deferral's choice, so only its colours must match.
    """
    spec = ours.spec
    assert isinstance(spec, ImageSpec)
    if pipeline:
        sizes, options = [(3 * spec.width, 2 * spec.height), (spec.width + 8, 2 * spec.height)], {}
    else:
        spec = spec.model_copy(update={"short_side": None})
        sizes, options = [(spec.width, spec.height)], {"do_resize": False, "do_center_crop": False}
    for size in sizes:
        image, file = _picture(size), BytesIO()
        image.save(file, "PNG", compress_level=0)
        with failing_as(f"{ours.name} can't be compared with transformers on an image"):
            wanted = processor(image, return_tensors="pt", **options)
            if not _alike(pixels(torch.tensor(spec.encode(file.getvalue())[None])), wanted.pixel_values):
                raise _mismatch(ours, "transformers", "the resized and normalised image")
            if pipeline:
                found = _output(ours, network(wanted.pixel_values))
                if not _close(found, pipeline.forward(wanted)["logits"][0]):
                    raise _mismatch(ours, "transformers", "the output for an image")


def _picture(size: tuple[int, int]) -> Image.Image:
    """Returns blobs of colour, which show another crop, with a grain, which shows a much sharper or softer filter."""
    random = np.random.default_rng(0)
    blobs = Image.fromarray(random.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize(size)
    return Image.blend(blobs, Image.fromarray(random.integers(256, size=(*size[::-1], 3), dtype=np.uint8)), 0.15)


def _alike(found: Tensor, wanted: Tensor) -> bool:
    """Returns whether two images match to within a pixel's shift, as libraries round a crop's corner differently."""
    if found.shape != wanted.shape:
        return False
    shifts = [(down, right) for down in (-1, 0, 1) for right in (-1, 0, 1)]
    nearest = min(float((found.roll(each, (2, 3)) - wanted)[..., 1:-1, 1:-1].abs().mean()) for each in shifts)
    return nearest <= _PIXEL_TOLERANCE * float(wanted.std((2, 3)).mean())


def _output(ours: Pretrained, embeddings: Tensor) -> Tensor:
    output: Tensor = ours.classifier(embeddings) if ours.classifier else embeddings[:, ours.inner :]
    return output[0]


def _close(found: Tensor, wanted: Tensor) -> bool:
    return found.shape == wanted.shape and bool((found - wanted).norm() <= _TOLERANCE * wanted.norm())


def _mismatch(ours: Pretrained, library: str, what: str) -> DeferralError:
    return DeferralError(
        f"{ours.name} has a setting that Deferral can't follow: {what} differs from that of {library}. Choose another"
        " model, or run this one yourself and fit on its scores with --base scores"
    )
