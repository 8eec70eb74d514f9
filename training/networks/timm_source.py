"""Networks named timm:NAME."""

from typing import Any

import timm
import torch
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from torch import Tensor, nn

from model_store.inputs import ImageSpec
from training.networks.network import LoadError, Pixels, failing_as
from training.networks.pretrained import Pretrained, unique_names


class _PreLogits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        embedding: Tensor = self.model.forward_head(self.model.forward_features(x), pre_logits=True)
        return embedding.flatten(1)


def load(name: str, image_size: int | None) -> Pretrained:
    model = _create(name)
    splits = _ends_in_one_layer(model)
    if image_size and model.pretrained_cfg.get("fixed_input_size"):
        model = _create(name, img_size=image_size)
    config = model.pretrained_cfg
    height, width = (image_size, image_size) if image_size else config["input_size"][1:]
    cropped = config.get("crop_mode", "center") == "center"
    spec = ImageSpec(
        height=height,
        width=width,
        short_side=int(min(height, width) / config.get("crop_pct", 0.875)) if cropped else None,
        interpolation="bilinear" if config.get("interpolation") == "bilinear" else "bicubic",
    )
    backbone = nn.Sequential(Pixels(config["mean"], config["std"]), _PreLogits(model)).eval()
    classifier = model.get_classifier() if splits else None
    return Pretrained(f"timm:{name}", spec, backbone, classifier, unique_names(_class_names(model)))


def imagenet_names(subset: str = "imagenet-1k") -> list[str]:
    """Returns ImageNet's class names. torchvision's classifiers use these too, so that the two can work together."""
    info = ImageNetInfo(subset)
    return [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]


def _create(name: str, **options: Any) -> Any:
    with failing_as(f"can't load timm:{name}", kind=LoadError):
        return timm.create_model(name, pretrained=True, **options).eval()


@torch.no_grad()
def _ends_in_one_layer(model: Any) -> bool:
    layer = model.get_classifier()
    if not isinstance(layer, nn.Linear):
        return False
    # Some heads do more after this layer, and leaving that out would change the labels.
    probe = torch.randn(1, *model.pretrained_cfg["input_size"], generator=torch.Generator().manual_seed(0))
    embedding = _PreLogits(model)(probe)
    return embedding.shape[1] == layer.in_features and torch.allclose(layer(embedding), model(probe), atol=1e-4)


def _class_names(model: Any) -> list[str]:
    names = model.pretrained_cfg.get("label_names")
    if isinstance(names, list) and len(names) == model.num_classes:
        return [str(name) for name in names]
    subset = infer_imagenet_subset(model)
    return imagenet_names(subset) if subset else [str(index) for index in range(model.num_classes)]
