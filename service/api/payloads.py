"""Finds the inputs in a request's body, which may be a bare image, a multipart form or JSON."""

import codecs
from collections.abc import Sequence
from typing import Any

import orjson
import pybase64
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from model_store.errors import InputTooLargeError
from model_store.inputs import RawInput
from service.errors import InvalidError, MalformedError

_SHAPES = 'JSON must be {"image": "<base64>"} or {"features": {"name": value}}'
MAX_BATCH = 256
_MAX_PARTS = 300
_MAX_JSON_VALUES = 1_000_000
_SLICE_BYTES = 256 * 1024


def single_input(content_type: str, body: bytes) -> RawInput:
    if not body:
        raise MalformedError("the body is empty: send an image, a multipart field `file`, or JSON")
    if content_type[:10].lower() == "multipart/":
        files = _files(content_type, body)
        if len(files) != 1:
            raise InvalidError(f"the form must have one field named `file`, and has {len(files)}")
        return files[0]
    # The content decides, since curl calls any body a form. No image format starts with a bracket.
    start = body[:256].removeprefix(codecs.BOM_UTF8)
    if start.lstrip()[:1] in (b"{", b"[") or ("json" in content_type and start.isascii()):
        return _json_input(_parse_json(body))
    return body


def batch_inputs(content_type: str, body: bytes) -> Sequence[RawInput | InvalidError]:
    if content_type[:10].lower() == "multipart/":
        return _within_limit(_files(content_type, body))
    match _parse_json(body):
        case {"inputs": list(documents), **others} if not others:
            return [_json_input_or_error(document) for document in _within_limit(documents)]
    raise InvalidError('send {"inputs": […]}, with no other field, or a multipart form with several fields `file`')


def _within_limit(inputs: list[Any]) -> list[Any]:
    if not inputs:
        raise InvalidError("the batch has no inputs; in a form, name each field `file`")
    if len(inputs) > MAX_BATCH:
        raise InputTooLargeError(f"the batch is too long: the limit is {MAX_BATCH} inputs")
    return inputs


def _json_input_or_error(document: object) -> RawInput | InvalidError:
    try:
        return _json_input(document)
    except InvalidError as error:
        return error


def _json_input(document: object) -> RawInput:
    match document:
        case {"image": str(text), **others} if not others:
            return _from_base64(text)
        case {"features": dict(features), **others} if not others:
            return features
    raise InvalidError(f"{_SHAPES}, with no other field; c0 goes in the query, as ?c0=")


def _parse_json(body: bytes) -> Any:
    if len(body) > _MAX_JSON_VALUES:
        _check_values(body)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None


def _check_values(body: bytes) -> None:
    """Parsed, a two-byte value takes up to a hundred, and orjson holds the GIL until it has built them all.

    Each value follows a comma or an opening bracket. Counting those by the slice lets other requests run meanwhile.
    """
    values = 0
    for start in range(0, len(body), _SLICE_BYTES):
        piece = body[start : start + _SLICE_BYTES]
        values += sum(piece.count(mark) for mark in b",[{" if mark in piece)
        if values > _MAX_JSON_VALUES:
            raise InputTooLargeError(f"the JSON has too many values: the limit is {_MAX_JSON_VALUES:,}")


def _from_base64(text: str) -> bytes:
    if text.startswith("data:"):
        text = text.partition(",")[2]
    try:
        encoded = text.encode("ascii")
        for space in (b" ", b"\t", b"\r", b"\n"):  # Quicker than `translate`, above all when there are none.
            encoded = encoded.replace(space, b"")
        return pybase64.b64decode(encoded, validate=True)
    except ValueError:
        raise InvalidError("`image` is not valid base64") from None


def _files(content_type: str, body: bytes) -> list[bytes]:
    """The parts named `file`, whatever type they claim and whether or not they have a file name."""
    parts: list[Field | File] = []

    def keep(part: Any) -> None:
        parts.append(part)
        if len(parts) > _MAX_PARTS:
            raise InputTooLargeError(f"the form has too many parts: the limit is {MAX_BATCH} inputs")

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    try:
        parser = FormParser(
            "multipart/form-data", keep, keep, boundary=boundary, config={"MAX_MEMORY_FILE_SIZE": len(body)}
        )
        parser.write(body)
        parser.finalize()
    except FormParserError:
        raise MalformedError("the body is not valid multipart/form-data") from None
    return [_content(part) for part in parts if part.field_name == b"file"]


def _content(part: Field | File) -> bytes:
    if isinstance(part, Field):
        return part.value or b""
    part.file_object.seek(0)
    return part.file_object.read()
