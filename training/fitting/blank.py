"""A bundle that has learnt nothing and defers everything, so that a service can collect answers from its first day.

One of texts guesses its label from the classes' names, for when no expert answers.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch

from model_store.blank import publish_constant
from model_store.bundle import MODEL_FILE, Bundle
from model_store.inputs.blank import BLANK_SPECS
from model_store.manifest import GUESSED_BY, REFIT_FLAGS, FittedExpert, Manifest
from model_store.store import Store
from training.config import FitConfig
from training.export.onnx_file import check_export, export_network
from training.gain.gain_head import GainHead
from training.gain.rules import GainRule
from training.heads.names import class_embeddings, class_texts, have_meaning, likeness
from training.input_kinds import TRAINING_KINDS
from training.losses import LOSSES
from training.losses.loss import Estimates
from training.networks import Network, text_network
from training.networks.network import LoadError

# From cosines to logits. Centred as they are, the least log loss on intents came at 7 to 14, for 2 to 77 classes.
_SCALE = 10
_CHECKED_TEXTS = 4


def publish_blank(config: FitConfig, kind: str, store: Store, name: str, notify: Callable[[str], None]) -> Bundle:
    """Publishes a blank bundle with the config's classes. The rest is checked now, and kept for the first refit."""
    assert config.data is not None
    config.check_kind(kind)
    classes, texts = config.data.classes, class_texts(config.data.classes, config.data.descriptions)
    flags = config.model_dump(mode="json", exclude_unset=True, exclude={"data": {"data"}})
    arch = _guessing_arch(config, texts, notify) if kind == "text" else None
    network = _encoder(arch, len(classes)) if arch else None
    manifest = Manifest(
        classes=classes,
        input=network.spec if network else BLANK_SPECS[kind](),
        c0=config.c0,
        calibrated=False,
        expert=FittedExpert(kind="none"),
        recipe={"data": None, REFIT_FLAGS: flags} | ({GUESSED_BY: arch} if arch else {}),
    )
    if network is None:
        return publish_constant(store, name, manifest)
    with tempfile.TemporaryDirectory() as folder:
        _export_guess(network, texts, path := Path(folder) / MODEL_FILE)
        notify(f"Where no expert answers, its label is a guess from the classes' names, by {arch}.")
        return store.publish(name, path, manifest)


def _guessing_arch(config: FitConfig, texts: Sequence[str], notify: Callable[[str], None]) -> str | None:
    """Returns the encoder to guess with, or None if the config has heads with none or the names say nothing."""
    if config.head and not config.arch:
        return None
    if not have_meaning(texts):
        notify("The classes' names don't say what a text is about, so it won't guess. --classes can describe them.")
        return None
    return config.arch or TRAINING_KINDS["text"].default_arch


def _encoder(arch: str, classes: int) -> Network:
    try:
        return text_network(arch, classes, defer_logit=False, freeze=True)
    except LoadError as error:
        offline = TRAINING_KINDS["text"].offline_flags
        raise LoadError(f"{str(error).rstrip('.')}. {offline} needs no download, and makes no guess") from error


class _AlwaysDefer(GainRule):
    """The rule of a guess. Nothing has measured how often that is right, so it claims no confidence at all."""

    def forward(self, embeddings: torch.Tensor, read_out: Estimates) -> Estimates:
        none = torch.zeros_like(read_out.confidence)
        return Estimates(read_out.probabilities, none, none + 1, 1 - none)


@torch.no_grad()
def _export_guess(network: Network, texts: Sequence[str], path: Path) -> None:
    assert network.layout is not None
    classes = class_embeddings(network, texts)
    # With no texts to centre a text on, the names stand in for them.
    head = GainHead(likeness(network.layout, classes, classes, _SCALE), LOSSES["plain"], 0, _AlwaysDefer())
    export_network(network, head, path)
    checked = [*texts, *texts][:_CHECKED_TEXTS]
    expected = head.forward(class_embeddings(network, checked)).scores()
    check_export(path, np.stack(list(map(network.spec.encode, checked))), expected)
