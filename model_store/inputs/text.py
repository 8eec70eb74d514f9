"""Texts: a string, which the bundle's own tokenizer turns into ids."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field, PositiveInt
from pydantic.json_schema import SkipJsonSchema
from tokenizers import Tokenizer

from model_store import table_format
from model_store.errors import InputError, InputTooLargeError
from model_store.inputs.kind import Body, InputKind, RawInput, SaveFile, Spec, Tensor

TOKENIZER_FILE = "tokenizer.json"
# Under the longest cell that a table of cases can hold.
MAX_CHARACTERS = 100_000
# A tokenizer reads all that it is given before it truncates. No language comes near this many characters a token.
_READ_FOR_EACH_TOKEN = 32
TINY_CHARACTERS = 500
_USUAL_TOKENS = 32
# About the fewest, in any script.
_BYTES_FOR_EACH_TOKEN = 3
# Most tokenizers drop a line break, and would run one text into the next.
_BETWEEN_TEXTS = " | "
_NO_TEXT = "-"


class TextSpec(Spec):
    """How a text becomes int32 [1 + max_tokens]: the count of its tokens, their ids, and then zeros.

    The count is negative if part of the text was cut off.
    """

    kind: Literal["text"] = "text"
    max_tokens: PositiveInt = 512  # With the prefix, and the marks that the tokenizer adds at each end.
    prefix: str = ""
    lower_case: bool = False
    truncation_side: Literal["right", "left"] = "right"  # "left" cuts off a long text's start, and keeps its end.
    tokenizer_sha256: str = ""  # So that two specs which read alike are equal, and no others.
    tokenizer_json: SkipJsonSchema[bytes] = Field(b"", exclude=True, repr=False)

    @property
    def dtype(self) -> type[np.generic]:
        return np.int32

    @property
    def file_names(self) -> tuple[str, ...]:
        return (TOKENIZER_FILE,)

    @property
    def shape(self) -> tuple[int, ...]:
        return (1 + self.max_tokens,)

    @property
    def features(self) -> tuple[()]:
        return ()

    def files(self) -> dict[str, bytes]:
        return {TOKENIZER_FILE: self.tokenizer_json}

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        content = files[TOKENIZER_FILE]
        digest = hashlib.sha256(content).hexdigest()
        return self.model_validate(self.model_dump() | {"tokenizer_json": content, "tokenizer_sha256": digest})

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        tokenizer = Tokenizer.from_buffer(self.tokenizer_json)
        # The file may have settings of its own, which are not those that the model is used with.
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_tokens, direction=self.truncation_side)
        return tokenizer

    def encode(self, raw: RawInput) -> NDArray[np.int32]:
        most = _READ_FOR_EACH_TOKEN * self.max_tokens
        read = checked_text(raw)[:most] if self.truncation_side == "right" else checked_text(raw)[-most:]
        text = self.prefix + read
        tokens = self._tokenizer.encode(text.lower() if self.lower_case else text)
        ids, row = tokens.ids, np.zeros(self.shape, np.int32)
        row[1 : 1 + len(ids)] = ids
        row[0] = -len(ids) if tokens.overflowing or len(read) < len(raw) else len(ids)
        return row

    def joined(self, texts: Sequence[str]) -> str:
        """Returns a row's texts as one, in an order that leaves each its share of the tokens.

        Long ones go after the others. Of several, all but the last are split at their share, and end after it.
        """
        present = [text for text in texts if text]
        share = _BYTES_FOR_EACH_TOKEN * self.max_tokens // max(1, len(present))
        short = [text for text in present if len(text.encode()) <= share]
        long = [text for text in present if text not in short]
        starts = [_start(text, share) for text in long[:-1]]
        parts = [*short, *starts, *long[-1:], *(text[len(start) :] for text, start in zip(long, starts, strict=False))]
        if self.truncation_side == "left":
            return _BETWEEN_TEXTS.join(reversed(parts))[-MAX_CHARACTERS:] or _NO_TEXT
        return _BETWEEN_TEXTS.join(parts)[:MAX_CHARACTERS] or _NO_TEXT

    def encode_if_tiny(self, raw: RawInput) -> Tensor | None:
        return self.encode(raw) if len(raw) <= TINY_CHARACTERS else None

    def truncated(self, encoded: Tensor) -> bool:
        return bool(encoded[0] < 0)

    def identity(self, raw: RawInput) -> bytes:
        return checked_text(raw).strip().encode()

    def blank(self) -> Tensor:
        """Returns a text of a usual length, since a service times its model on this."""
        return self.encode("a " * _USUAL_TOKENS)

    def noise(self, rows: int, random: np.random.Generator) -> Tensor:
        batch = random.integers(self._tokenizer.get_vocab_size(), size=(rows, *self.shape), dtype=np.int32)
        batch[:, 0] = random.integers(min(_USUAL_TOKENS, self.max_tokens), size=rows) + 1
        return batch


def _start(text: str, most_bytes: int) -> str:
    start = text.encode()[:most_bytes].decode(errors="ignore")
    return start.rpartition(" ")[0] or start


def checked_text(text: str, what: str = "the text") -> str:
    if len(text) > MAX_CHARACTERS:
        raise _too_long(what)
    if not text or text.isspace():
        raise InputError(f"{what} is empty")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{what} has half of a surrogate pair, which is no character") from None
    return text


def _too_long(what: str = "the text") -> InputTooLargeError:
    return InputTooLargeError(f"{what} is too long: the limit is {MAX_CHARACTERS:,} characters")


class TextKind(InputKind[str]):
    name = "text"
    expected = 'a text, sent as JSON {"text": "…"} or as the body, in UTF-8'
    batch_rows = 1024  # They run in groups of one length, which many rows fill better.
    bare_media_type = "text/plain"

    json_field = "text"
    json_type = str
    json_shape = '"…"'
    json_schema: ClassVar = {"type": "string", "minLength": 1, "maxLength": MAX_CHARACTERS}
    json_example = "My new card hasn't arrived yet."

    def from_json(self, value: str) -> str:
        return checked_text(value)

    def from_file(self, content: bytes) -> str:
        if len(content) > 4 * (MAX_CHARACTERS + 1):  # UTF-8 takes up to four bytes for each.
            raise _too_long()
        try:
            return checked_text(content.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise self.refusal() from None

    def stored(self, raw: str) -> bytes:
        return raw.encode()

    def restored(self, content: bytes) -> str:
        return content.decode()

    def as_request(self, raw: str) -> Body:
        return Body(orjson.dumps({self.json_field: raw}), "application/json")

    def for_reviewer(self, raw: str) -> Body:
        return self.as_request(raw)

    def columns(self, example: str) -> list[str]:
        return [table_format.TEXT]

    def cells(self, raw: str, columns: Sequence[str], save: SaveFile) -> list[object]:
        return [raw]
