"""A model's files, read as data. Code that comes with them is never run, and neither is a pickle's."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from torch import nn
from transformers.utils.hub import cached_file

from model_store.errors import DeferralError
from training.networks.network import LoadError
from training.networks.pretrained import unique_names

# Left to itself, transformers would fetch kernels from the hub, which are code, and run them on a GPU.
_WEIGHTS = {"dtype": torch.float32, "weights_only": True, "use_kernels": False}


class LoadedModel(NamedTuple):
    """A transformers network, with what loading it found out."""

    network: Any
    # False where the files have no weights for that layer, whose output is then noise.
    has_pooler: bool = True
    # For a classifier: its last layer, which is taken out of `network`, so that its logits are the embedding.
    last_layer: nn.Linear | None = None
    classes: tuple[str, ...] = ()


class Repository:
    """A model's repository on the hub, or its folder."""

    def __init__(self, name: str) -> None:
        self.reference = f"hf:{name}"
        folder = Path(name).expanduser()
        if not folder.is_dir() and name.startswith(("/", ".", "~")):
            raise DeferralError(f"can't load {self.reference}: there is no such folder")
        self._name = str(folder) if folder.is_dir() else name
        self.config = self.read(transformers.AutoConfig)

    def read(self, reader: Any, **options: Any) -> Any:
        with self.reading():
            return reader.from_pretrained(self._name, trust_remote_code=False, **options)

    def sentence_transformer(self) -> Any:
        """Returns the model as sentence-transformers runs it, or None if it wasn't published for that library."""
        if not (modules := self._json("modules.json")):
            return None
        steps = {each["type"].rpartition(".")[2] for each in modules}
        if others := sorted(steps - {"Transformer", "Pooling", "Normalize"}):
            raise DeferralError(f"{self.reference} has a step of the kind {others[0]}, which Deferral can't run")
        from sentence_transformers import SentenceTransformer  # It takes a second, and no other model needs it.

        # It draws the weights that the files lack, which mustn't shift a seeded fit.
        with self.reading(), torch.random.fork_rng(devices=[]):
            return SentenceTransformer(self._name, device="cpu", trust_remote_code=False, model_kwargs={**_WEIGHTS})

    def pipeline(self, task: Any, **preprocessor: Any) -> Any:
        """Returns the classifier as transformers runs it, loaded afresh since `classifier` takes its own copy apart."""
        network = self.read(self._classifier_reader, **_WEIGHTS)
        with self.reading():
            return transformers.pipeline(task, network, device="cpu", trust_remote_code=False, **preprocessor)

    def _json(self, file: str) -> Any:
        """Returns a JSON file's content, or None if there is no such file."""
        with self.reading():
            path = cached_file(self._name, file, _raise_exceptions_for_missing_entries=False)
            return json.loads(Path(path).read_bytes()) if path else None

    def encoder(self) -> LoadedModel:
        texts = type(self.config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        network, missing = self._weights(transformers.AutoModelForTextEncoding if texts else transformers.AutoModel)
        if lacking := [name for name in missing if "pooler" not in name]:
            raise DeferralError(f"{self.reference} lacks some of its weights, such as {lacking[0]}")
        for name in missing:
            network.state_dict()[name].zero_()  # Left random, these unused weights would defeat the cache of features.
        # One that pairs images with captions, such as CLIP, is used for its images.
        network = getattr(network, "vision_model", network)
        return LoadedModel(network.get_encoder() if self.config.is_encoder_decoder else network, has_pooler=not missing)

    def classifier(self) -> LoadedModel:
        config = self.config
        network, missing = self._weights(self._classifier_reader)
        if missing or any(
            not name.endswith(("SequenceClassification", "ImageClassification")) for name in config.architectures or ()
        ):
            raise DeferralError(f"{self.reference} is no trained classifier of whole inputs; use it as an --arch")
        if config.num_labels < 2 or config.problem_type not in (None, "single_label_classification"):
            raise DeferralError(f"{self.reference} doesn't choose one class from several, so it can't be a --base")
        name, layer = [each for each in network.named_modules() if isinstance(each[1], nn.Linear)][-1]
        if layer.out_features != config.num_labels:
            raise DeferralError(f"{self.reference} doesn't end in one linear layer, so it can't be a --base")
        network.set_submodule(name, nn.Identity())
        classes = unique_names([str(config.id2label[index]) for index in range(config.num_labels)])
        return LoadedModel(network, last_layer=layer, classes=classes)

    @property
    def _classifier_reader(self) -> Any:
        if type(self.config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
            return transformers.AutoModelForImageClassification
        return transformers.AutoModelForSequenceClassification

    def _weights(self, reader: Any) -> tuple[Any, list[str]]:
        """Returns the loaded network, and the names of the weights that the files lack."""
        network, found = self.read(reader, **_WEIGHTS, attn_implementation="eager", output_loading_info=True)
        network.config.use_cache = False
        return network.eval(), sorted(found["missing_keys"])

    @contextmanager
    def reading(self) -> Iterator[None]:
        # It would list the weights that it leaves unused, and `_weights` checks those that matter.
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except Exception as error:  # transformers, the hub's client and safetensors each raise their own.
            cause = " ".join(str(error).split())
            if "trust_remote_code" in cause:
                cause = "it needs code of its own, and Deferral never runs a repository's code"
            raise LoadError(f"can't load {self.reference}: {cause}") from error
