"""ImageNet's class names, from one source, so that a timm classifier and a torchvision one can work together."""

from timm.data.imagenet_info import ImageNetInfo


def imagenet_names(subset: str = "imagenet-1k") -> list[str]:
    info = ImageNetInfo(subset)
    return [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]
