"""Networks named hf:NAME, by their name on the hub or their folder, for texts and for images."""

from model_store.errors import DeferralError
from training.networks.hugging_face.images import image_model
from training.networks.hugging_face.repository import Repository
from training.networks.hugging_face.texts import text_model
from training.networks.pretrained import Pretrained


def takes_texts(name: str) -> bool:
    """Returns whether a model takes texts, with no weights loaded. One that also takes images is used for those."""
    config = Repository(name).config
    return hasattr(config, "vocab_size") and not hasattr(config, "vision_config")


def load(name: str, image_size: int | None, *, classifies: bool = False) -> Pretrained:
    """Returns an encoder, or with `classifies` a whole classifier, once it is seen to give what its library does."""
    repository = Repository(name)
    model = repository.classifier() if classifies else repository.encoder()
    if model.network.main_input_name == "pixel_values":
        return image_model(repository, model, image_size)
    if model.network.main_input_name == "input_ids":
        return text_model(repository, model)
    raise DeferralError(f"{repository.reference} takes neither texts nor images")
