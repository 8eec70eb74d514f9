"""Published networks, in the one form that every source gives them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import ImageSpec, TextSpec
from model_store.spelling import fold, tidy

# How many run at once, with their padding. A step of training has few texts, so there it takes less to pad little.
_TOKENS, _TOKENS_IN_TRAINING, _TOKENS_ON_CUDA = 768, 384, 16_384
# For checking that two ways of reading a text agree.
SAMPLE_TEXTS = ("My new card hasn't arrived yet.", " WHY was I charged £12.50\ttwice?\n\nÇa va, 你好 🙂 ")


@dataclass(frozen=True)
class Pretrained:
    """A published classifier, taken apart into the embedding and the layer that turns it into logits."""

    name: str
    spec: ImageSpec | TextSpec  # For images, with the centre crop that it was published with.
    backbone: nn.Module
    classifier: nn.Linear | None  # None unless this one layer gives the published logits.
    classes: tuple[str, ...]
    variant: str = ""  # What else shapes the embedding, where one set of weights can give several.
    inner: int = 0  # How many of the embedding's first numbers come before the published one, as a Layout has them.

    def width(self) -> int:
        try:
            with torch.no_grad():
                return int(self.backbone(torch.from_numpy(self.spec.blank()[None])).shape[1])
        except (RuntimeError, AssertionError, ValueError) as error:
            inputs = f"{self.spec.width} px images" if isinstance(self.spec, ImageSpec) else "a text by itself"
            raise DeferralError(f"{self.name} can't take {inputs}: {error}") from error

    def key(self) -> str:
        """Returns the key of its cached features, which covers the weights because those behind a name can change."""
        digest = hashlib.sha256(self.variant.encode())
        for tensor in self.backbone.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        return f"{self.name}:{digest.hexdigest()}"


class TextBackbone(nn.Module):
    """The layers from texts, as TextSpec encodes them, to embeddings.

    `encoder` takes ids and a mask, each int64 [N, tokens].
    """

    def __init__(self, encoder: nn.Module, padding_id: int) -> None:
        super().__init__()
        self.trimmed = _Trimmed(encoder, padding_id)

    def forward(self, texts: Tensor) -> Tensor:
        tokens = _TOKENS_ON_CUDA if texts.is_cuda else _TOKENS_IN_TRAINING if self.training else _TOKENS
        groups = list(_alike_in_length(texts[:, 0].abs().cpu().numpy(), tokens))
        return torch.cat([self._to_longest(texts[rows]) for rows in groups])[np.concatenate(groups).argsort()]

    def _to_longest(self, texts: Tensor) -> Tensor:
        embeddings: Tensor = self.trimmed(texts[:, : 1 + max(1, int(texts[:, 0].abs().max()))])
        return embeddings


def _alike_in_length(lengths: NDArray[np.int32], tokens: int) -> Iterator[NDArray[np.intp]]:
    """Yields groups of rows, the longest first, that each come to about so many tokens once they are padded."""
    left = np.argsort(-lengths, kind="stable")
    while len(left):
        group, left = np.split(left, [max(1, tokens // max(1, lengths[left[0]]))])
        yield group


class _Trimmed(nn.Module):
    """A text encoder that takes any number of columns, and is what gets exported."""

    def __init__(self, encoder: nn.Module, padding_id: int) -> None:
        super().__init__()
        self.encoder, self.padding_id = encoder, padding_id

    def forward(self, texts: Tensor) -> Tensor:
        # A row of zeros, which fills up a batch, is read as one token, so that it gives no NaN.
        counts, ids = texts[:, :1].long().abs().clamp(min=1), texts[:, 1:].long()
        mask = torch.arange(ids.shape[1], device=ids.device) < counts
        embeddings: Tensor = self.encoder(torch.where(mask, ids, self.padding_id), mask.long())
        return embeddings


def unique_names(names: Sequence[str]) -> tuple[str, ...]:
    """Returns the names, with its index after each one that repeats, as ImageNet's "crane" does."""
    counts = Counter(map(fold, names))
    return tuple(tidy(name) + (f" ({index})" if counts[fold(name)] > 1 else "") for index, name in enumerate(names))
