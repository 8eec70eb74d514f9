"""A text model, read as its library reads it: its tokenizer and limit, and how its tokens become one embedding."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn

from model_store.errors import DeferralError
from model_store.inputs import TextSpec
from model_store.inputs.text import TOKENIZER_FILE
from training.networks.hugging_face.comparison import compare_texts
from training.networks.hugging_face.repository import LoadedModel, Repository
from training.networks.pretrained import Pretrained, TextBackbone

# Attention's time and memory grow with the square of this.
_MOST_TOKENS = 512
_INNER_DEPTH = 2 / 3  # Of the layers.
# They were trained with a prefix, which only their model cards mention.
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")

# The mask is [N, tokens, 1], with one run of ones in each row.
_POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: (tokens * (mask - nn.functional.pad(mask[:, :-1], (0, 0, 1, 0))).relu()).sum(1),
    "mean": lambda tokens, mask: (tokens * (mask / mask.sum(1, keepdim=True))).sum(1),
    "max": lambda tokens, mask: tokens.masked_fill(mask == 0, -1e4).amax(1),
    "lasttoken": lambda tokens, mask: (tokens * (mask - nn.functional.pad(mask[:, 1:], (0, 0, 0, 1))).relu()).sum(1),
}


class _Pooling(NamedTuple):
    mode: str = "mean"
    normalises: bool = False
    skipped: int = 0  # The prompt's tokens, where they are left out.
    width: int | None = None  # Only this many of the embedding's first numbers are kept.


class _Pooled(nn.Module):
    """The mean of an inner layer's tokens, and then the embedding that the model is published with."""

    def __init__(self, network: Any, pooling: _Pooling) -> None:
        super().__init__()
        self.network, self.pooling = network, pooling

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        output, pooling = self.network(input_ids=ids, attention_mask=mask, output_hidden_states=True), self.pooling
        tokens, inner = output.last_hidden_state, output.hidden_states[int(_INNER_DEPTH * len(output.hidden_states))]
        if pooling.skipped:
            # The last token always counts, so that a row which only fills up a batch gives no NaN.
            first = (mask.sum(1, keepdim=True) - 1).clamp(max=pooling.skipped)
            mask = mask * (torch.arange(mask.shape[1], device=mask.device) >= first)
        embedding = _POOLINGS[pooling.mode](tokens, mask[:, :, None].float())
        embedding = nn.functional.normalize(embedding) if pooling.normalises else embedding
        return torch.cat([_POOLINGS["mean"](inner, mask[:, :, None].float()), embedding[:, : pooling.width]], 1)


