"""Networks named torchvision:NAME, with their default weights."""

import torchvision
from torch import nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec
from training.networks.network import LoadError, Pixels, failing_as
from training.networks.pretrained import Pretrained, unique_names
from training.networks.timm_source import imagenet_names


def load(name: str, image_size: int | None) -> Pretrained:
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise DeferralError(f"torchvision has no classifier {name!r}; it has {', '.join(known)}")
    weights = torchvision.models.get_model_weights(name).DEFAULT
    with failing_as(f"can't load the weights of torchvision:{name} from {weights.url}", kind=LoadError):
        model = torchvision.models.get_model(name, weights=weights)
    model.aux_logits = False  # Inception would return a second output while it trains.
    model.AuxLogits = None  # And would still compute it, which fails on small images.
    transform = weights.transforms()
    size = image_size or transform.crop_size[0]
    spec = ImageSpec(
        height=size,
        width=size,
        short_side=transform.resize_size[0] * size // transform.crop_size[0],
        interpolation=transform.interpolation.value,
    )
    classifier = _detach_classifier(name, model)
    backbone = nn.Sequential(Pixels(transform.mean, transform.std), model).eval()
    return Pretrained(f"torchvision:{name}", spec, backbone, classifier, unique_names(imagenet_names()))


def _detach_classifier(name: str, model: nn.Module) -> nn.Linear:
    layers = [(path, layer) for path, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not layers:
        raise DeferralError(f"torchvision:{name} doesn't end in a linear layer, so it has no embedding; choose another")
    path, classifier = layers[-1]
    model.set_submodule(path, nn.Identity())
    return classifier
