"""Two text encoders as one. A bundle has one tokenizer, so the second reads a translation of the first one's tokens."""

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import TextSpec
from training.networks.pretrained import SAMPLE_TEXTS, Pretrained, TextBackbone


def paired(first: Pretrained, second: Pretrained) -> Pretrained:
    """Returns the encoder that gives the embeddings of both."""
    if not (isinstance(first.spec, TextSpec) and isinstance(second.spec, TextSpec)):
        raise DeferralError(f"only text encoders can be paired, and {first.name} or {second.name} takes images")
    assert isinstance(first.backbone, TextBackbone)
    assert isinstance(second.backbone, TextBackbone)
    translation = Translation(first.spec, second.spec)
    if not translation.agrees(first.spec, second.spec):
        raise DeferralError(
            f"{first.name} and {second.name} can't be paired, since they split a text into different tokens."
            " Only the second may take a prefix, as E5 does"
        )
    most_tokens = min(first.spec.max_tokens, second.spec.max_tokens - translation.added)
    spec = TextSpec(**first.spec.model_dump() | {"max_tokens": most_tokens}).with_files(first.spec.files())
    one, other = first.backbone.trimmed, second.backbone.trimmed
    both = EncoderPair(one.encoder, other.encoder, translation, first.inner, second.inner)
    name, variant = f"{first.name}+{second.name}", f"{first.variant}, {second.variant}"
    backbone = TextBackbone(both, one.padding_id).eval()
    return Pretrained(name, spec, backbone, None, (), variant, first.inner + second.inner)


class Translation(nn.Module):
    """The layer from one tokenizer's ids to another's, which has the same pieces under other numbers."""

    table: Tensor
    start: Tensor  # The target's opening mark and its prefix, which take the place of the source's mark.

    def __init__(self, source: TextSpec, target: TextSpec) -> None:
        super().__init__()
        pieces, numbers = (Tokenizer.from_buffer(each.tokenizer_json).get_vocab() for each in (source, target))
        table = torch.zeros(max(pieces.values()) + 1, dtype=torch.int64)
        table[list(pieces.values())] = torch.tensor([numbers.get(piece, 0) for piece in pieces])
        frame = _ids(target, "a")[0]
        table[_ids(source, "a")[0, -1]] = frame[-1]  # The closing marks may be spelt differently.
        self.register_buffer("table", table)
        self.register_buffer("start", frame[:-2])
        self.added = len(self.start) - 1

    def forward(self, ids: Tensor) -> Tensor:
        return torch.cat([self.start.expand(ids.shape[0], -1), self.table[ids][:, 1:]], 1)

    def agrees(self, source: TextSpec, target: TextSpec) -> bool:
        """Returns whether it turns the tokens that one spec gives into those of the other, on sample texts."""
        return all(torch.equal(self(_ids(source, text)), _ids(target, text)) for text in SAMPLE_TEXTS)


class EncoderPair(nn.Module):
    """Two encoders side by side, with both inner embeddings before both published ones, as a Layout has them."""

    def __init__(
        self, first: nn.Module, second: nn.Module, translation: Translation, first_inner: int, second_inner: int
    ) -> None:
        super().__init__()
        self.first, self.second, self.translation = first, second, translation
        self._inner = first_inner, second_inner

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        longer_mask = nn.functional.pad(mask, (self.translation.added, 0), value=1)
        outputs = self.first(ids, mask), self.second(self.translation(ids), longer_mask)
        inner, published = zip(
            *((each[:, :width], each[:, width:]) for each, width in zip(outputs, self._inner, strict=True)), strict=True
        )
        return torch.cat([*inner, *published], 1)


def _ids(spec: TextSpec, text: str) -> Tensor:
    encoded = torch.from_numpy(spec.encode(text)).long()
    return encoded[None, 1 : 1 + abs(int(encoded[0]))]
