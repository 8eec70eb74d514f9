"""The cost of a call to a language model: an estimate and a worst case beforehand, and the provider's count after."""

import logging
import unicodedata
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from model_store.inputs import KINDS, Input
from model_store.remote.answers import ExpertOptions, Quote, Usage
from model_store.remote.client import value_at

log = logging.getLogger(__name__)

# An answer takes about 15. The rest is for a model that reasons first.
OUTPUT_TOKENS = 2048
# For estimates, until the server has counted some.
_BYTES_A_TOKEN, _IMAGE_TOKENS, _INPUT_BYTES, _ANSWER_TOKENS = 3.5, 1000, 350, 15
_NEWEST_WEIGHT = 0.1
# For a chat template's own words, and a system prompt that a server may add.
_TEMPLATE_TOKENS = 256
# Providers count an image in ways of their own. The dearest known, gpt-4o-mini's, gives up to 48,169.
_MOST_IMAGE_TOKENS = 50_000
_MOST_COUNTED = 10**8


class TokenPrices(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    input: float = Field(ge=0, le=1e6)
    output: float = Field(ge=0, le=1e6)
    cached_input: float | None = Field(None, ge=0, le=1e6)

    def of(self, input_tokens: float, output_tokens: float, cached_tokens: float = 0) -> float:
        discount = 0 if self.cached_input is None else cached_tokens * (self.input - self.cached_input)
        return (input_tokens * self.input - discount + output_tokens * self.output) / 1e6


class PaidByToken(ExpertOptions):
    """The options of an expert that is a language model."""

    price_per_million: TokenPrices | None = None

    @property
    def lacks_prices(self) -> bool:
        return self.price_per_million is None

    @property
    def is_paid_by_use(self) -> bool:
        return self.price_per_million is not None and self.price_per_million.of(1, 1) > 0


class PromptSize(NamedTuple):
    """The text and the images in a prompt, or in a part of one."""

    text_bytes: float
    images: float = 0

    @classmethod
    def of(cls, asked: Input) -> "PromptSize":
        context = _length(asked.context or b"")
        if asked.kind is KINDS["image"]:
            return cls(context, 1)
        return cls(context + _length(asked.for_reviewer().content))


class CostEstimator:
    """One model's costs, learnt from each bill: estimates follow recent calls, and the worst case covers them all."""

    def __init__(self, prices: TokenPrices, output_limit: int) -> None:
        self._prices, self._output_limit = prices, output_limit
        self._fixed_bytes = 0
        self._usual: _BilledCall | None = None
        self._excess = 0.0

    def set_fixed_part(self, sent_every_time: bytes) -> None:
        self._fixed_bytes = _length(sent_every_time)

    def quote(self, size: PromptSize | None, output_limit: int | None = None) -> Quote:
        """Returns the cost of a call of this size or, with none, of one like the recent ones."""
        usual = self._usual
        size = size or (PromptSize(usual.text_bytes, usual.images) if usual else PromptSize(_INPUT_BYTES))
        worst_case = self._bound(size, output_limit) + self._excess
        tokens = self._guessed_tokens(size)
        if usual is None:
            return Quote(min(self._prices.of(tokens, _ANSWER_TOKENS), worst_case), worst_case)
        share = tokens / self._guessed_tokens(PromptSize(usual.text_bytes, usual.images))
        return Quote(min(share * usual.input_money + usual.output_money, worst_case), worst_case)

    def usage(self, counts: Any, size: PromptSize, output_limit: int | None = None) -> Usage | None:
        """Returns the tokens and money in a reply's `usage`, if it has counted any, and learns from them."""
        prompt, completion, total, cached = (
            count if isinstance(count := value_at(counts, name), int) and 0 <= count <= _MOST_COUNTED else None
            for name in ("prompt_tokens", "completion_tokens", "total_tokens", "prompt_tokens_details.cached_tokens")
        )
        if not prompt:
            return None
        # Some leave a model's thinking out of the completion's count, though not out of the total or the bill.
        output = max(completion or 0, (total or 0) - prompt)
        billed = _BilledCall(*size, self._prices.of(prompt, 0, min(cached or 0, prompt)), self._prices.of(0, output))
        self._usual = self._usual.moved_towards(billed) if self._usual else billed
        money = billed.input_money + billed.output_money
        if (excess := money - self._bound(size, output_limit)) > self._excess + 1e-12:
            self._excess = excess
            message = "a call was billed for %d input and %d output tokens, more than its prompt and limit allow"
            log.warning(f"{message}; later calls reserve that much more of a cap", prompt, output)
        return Usage(prompt, output, money)

    def _bound(self, size: PromptSize, output_limit: int | None) -> float:
        """Returns the most that a call should cost, since no tokenizer makes more than one token of a byte."""
        tokens = _TEMPLATE_TOKENS + self._fixed_bytes + size.text_bytes + size.images * _MOST_IMAGE_TOKENS
        return self._prices.of(tokens, output_limit or self._output_limit)

    def _guessed_tokens(self, size: PromptSize) -> float:
        return (self._fixed_bytes + size.text_bytes) / _BYTES_A_TOKEN + size.images * _IMAGE_TOKENS


class _BilledCall(NamedTuple):
    text_bytes: float
    images: float
    input_money: float
    output_money: float

    def moved_towards(self, newest: "_BilledCall") -> "_BilledCall":
        return _BilledCall(*(old + _NEWEST_WEIGHT * (new - old) for old, new in zip(self, newest, strict=True)))


def _length(text: bytes) -> int:
    """Returns the most bytes that a tokenizer may see. Some normalise first, which can make one character eighteen."""
    return len(text) if text.isascii() else max(len(text), len(unicodedata.normalize("NFKC", text.decode()).encode()))
