"""Finds the inputs in a request's body, which may be a bare image, a multipart form or JSON."""

import binascii
from collections.abc import Sequence
from typing import Any

import orjson
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from model_store.errors import InputTooLargeError
from model_store.inputs import RawInput
from service.errors import InvalidError, MalformedError

_SHAPES = 'JSON must be {"image": "<base64>"} or {"features": {"name": value}}'
MAX_BATCH = 256
_MAX_PARTS = 300


def single_input(content_type: str, body: bytes) -> RawInput:
    if not body:
        raise MalformedError("the body is empty: send an image, a multipart field `file`, or JSON")
    if content_type[:10].lower() == "multipart/":
        files = _files(content_type, body)
        if len(files) != 1:
            raise InvalidError(f"the form must have one field named `file`, and has {len(files)}")
        return files[0]
    # The content decides, since curl calls any body a form. No image format starts with a bracket.
    if body[:256].lstrip()[:1] in (b"{", b"[") or ("json" in content_type and body[:256].isascii()):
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
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise MalformedError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None


def _from_base64(text: str) -> bytes:
    if text.startswith("data:"):
        text = text.partition(",")[2]
    try:
        return binascii.a2b_base64("".join(text.split()), strict_mode=True)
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
