"""Parsers of a prediction's body, which may be a bare image or text, a multipart form, JSON or a tensor."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import orjson
from python_multipart import FormParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, parse_options_header

from model_store.errors import InputError, InputTooLargeError
from model_store.inputs import KINDS, Input, InputKind
from service.api.predict.metadata import CONTEXT, REFERENCE, parse_context, read_context
from service.errors import InvalidError, MalformedError

T = TypeVar("T")

_SHAPES = " or ".join(f'{{"{kind.json_field}": {kind.json_shape}}}' for kind in KINDS.values())
_PAIRS = [{kind.json_field, kind.json_beside} for kind in KINDS.values() if kind.json_beside]
MAX_BATCH = 256
_MAX_PARTS = 3 * MAX_BATCH + 44  # Each file may have a reference and a context.
_MAX_FIELD_BYTES = 1024  # A reference that is cut here is still too long, and so refused.
_MAX_JSON_VALUES = 1_000_000
_SLICE_BYTES = 256 * 1024


class Payload(NamedTuple):
    """A body's inputs, each valid or with its error, and what was sent with them."""

    inputs: list[Input | InputError]
    references: Sequence[object] = (None,)  # One for each input, unchecked.
    fields: Sequence[tuple[str, str]] = ()  # A form's other parts.
    shared_reference: object = None  # Unchecked, and also among `references`.


def single_input(kind: InputKind[Any], content_type: str, body: bytes) -> Payload:
    if not body:
        raise MalformedError("the body is empty: send an image, a multipart field `file`, or JSON")
    if content_type[:10].lower() == "multipart/":
        files, fields = _parse_form(content_type, body)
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
        files, fields = _parse_form(content_type, body)
        return _form_payload([_or_error(_file_input, kind, file) for file in _within_limit(files)], fields)
    match parse_json(body):
        case {"inputs": list(documents), **others} if not others:
            references = [_take_reference(document) for document in _within_limit(documents)]
            return Payload(_json_inputs(kind, documents), references)
    raise InvalidError('send {"inputs": […]}, with no other field, or a multipart form with several fields `file`')


def tensor_inputs(kind: InputKind[Any], elements: Sequence[bytes | str], parameters: Mapping[str, object]) -> Payload:
    """Reads a tensor's elements, each of which is a file's bytes, a kind's own JSON string, or a row as JSON."""
    inputs: list[Input | InputError]
    references: list[object] = [None] * len(elements)
    if kind.json_type is dict:
        rows = [each.encode() if isinstance(each, str) else each for each in elements]
        _check_value_count(b"".join(rows))
        documents = [_row_document(kind, each) for each in rows]
        references = [_take_reference(each) for each in documents]
        inputs = [each if isinstance(each, InputError) else _or_error(_json_input, kind, each) for each in documents]
    else:
        inputs = [
            _or_error(_json_input, kind, {kind.json_field: each})
            if isinstance(each, str)
            else _or_error(_file_input, kind, each)
            for each in elements
        ]
    given = {name: value for name, value in parameters.items() if value is not None}
    shared, context = given.pop(REFERENCE, None), given.pop(CONTEXT, None)
    # The protocol's parameters are scalars, so an object comes as a string.
    if read := parse_context(context.encode()) if isinstance(context, str) else read_context(context):
        inputs = [each if isinstance(each, Input) and each.context else _with_context(each, read) for each in inputs]
    fields = [(name, _as_field(value)) for name, value in given.items()]
    return Payload(inputs, [shared if each is None else each for each in references], fields, shared)


def _as_field(value: object) -> str:
    """Returns a tensor's parameter as a form's text. A list or an object is elided, lest it overflow the stack."""
    return "…" if isinstance(value, list | dict) else str(value)[:_MAX_FIELD_BYTES]


