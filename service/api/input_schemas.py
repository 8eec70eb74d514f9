"""The bodies of /predict and /predict/batch, for the OpenAPI document. `payloads` is what reads them."""

from typing import Any

from service.api.payloads import MAX_BATCH

_FILE = {"type": "string", "format": "binary"}
_DIGIT = "iVBORw0KGgoAAAANSUhEUgAAAAgAAAAIAQAAAADsdIMmAAAAGElEQVR42mOoY2BiYmJiYGJhYmDiYGIAAAgqAJtILQS4AAAAAElFTkSuQmCC"
_JSON_INPUT = {
    "type": "object",
    "properties": {
        "image": {"type": "string", "description": "Base64, with or without line breaks or a `data:` prefix."},
        "features": {"type": "object", "additionalProperties": {"type": ["number", "string", "boolean", "null"]}},
    },
    "minProperties": 1,
    "maxProperties": 1,
    "additionalProperties": False,
}
SINGLE_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}},
        "application/octet-stream": {"schema": _FILE},
        "application/json": {
            "schema": _JSON_INPUT,
            "examples": {
                "image": {"value": {"image": _DIGIT}},
                "row": {"value": {"features": {"amount": 120.5, "country": "PT", "age": None}}},
            },
        },
    },
}


def _several(name: str, schema: object) -> dict[str, Any]:
    inputs = {"type": "array", "items": schema, "minItems": 1, "maxItems": MAX_BATCH}
    return {"type": "object", "properties": {name: inputs}, "required": [name]}


BATCH_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": _several("file", _FILE)},
        "application/json": {"schema": _several("inputs", _JSON_INPUT), "example": {"inputs": [{"image": _DIGIT}] * 2}},
    },
}
