"""The reference and the context that a caller may send beside an input. The model sees neither.

A reference is the caller's own id for the input, such as an order number, and need not be unique. A context is what a
reviewer or a remote expert should know.
"""

import re

import orjson

from model_store.errors import InputError, InputTooLargeError

REFERENCE, CONTEXT = "reference", "context"
MAX_REFERENCE_LENGTH = 200
REFERENCE_HELP = f"Your own id for the input, of up to {MAX_REFERENCE_LENGTH} characters, to find its decision by."
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_MAX_CONTEXT_BYTES, _MAX_CONTEXT_DEPTH = 16 * 1024, 16
CONTEXT_HELP = (
    f"For reviewers and remote experts, never for the model. Up to {_MAX_CONTEXT_BYTES:,} bytes as compact JSON."
)
_TOO_LARGE = f"context: it may take {_MAX_CONTEXT_BYTES:,} bytes at most, as JSON"
_TOO_DEEP = f"context: it may be nested {_MAX_CONTEXT_DEPTH} deep at most"


def read_reference(sent: object) -> str | None:
    """Returns a valid reference as text, or None if it is empty. A whole number counts as its digits."""
    if sent is None:
        return None
    if isinstance(sent, bool) or not isinstance(sent, str | int):
        raise InputError("reference: it must be a string or a whole number")
    text = str(sent).strip()
    if len(text) > MAX_REFERENCE_LENGTH:
        raise InputError(f"reference: it may have {MAX_REFERENCE_LENGTH} characters at most")
    if _CONTROL_CHARACTER.search(text):
        raise InputError("reference: it can't hold a line break, a tab or any other control character")
    return text or None


def read_context(sent: object) -> bytes | None:
    """Returns a valid context as compact JSON, or None if it is empty."""
    if sent is None:
        return None
    if not isinstance(sent, dict):
        raise InputError('context: it must be a JSON object, such as {"subject": "…"}')
    try:
        content = orjson.dumps(sent)
    except orjson.JSONEncodeError:
        raise InputError(_TOO_DEEP) from None
    if len(content) > _MAX_CONTEXT_BYTES:
        raise InputTooLargeError(_TOO_LARGE)
    if _depth(sent) > _MAX_CONTEXT_DEPTH:
        raise InputError(_TOO_DEEP)
    return content if sent else None


def parse_context(field: bytes) -> bytes | None:
    """Returns a context that was sent as text, as in a form, in compact JSON."""
    if len(field) > 6 * _MAX_CONTEXT_BYTES:  # An escape takes six bytes for one.
        raise InputTooLargeError(_TOO_LARGE)
    try:
        return read_context(orjson.loads(field)) if field.strip() else None
    except orjson.JSONDecodeError as error:
        raise InputError(f"context: it is not valid JSON: {error.msg} at character {error.pos}") from None


def _depth(sent: object) -> int:
    depth, level = 0, [sent]
    while nested := [each for each in level if isinstance(each, dict | list)]:
        depth += 1
        level = [part for each in nested for part in (each.values() if isinstance(each, dict) else each)]
    return depth
