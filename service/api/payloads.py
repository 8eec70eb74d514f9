"""Finds the inputs in a request's body, which may be a bare image or text, a multipart form or JSON."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import KINDS, Input, InputKind
from service.api import references, sent_context
from service.errors import InvalidError, MalformedError

_SHAPES = " or ".join(f'{{"{kind.json_field}": {kind.json_shape}}}' for kind in KINDS.values())
_PAIRS = [{kind.json_field, kind.json_beside} for kind in KINDS.values() if kind.json_beside]
MAX_BATCH = 256
_MAX_PARTS = 3 * MAX_BATCH + 44  # Each file may have a reference and a context.
_LONGEST_FIELD = 1024  # Bytes. A reference that is cut here is still too long, and so refused.
_MAX_JSON_VALUES = 1_000_000
_SLICE_BYTES = 256 * 1024


class Payload(NamedTuple):
    inputs: list[Input | InputError]
    references: Sequence[object] = (None,)  # What was sent beside each input, unchecked.
    fields: Sequence[tuple[str, str]] = ()  # A form's other parts.
    reference_for_all: object = None  # Unchecked, and also among `references`.


def single_input(kind: InputKind[Any], content_type: str, body: bytes) -> Payload:
    if not body:
        raise MalformedError("the body is empty: send an image, a multipart field `file`, or JSON")
    if content_type[:10].lower() == "multipart/":
        files, fields = _form(content_type, body)
        if len(files) != 1:
            raise InvalidError(f"the form must have one field named `file`, and has {len(files)}")
        return _form_payload([_file_input(kind, files[0])], fields)
    if kind.bare_media_type and content_type.lower().startswith(kind.bare_media_type):
        return Payload([_file_input(kind, body)])
    # The content decides, since curl calls any body a form. No image format starts with a bracket.
    start = body[:256].removeprefix(codecs.BOM_UTF8)
    if start.lstrip()[:1] in (b"{", b"[") or ("json" in content_type and start.isascii()):
        document = parse_json(body)
        reference = _take_reference(document)
        return Payload([_json_input(kind, document)], [reference], (), reference)
    return Payload([_file_input(kind, body)])


def batch_inputs(kind: InputKind[Any], content_type: str, body: bytes) -> Payload:
    if content_type[:10].lower() == "multipart/":
        files, fields = _form(content_type, body)
        return _form_payload([_or_error(_file_input, kind, file) for file in _within_limit(files)], fields)
    match parse_json(body):
        case {"inputs": list(documents), **others} if not others:
            beside = [_take_reference(document) for document in _within_limit(documents)]
            return Payload([_or_error(_json_input, kind, document) for document in documents], beside)
    raise InvalidError('send {"inputs": […]}, with no other field, or a multipart form with several fields `file`')


def tensor_inputs(kind: InputKind[Any], elements: Sequence[bytes | str], parameters: Mapping[str, object]) -> Payload:
    """A tensor's elements: each a file's bytes, a kind's own JSON string, or a row as JSON."""
    inputs: list[Input | InputError]
    beside: list[object] = [None] * len(elements)
    if kind.json_type is dict:
        rows = [each.encode() if isinstance(each, str) else each for each in elements]
        _check_values(b"".join(rows))
        documents = [_row_document(kind, each) for each in rows]
        beside = [_take_reference(each) for each in documents]
        inputs = [each if isinstance(each, InputError) else _or_error(_json_input, kind, each) for each in documents]
    else:
        inputs = [
            _or_error(_json_input, kind, {kind.json_field: each})
            if isinstance(each, str)
            else _or_error(_file_input, kind, each)
            for each in elements
        ]
    given = {name: value for name, value in parameters.items() if value is not None}
    shared, context = given.pop(references.FIELD, None), given.pop(sent_context.FIELD, None)
    # The protocol's parameters are scalars, so an object comes as a string.
    if read := sent_context.from_form(context.encode()) if isinstance(context, str) else sent_context.read(context):
        inputs = [each if isinstance(each, Input) and each.context else _with_context(each, read) for each in inputs]
    fields = [(name, _as_field(value)) for name, value in given.items()]
    return Payload(inputs, [shared if each is None else each for each in beside], fields, shared)


def _as_field(value: object) -> str:
    """No option takes a list or an object, and to spell one out would follow its nesting past the stack's end."""
    return "…" if isinstance(value, list | dict) else str(value)[:_LONGEST_FIELD]


def _row_document(kind: InputKind[Any], content: bytes) -> object:
    """As /predict takes it. The row may also come bare, with no field around it."""
    try:
        document = parse_json(content)
    except MalformedError:
        return InputError(f"the element is not valid JSON; this model takes {kind.expected}")
    is_bare = isinstance(document, dict) and not isinstance(document.get(kind.json_field), dict)
    return {kind.json_field: document} if is_bare else document


