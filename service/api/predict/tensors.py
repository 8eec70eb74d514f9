"""The Open Inference Protocol's messages: JSON, perhaps followed by the tensors' own bytes."""

import math
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from model_store.errors import InputTooLargeError
from service.api import problems
from service.api.middleware.parameters import unknown_parameter
from service.api.predict.payloads import MAX_BATCH, parse_json
from service.errors import InvalidError, MalformedError

HEADER_LENGTH = "Inference-Header-Content-Length"
INPUT = "input"
_LENGTH = struct.Struct("<I")
_MAX_ITEMS = 32  # The most parameters, outputs and dimensions.

# Each output's type, and where it is in a decision.
OUTPUTS: dict[str, tuple[str, tuple[str, ...]]] = {
    **{
        name: ("BYTES", (name,)) for name in ("id", "reference", "decision", "status", "label", "answered_by", "reason")
    },
    "model_label": ("BYTES", ("model", "label")),
    "confidence": ("FP64", ("model", "confidence")),
    **{name: ("FP64", (name,)) for name in ("expert_accuracy", "gain", "c0", "threshold")},
    "error": ("BYTES", ("error",)),
    "json": ("BYTES", ("json",)),
}

# What Triton's and MLServer's clients may add by themselves. None of it bears on a decision.
_IGNORED_ANYWHERE = ("content_type", "headers")
_IGNORED_IN_A_REQUEST = ("priority", "timeout", "sequence_id", "sequence_start", "sequence_end", *_IGNORED_ANYWHERE)

Parameters = Annotated[dict[str, Any] | None, Field(max_length=_MAX_ITEMS)]


class _Message(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _TensorSpec(_Message):
    name: str
    parameters: Parameters = None

    def parameter(self, name: str, default: object = None) -> object:
        return (self.parameters or {}).get(name, default)

    def refuse_parameters_but(self, *known: str, where: str) -> None:
        for name, value in (self.parameters or {}).items():
            if value is not None and name not in (*known, *_IGNORED_ANYWHERE):
                raise unknown_parameter(name, where, known)


class _Tensor(_TensorSpec):
    shape: list[Annotated[int, Field(ge=0)]] = Field(max_length=_MAX_ITEMS)
    datatype: str
    data: list[Any] | None = None


class _InferenceHeader(_Message):
    id: str | None = Field(None, max_length=1000)
    model_name: str | None = None  # KServe's client repeats the path's.
    model_version: str | None = None
    parameters: Parameters = None
    inputs: list[_Tensor] = Field(min_length=1, max_length=1)
    outputs: list[_TensorSpec] | None = Field(None, max_length=_MAX_ITEMS)


class InferenceRequest:
    """A parsed request to infer. All that can be wrong with it is found here, before any decision is made."""

    def __init__(self, body: bytes, header_length: int | None) -> None:
        if header_length is not None and header_length > len(body):
            raise MalformedError(f"{HEADER_LENGTH} is more than the body's length")
        split = len(body) if header_length is None else header_length
        try:
            header = _InferenceHeader.model_validate(parse_json(body[:split]))
        except ValidationError as error:
            raise InvalidError(problems.invalid_fields(error)) from None
        self.id = header.id
        self.parameters = {
            name: each for name, each in (header.parameters or {}).items() if name not in _IGNORED_IN_A_REQUEST
        }
        self.elements = _elements(header.inputs[0], memoryview(body)[split:])
        self._is_binary = _outputs(header.outputs, self.parameters.pop("binary_data_output", False))

    def reply(self, name: str, version: int, documents: Sequence[Mapping[str, Any]]) -> tuple[bytes, int | None]:
        """Returns the reply's body, and the length of its JSON if binary data follows that."""
        outputs, tails = [], []
        for output, is_binary in self._is_binary.items():
            datatype, path = OUTPUTS[output]
            values = _values_at(documents, path, "" if datatype == "BYTES" else math.nan)
            tensor: dict[str, Any] = {"name": output, "datatype": datatype, "shape": [len(values)]}
            if is_binary:
                tails.append(_packed(datatype, values))
                tensor["parameters"] = {"binary_data_size": len(tails[-1])}
            else:
                tensor["data"] = values
            outputs.append(tensor)
        echoed = {} if self.id is None else {"id": self.id}
        header = orjson.dumps({"model_name": name, "model_version": str(version), **echoed, "outputs": outputs})
        return b"".join([header, *tails]), len(header) if tails else None


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[Literal[-1]] = [-1]


def _elements(tensor: _Tensor, tail: memoryview) -> Sequence[bytes | str]:
    if tensor.datatype != "BYTES":
        raise InvalidError("the input's datatype must be BYTES: each element is an image's file, a text or a JSON row")
    tensor.refuse_parameters_but("binary_data_size", where="an input")
    if (count := math.prod(tensor.shape)) > MAX_BATCH:
        raise InputTooLargeError(f"the batch is too long: the limit is {MAX_BATCH} inputs")
    if tensor.parameter("binary_data_size", 0) != len(tail):
        raise MalformedError(f"binary_data_size must be the {len(tail):,} bytes that follow {HEADER_LENGTH}")
    if bool(tail) == bool(tensor.data):
        raise InvalidError("the input needs one element or more, either in `data` or as binary data")
    elements = _unpacked(tail, count) if tail else _flattened(tensor.data or [])
    if len(elements) != count:
        raise InvalidError(f"the input must have as many elements as its shape says, which is {count}")
    return elements


def _unpacked(tail: memoryview, count: int) -> list[bytes]:
    """Splits binary data into its elements, each of which follows its length. It stops at one more than `count`."""
    elements: list[bytes] = []
    while tail and len(elements) <= count:
        end = _LENGTH.size + int.from_bytes(tail[: _LENGTH.size], "little")
        if end > len(tail):
            raise MalformedError("the binary data ends inside an element; each must follow its length, in 4 bytes")
        elements.append(bytes(tail[_LENGTH.size : end]))
        tail = tail[end:]
    return elements


def _flattened(data: list[Any]) -> list[str]:
    """Returns the elements of `data`, which the protocol allows to be flat or nested like the shape."""
    while data and len(data) <= MAX_BATCH and all(isinstance(each, list) for each in data):
        data = [element for each in data for element in each]
    if not all(isinstance(each, str) for each in data):
        raise InvalidError("each element of `data` must be a string: an image in base64, a text, or a row as JSON")
    return data


def _outputs(asked: list[_TensorSpec] | None, all_binary: object) -> dict[str, bool]:
    """Returns the outputs to send, and whether each goes as binary data."""
    for each in asked or ():
        if each.name not in OUTPUTS:
            raise InvalidError(f"there is no such output; the outputs are {', '.join(OUTPUTS)}")
        if each.parameter("classification") or each.parameter("shared_memory_region"):
            raise InvalidError("an output can't be a classification or go to shared memory")
        each.refuse_parameters_but("binary_data", "classification", where="an output")
    chosen = {each.name: each.parameter("binary_data", all_binary) is True for each in asked or ()}
    return chosen or dict.fromkeys(OUTPUTS, all_binary is True)


def _values_at(documents: Sequence[Any], path: tuple[str, ...], missing: object) -> list[Any]:
    for step in path:
        documents = [each and each.get(step) for each in documents]
    return [missing if each is None else each for each in documents]


def _packed(datatype: str, values: list[Any]) -> bytes:
    if datatype == "FP64":
        return struct.pack(f"<{len(values)}d", *values)
    encoded = list(map(str.encode, values))
    return b"".join(map(operator.add, map(_LENGTH.pack, map(len, encoded)), encoded))
