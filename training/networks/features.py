"""The features that heads read, which an encoder gives only some of: a table's fields, and a text's tokens."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers
from torch import nn

from model_store.inputs import InputSpec, RowSpec, TextSpec
from model_store.inputs.text import TOKENIZER_FILE
from training.networks.network import Columns, Layout, Network, SideBySide, text_spec
from training.networks.row_fields import RowFields
from training.networks.tabular import TableFeatures

_VOCABULARY = 16_000
# The tokenizer is part of a bundle, so a rare word, such as a customer's name, must stay in pieces.
_FEWEST_USES = 5
_UNKNOWN = "[UNK]"


def features_for_heads(spec: InputSpec, encoder: Network | None, sample: NDArray[np.float32] | None) -> Network:
    """Returns a network that has no head yet. `sample` is the fields of some training rows, if there are any."""
    layout, parts = (encoder and encoder.layout) or Layout(), list[nn.Module]()
    if sample is not None:
        assert isinstance(spec, RowSpec)
        table, width = table_features(spec, sample)
        layout, parts = layout._replace(table=width, fields=len(spec.fields)), [table, _fields(spec)]
    if text := text_spec(spec):
        layout = layout._replace(tokens=text.shape[0])
        parts.insert(len(parts) - bool(layout.fields), Columns(slice(layout.tokens)))
    if encoder is None:
        return Network(spec, SideBySide(*parts), nn.Identity(), None, layout=layout)
    beside = SideBySide(*parts) if parts else None
    return replace(encoder, head=nn.Identity(), schedule=None, beside=beside, layout=layout)


def table_features(spec: RowSpec, sample: NDArray[np.float32]) -> tuple[nn.Module, int]:
    """Returns the layers from an encoded row to its fields' features, and the width of those."""
    features = TableFeatures(spec, sample)
    return nn.Sequential(_fields(spec), features), features(torch.tensor(sample[:1])).shape[1]


def _fields(spec: RowSpec) -> nn.Module:
    return nn.Sequential(Columns(slice(None)), RowFields(spec))


def own_tokenizer(texts: Iterable[str]) -> TextSpec:
    """Returns a spec whose tokens are learnt from these texts, in whatever language, with nothing to download."""
    tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    trainer = trainers.BpeTrainer(
        vocab_size=_VOCABULARY, min_frequency=_FEWEST_USES, special_tokens=[_UNKNOWN], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return TextSpec().with_files({TOKENIZER_FILE: tokenizer.to_str().encode()})
