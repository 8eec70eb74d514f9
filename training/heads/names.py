"""A text's likeness to each class's name and description, which needs no example of the class."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from model_store.spelling import fold
from training.heads.head import Head, Scaling, Setting, Task, dense_layer
from training.networks.network import Layout, Network, text_spec
from training.networks.round_memory import kept

_WORD_BREAK = re.compile(r"_+|(?<=[a-z])(?=[A-Z])")
_LETTERS = re.compile(r"[^\W\d_]+")
# They answer a question that the encoder isn't told.
_SAYING_NOTHING = {"yes", "no", "true", "false", *"abcdefghijklmnopqrstuvwxyz"}


class Examples(NamedTuple):
    """Rows that a blend learns from beside the data's, and is never scored on."""

    features: Tensor
    labels: Tensor


class Names(Head):
    reads = ("published",)
    needs = "texts, and a pretrained --arch"

    def can_read(self, layout: Layout) -> bool:
        return bool(layout.published and layout.tokens)

    def fit(self, task: Task, features: Tensor, labels: Tensor, settings: Sequence[Setting]) -> Iterator[nn.Module]:
        assert task.class_embeddings is not None
        yield likeness(task.layout, task.class_embeddings, features)


def likeness(layout: Layout, classes: Tensor, sample: Tensor, scale: float = 1) -> nn.Module:
    """Returns the layer from features to `scale` times each class's cosine, once they are centred on the `sample`.

    `classes` is as `class_embeddings` gives it.
    """
    # Names are centred on each other, since they have more in common with each other than with any text.
    names = nn.functional.normalize((classes - classes.mean(0))[:, layout.columns("published")])
    return nn.Sequential(Scaling(layout, ["published"], sample), dense_layer(scale * names.T, torch.zeros(len(names))))


def first_examples(network: Network, texts: Sequence[str], sample: Tensor) -> Examples | None:
    """Returns each class's text as a row of that class, moved to lie among the `sample`, if the texts can serve so."""
    if not ((layout := network.layout) and layout.published and layout.tokens and have_meaning(texts)) or layout.table:
        return None
    embeddings = class_embeddings(network, texts)
    moved = embeddings - embeddings.mean(0) + sample[:, : layout.dense].mean(0)
    return Examples(torch.cat([moved, _encoded(network, texts).float()], 1), torch.arange(len(texts)))


def class_texts(classes: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    """Returns what an encoder reads for each class: its name as words, and any description."""
    described, texts = {fold(name): text for name, text in descriptions.items()}, []
    for name in classes:
        words, description = _WORD_BREAK.sub(" ", name).strip() or name, described.get(fold(name))
        texts.append(f"{words}: {description}" if description and _meaning(words) else description or words)
    return texts


def have_meaning(texts: Sequence[str]) -> bool:
    """Returns whether words tell most classes apart, as they don't for 0 and 1, yes and no, or class_1 and class_2."""
    return 2 * len(set(filter(None, map(_meaning, texts)))) > len(texts)


@torch.no_grad()
def class_embeddings(network: Network, texts: Sequence[str]) -> Tensor:
    """Returns the backbone's output for each class's text."""
    backbone = network.backbone.eval()
    embeddings: Tensor = kept(("classes", backbone, *texts), lambda: backbone(_encoded(network, texts)))
    return embeddings


def _encoded(network: Network, texts: Sequence[str]) -> Tensor:
    spec = text_spec(network.spec)
    assert spec is not None
    return torch.from_numpy(np.stack(list(map(spec.encode, texts))))


def _meaning(text: str) -> tuple[str, ...]:
    return tuple(word for word in _LETTERS.findall(text.casefold()) if word not in _SAYING_NOTHING)