class _BeforeLastLayer(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        embedding: Tensor = self.network(input_ids=ids, attention_mask=mask).logits
        return embedding


def text_model(repository: Repository, model: LoadedModel) -> Pretrained:
    tokenizer = repository.read(transformers.AutoTokenizer)
    if not tokenizer.is_fast or len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise DeferralError(f"{repository.reference} has no tokenizer that the tokenizers library can run")
    if getattr(model.network.config, "pad_token_id", None) is None:
        model.network.config.pad_token_id = len(tokenizer) - 1  # A decoder's classifier takes no batch without one.
    if model.last_layer is not None:
        return _classifier(repository, model, tokenizer)
    if (published := repository.sentence_transformer()) is not None:
        return _sentence_encoder(repository, model, published)
    return _plain_encoder(repository, model, tokenizer)


def _classifier(repository: Repository, model: LoadedModel, tokenizer: Any) -> Pretrained:
    spec = _spec(model, tokenizer, tokenizer.model_max_length, tokenizer.truncation_side)
    backbone = TextBackbone(_BeforeLastLayer(model.network), model.network.config.pad_token_id).eval()
    ours = Pretrained(repository.reference, spec, backbone, model.last_layer, model.classes, "classifier")
    pipeline = repository.pipeline("text-classification", tokenizer=tokenizer)

    def logits(text: str) -> Any:
        return pipeline.forward(pipeline.preprocess(text, truncation=True, max_length=spec.max_tokens))["logits"][0]

    compare_texts(ours, tokenizer, "transformers", logits)
    return ours


def _plain_encoder(repository: Repository, model: LoadedModel, tokenizer: Any) -> Pretrained:
    spec = _spec(model, tokenizer, tokenizer.model_max_length, tokenizer.truncation_side, _e5_prefix(repository))
    ours = _encoder(repository, model, spec, _Pooling())

    def mean(text: str) -> Any:
        tokens = tokenizer(spec.prefix + text, truncation=True, max_length=spec.max_tokens, return_tensors="pt")
        return model.network(**tokens).last_hidden_state[0].mean(0)

    compare_texts(ours, tokenizer, "transformers", mean)
    return ours


def _sentence_encoder(repository: Repository, model: LoadedModel, published: Any) -> Pretrained:
    """Returns an encoder like the SentenceTransformer `published`, which is asked since its files vary in form."""
    steps, tokenizer = {type(each).__name__: each for each in published}, published.tokenizer
    stated = steps["Pooling"].pooling_mode if "Pooling" in steps else "no step"
    if (mode := stated if isinstance(stated, str) else " and ".join(stated)) not in _POOLINGS:
        raise DeferralError(f"{repository.reference} pools its tokens by {mode}, which Deferral can't")
    own_prompt = published.prompts.get(published.default_prompt_name)
    prefix = own_prompt or _e5_prefix(repository)
    with repository.reading():
        tokens = published.preprocess(["a"], prompt=prefix)
    # That call left its settings in the tokenizer, wherever they came from.
    cut = tokenizer.backend_tokenizer.truncation or {"max_length": _MOST_TOKENS, "direction": tokenizer.truncation_side}
    spec = _spec(model, tokenizer, cut["max_length"], cut["direction"], prefix)
    skipped = 0 if steps["Pooling"].include_prompt else int(tokens.get("prompt_length", 0))
    ours = _encoder(repository, model, spec, _Pooling(mode, "Normalize" in steps, skipped, published.truncate_dim))
    options: dict[str, Any] = {"prompt": prefix} if prefix and not own_prompt else {}
    if spec.max_tokens == _positions(model.network):  # The limit may be Deferral's, and lower than the model's.
        limit = {"truncation": True, "max_length": spec.max_tokens}
        options["processing_kwargs"] = {"text": limit, "common": limit}

    def embedding(text: str) -> Any:
        return published.encode(text, convert_to_tensor=True, show_progress_bar=False, **options)

    compare_texts(ours, tokenizer, "sentence-transformers", embedding)
    return ours


def _encoder(repository: Repository, model: LoadedModel, spec: TextSpec, pooling: _Pooling) -> Pretrained:
    backbone = TextBackbone(_Pooled(model.network, pooling), model.network.config.pad_token_id).eval()
    # The weights alone don't say how they are pooled.
    return Pretrained(
        repository.reference, spec, backbone, None, (), f"inner, {pooling}", model.network.config.hidden_size
    )


def _spec(model: LoadedModel, tokenizer: Any, limit: int, side: Any, prefix: str = "") -> TextSpec:
    spec = TextSpec(max_tokens=min(limit, _positions(model.network)), prefix=prefix, truncation_side=side)
    return spec.with_files({TOKENIZER_FILE: tokenizer.backend_tokenizer.to_str().encode()})


def _positions(network: Any) -> int:
    """Returns how many tokens a network takes. RoBERTa and its like count positions from after their padding id."""
    positions = getattr(network.config, "max_position_embeddings", _MOST_TOKENS)
    skipped = getattr(getattr(network.base_model, "embeddings", None), "padding_idx", -1) + 1
    return min(_MOST_TOKENS, positions - skipped) if positions > 0 else _MOST_TOKENS


def _e5_prefix(repository: Repository) -> str:
    return "query: " if _E5.fullmatch(re.split("[:/]", repository.reference.rstrip("/"))[-1]) else ""