def _row_document(kind: InputKind[Any], content: bytes) -> object:
    """Parses a row into the JSON that /predict takes. The row may come bare, with no field around it."""
    try:
        document = parse_json(content)
    except MalformedError:
        return InputError(f"the element is not valid JSON; this model takes {kind.expected}")
    is_bare = isinstance(document, dict) and not isinstance(document.get(kind.json_field), dict)
    return {kind.json_field: document} if is_bare else document


def _take_reference(document: object) -> object:
    return document.pop(REFERENCE, None) if isinstance(document, dict) else None


def _form_payload(inputs: list[Input | InputError], fields: list[tuple[str, bytes]]) -> Payload:
    references = [_text(each) for each in _for_each_file(fields, REFERENCE, len(inputs))]
    if sent := _for_each_file(fields, CONTEXT, len(inputs)):
        read = {field: _or_error(parse_context, field) for field in set(sent)}
        inputs = [_with_context(each, read[field]) for each, field in zip(inputs, sent, strict=True)]
    others = [(name, _text(value)) for name, value in fields if name not in (REFERENCE, CONTEXT)]
    shared = references[0] if len(set(references)) == 1 else None
    return Payload(inputs, references or [None] * len(inputs), others, shared)


def _for_each_file(fields: list[tuple[str, bytes]], wanted: str, files: int) -> list[bytes]:
    """Returns a form field's value for each file, or nothing if the form lacks that field."""
    values = [value for name, value in fields if name == wanted]
    if len(values) not in (0, 1, files):
        raise InvalidError(f"the form has {len(values)} fields `{wanted}`: send one, or one for each `file`")
    return values * files if len(values) == 1 else values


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


def _or_error(read: Callable[..., T], *sent: object) -> T | InputError:
    try:
        return read(*sent)
    except InputError as error:
        return error


def _file_input(kind: InputKind[Any], content: bytes) -> Input:
    return Input(kind, kind.from_file(content))


def _json_inputs(kind: InputKind[Any], documents: list[Any]) -> list[Input | InputError]:
    """Reads a batch's inputs: as one column if each is good and has nothing beside it, and otherwise one by one."""
    with suppress(TypeError, KeyError, InputError):
        values = list(map(itemgetter(kind.json_field), documents))
        if set(map(len, documents)) == {1} and set(map(type, values)) == {kind.json_type}:
            return list(map(Input, repeat(kind), map(kind.from_json, values)))
    return [_or_error(_json_input, kind, document) for document in documents]


def _json_input(kind: InputKind[Any], document: object) -> Input:
    if isinstance(document, dict) and CONTEXT in document:
        context = read_context(document.pop(CONTEXT))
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
        _check_value_count(body)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise MalformedError(f"the body is not valid JSON: {error.msg} at character {error.pos}") from None


def _check_value_count(body: bytes) -> None:
    """Refuses JSON with too many values, before it is parsed.

    Parsed, a two-byte value takes up to a hundred, and orjson holds the GIL until it has built them all. Counting by
    the slice lets other requests run meanwhile.
    """
    values = 0
    for start in range(0, len(body), _SLICE_BYTES):
        values += count_values(body[start : start + _SLICE_BYTES])
        if values > _MAX_JSON_VALUES:
            raise InputTooLargeError(f"the JSON has too many values: the limit is {_MAX_JSON_VALUES:,}")


def count_values(json: bytes) -> int:
    """Returns a bound on the values in some JSON, each of which follows a comma or an opening bracket."""
    return sum(json.count(mark) for mark in b",[{" if mark in json)


def _parse_form(content_type: str, body: bytes) -> tuple[list[bytes], list[tuple[str, bytes]]]:
    """Returns a form's parts named `file`, whatever their type or file name, and its other fields."""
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
    """Returns the start of a form's field as text. A caller may send any bytes, and the cut may split a character."""
    return content[:_MAX_FIELD_BYTES].decode(errors="replace").strip()


def _content(part: Field | File) -> bytes:
    if isinstance(part, Field):
        return part.value or b""
    part.file_object.seek(0)
    return part.file_object.read()