def _take_reference(document: object) -> object:
    return document.pop(references.FIELD, None) if isinstance(document, dict) else None


def _form_payload(inputs: list[Input | InputError], fields: list[tuple[str, bytes]]) -> Payload:
    beside = [_text(each) for each in _for_each_file(fields, references.FIELD, len(inputs))]
    if sent := _for_each_file(fields, sent_context.FIELD, len(inputs)):
        read = {field: _form_context(field) for field in set(sent)}
        inputs = [_with_context(each, read[field]) for each, field in zip(inputs, sent, strict=True)]
    others = [(name, _text(value)) for name, value in fields if name not in (references.FIELD, sent_context.FIELD)]
    for_all = beside[0] if len(set(beside)) == 1 else None
    return Payload(inputs, beside or [None] * len(inputs), others, for_all)


def _for_each_file(fields: list[tuple[str, bytes]], wanted: str, files: int) -> list[bytes]:
    """Empty if the form has no such field."""
    values = [value for name, value in fields if name == wanted]
    if len(values) not in (0, 1, files):
        raise InvalidError(f"the form has {len(values)} fields `{wanted}`: send one, or one for each `file`")
    return values * files if len(values) == 1 else values


def _form_context(field: bytes) -> bytes | InputError | None:
    try:
        return sent_context.from_form(field)
    except InputError as error:
        return error


def _with_context(received: Input | InputError, context: bytes | InputError | None) -> Input | InputError:
    if isinstance(received, InputError):
        return received
    return context if isinstance(context, InputError) else received._replace(context=context)


def _within_limit(inputs: list[Any]) -> list[Any]:
    if not inputs:
        raise InvalidError("the batch has no inputs; in a form, name each field `file`")
    if len(inputs) > MAX_BATCH:
        raise InputTooLargeError(f"the batch is too long: the limit is {MAX_BATCH} inputs")
    return inputs


def _or_error(read: Callable[[InputKind[Any], Any], Input], kind: InputKind[Any], sent: object) -> Input | InputError:
    try:
        return read(kind, sent)
    except InputError as error:
        return error


def _file_input(kind: InputKind[Any], content: bytes) -> Input:
    return Input(kind, kind.from_file(content))


def _json_input(kind: InputKind[Any], document: object) -> Input:
    if isinstance(document, dict) and sent_context.FIELD in document:
        context = sent_context.read(document.pop(sent_context.FIELD))
        return _json_input(kind, document)._replace(context=context)
    if isinstance(document, dict) and (len(document) == 1 or document.keys() in _PAIRS):
        value, beside = document.get(kind.json_field), document.get(kind.json_beside)
        if isinstance(value, kind.json_type) and document.keys() <= {kind.json_field, kind.json_beside}:
            raw = kind.from_json(value)
            return Input(kind, raw if beside is None else kind.joined(raw, beside))
        if any(isinstance(document.get(other.json_field), other.json_type) for other in KINDS.values()):
            raise kind.refusal()
    raise InputError(
        f"JSON must be {_SHAPES}, with no other field but reference and context; c0 goes in the query, as ?c0="
    )


def parse_json(body: bytes) -> Any:
    if len(body) > _MAX_JSON_VALUES:
        _check_values(body)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None


def _check_values(body: bytes) -> None:
    """Parsed, a two-byte value takes up to a hundred, and orjson holds the GIL until it has built them all.

    Counting by the slice lets other requests run meanwhile.
    """
    values = 0
    for start in range(0, len(body), _SLICE_BYTES):
        values += count_values(body[start : start + _SLICE_BYTES])
        if values > _MAX_JSON_VALUES:
            raise InputTooLargeError(f"the JSON has too many values: the limit is {_MAX_JSON_VALUES:,}")


def count_values(json: bytes) -> int:
    """Each follows a comma or an opening bracket."""
    return sum(json.count(mark) for mark in b",[{" if mark in json)


def _form(content_type: str, body: bytes) -> tuple[list[bytes], list[tuple[str, bytes]]]:
    """The parts named `file`, whatever type they claim and whether or not they have a file name; and the others."""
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
    fields = [(_text(part.field_name or b""), _content(part)) for part in parts if part.field_name != b"file"]
    return [_content(part) for part in parts if part.field_name == b"file"], fields


def _text(content: bytes) -> str:
    return content[:_LONGEST_FIELD].decode(errors="replace").strip()


def _content(part: Field | File) -> bytes:
    if isinstance(part, Field):
        return part.value or b""
    part.file_object.seek(0)
    return part.file_object.read()
