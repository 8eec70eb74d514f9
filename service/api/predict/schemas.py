"""The bodies of /predict and /predict/batch, for the OpenAPI document. `payloads` is what reads them."""

from typing import Any

from model_store.inputs import KINDS
from service.api.predict.metadata import CONTEXT, CONTEXT_HELP, MAX_REFERENCE_LENGTH, REFERENCE, REFERENCE_HELP
from service.api.predict.payloads import MAX_BATCH

_FILE = {"type": "string", "format": "binary"}
_REFERENCE = {"type": "string", "maxLength": MAX_REFERENCE_LENGTH, "description": REFERENCE_HELP}
_CONTEXT = {"type": "object", "description": CONTEXT_HELP}
_METADATA = {REFERENCE: _REFERENCE, CONTEXT: _CONTEXT}
_FORM_CONTEXT = {"type": "string", "description": f"A JSON object. {CONTEXT_HELP}"}
_EXAMPLES = {kind.name: {kind.json_field: kind.json_example} for kind in KINDS.values()}
_JSON_INPUT = {
    "type": "object",
    "properties": {kind.json_field: kind.json_schema for kind in KINDS.values()} | _METADATA,
    "minProperties": 1,
    "maxProperties": 1,
    "description": "One field, except that any input may have `reference` and `context`, and `scores` `features`.",
    "additionalProperties": False,
}
SINGLE_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": {
                "type": "object",
                "properties": {"file": _FILE, REFERENCE: _REFERENCE, CONTEXT: _FORM_CONTEXT},
                "required": ["file"],
            }
        },
        "application/octet-stream": {"schema": _FILE},
        **{kind.bare_media_type: {"schema": kind.json_schema} for kind in KINDS.values() if kind.bare_media_type},
        "application/json": {
            "schema": _JSON_INPUT,
            "examples": {name: {"value": example} for name, example in _EXAMPLES.items()},
        },
    },
}


def _batch_of(name: str, schema: object, **others: object) -> dict[str, Any]:
    inputs = {"type": "array", "items": schema, "minItems": 1, "maxItems": MAX_BATCH}
    return {"type": "object", "properties": {name: inputs, **others}, "required": [name]}


BATCH_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {
            "schema": _batch_of(
                "file",
                _FILE,
                reference={"type": "array", "items": _REFERENCE},
                context={"type": "array", "items": _FORM_CONTEXT},
            )
        },
        "application/json": {
            "schema": _batch_of("inputs", _JSON_INPUT),
            "example": {"inputs": [_EXAMPLES["image"]] * 2},
        },
    },
}
