"""The Open Inference Protocol, as Triton's and KServe's clients speak it. It decides as /predict/batch does."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field

from model_store.inputs import InputKind
from service.api import operations, problems
from service.api.dependencies import CurrentCaller, CurrentWorker
from service.api.predict.payloads import MAX_BATCH, Payload, tensor_inputs
from service.api.predict.routes import IdempotencyKey, PredictOptions, PredictRequest, decide_batch, decisions_response
from service.api.predict.tensors import HEADER_LENGTH, INPUT, OUTPUTS, InferenceRequest, TensorMetadata
from service.errors import NotFoundError
from service.prediction.outcome import Outcome
from service.scheduling.batching import unwrap

_PLATFORM = "deferral"


class Refusal(problems.Problem):
    error: str = Field(description="The same as `detail`.")


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


router = APIRouter(
    prefix=problems.OPEN_INFERENCE,
    tags=["open inference protocol"],
    responses={
        status: each | {"content": {"application/json": {"schema": Refusal.model_json_schema()}}}
        for status, each in problems.RESPONSES.items()
    },
)


async def _check_name(name: str, worker: CurrentWorker) -> None:
    if name != worker.model.name:
        raise NotFoundError(f"there is no such model: this service's is {worker.model.name!r}")


async def _check_version(version: str, worker: CurrentWorker) -> None:
    if version != str(worker.model.bundle.version):
        raise NotFoundError(f"only version {worker.model.bundle.version} is served; leave it out to follow promotions")


def _model_route(method: str, path: str, *checks: Any, **options: Any) -> Callable[[Any], Any]:
    """Returns a decorator that adds a route of the model twice: with a version in its path, and without."""

    def add(route: Any) -> Any:
        for suffix, start, more in [("", "", []), ("_of_version", "/versions/{version}", [Depends(_check_version)])]:
            router.add_api_route(
                f"/models/{{name}}{start}{path}",
                route,
                methods=[method],
                name=route.__name__ + suffix,
                dependencies=[Depends(_check_name), *more, *checks],
                **options,
            )
        return route

    return add


@router.get("")
async def get_server_metadata() -> ServerMetadata:
    extensions = ["binary_tensor_data", "model_configuration"]
    return ServerMetadata(name=_PLATFORM, version=version("deferral-service"), extensions=extensions)


@router.get("/health/live")
async def server_live() -> dict[str, bool]:
    """Replies as /healthz does."""
    return {"live": True}


@router.get("/health/ready", dependencies=[Depends(operations.ready)])
async def server_ready() -> dict[str, bool]:
    """Replies as /readyz does."""
    return {"ready": True}


@_model_route("GET", "/ready", Depends(operations.ready))
async def model_ready(worker: CurrentWorker) -> dict[str, str | bool]:
    """Replies as /readyz does."""
    return {"name": worker.model.name, "ready": True}


@_model_route("GET", "")
async def get_model_metadata(worker: CurrentWorker) -> ModelMetadata:
    return ModelMetadata(
        name=worker.model.name,
        versions=[str(worker.model.bundle.version)],
        platform=_PLATFORM,
        inputs=[TensorMetadata(name=INPUT, datatype="BYTES")],
        outputs=[TensorMetadata(name=name, datatype=datatype) for name, (datatype, _) in OUTPUTS.items()],
    )


@_model_route("GET", "/config")
async def get_model_config(metadata: Annotated[ModelMetadata, Depends(get_model_metadata)]) -> dict[str, Any]:
    """Returns the metadata in Triton's own form, which many of its clients read first."""

    def listed(tensors: list[TensorMetadata]) -> list[dict[str, Any]]:
        types = {"BYTES": "TYPE_STRING", "FP64": "TYPE_FP64"}
        return [{"name": each.name, "data_type": types[each.datatype], "dims": each.shape} for each in tensors]

    tensors = {"input": listed(metadata.inputs), "output": listed(metadata.outputs)}
    return {"name": metadata.name, "platform": _PLATFORM, "max_batch_size": 0, **tensors}


_EXAMPLE = {"inputs": [{"name": INPUT, "datatype": "BYTES", "shape": [1], "data": ["My card hasn't arrived."]}]}
_MESSAGES = {"application/json": {"schema": {"type": "object"}}, "application/octet-stream": {}}
_BODY = {
    "required": True,
    "description": f"One BYTES input of up to {MAX_BATCH} images, texts or JSON rows.",
    "content": _MESSAGES | {"application/json": {"schema": {"type": "object"}, "example": _EXAMPLE}},
}


@_model_route("POST", "/infer", responses={200: {"content": _MESSAGES}}, openapi_extra={"requestBody": _BODY})
async def infer(
    request: Request,
    worker: CurrentWorker,
    caller: CurrentCaller,
    options: Annotated[PredictOptions, Query()],
    idempotency_key: IdempotencyKey = None,
    header_length: Annotated[int | None, Header(alias=HEADER_LENGTH, ge=0)] = None,
) -> Response:
    """Decides each element. One that is bad fails alone, with its cause in `error`, unless they all fail."""
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "a compressed request isn't taken: send it with no Content-Encoding")
    parsed: list[InferenceRequest] = []

    def parse(kind: InputKind[Any], _content_type: str, body: bytes) -> Payload:
        parsed.append(asked := InferenceRequest(body, header_length))
        return tensor_inputs(kind, asked.elements, asked.parameters)

    predict_request = PredictRequest("", await request.body(), caller, options, idempotency_key)
    results, name = await decide_batch(worker.pipeline, predict_request, parse), worker.pipeline.model.name
    if not (outcomes := [each for each in results if isinstance(each, Outcome)]):
        unwrap(results[0])
    documents = [_document(each, name) for each in results]
    body, length = parsed[0].reply(name, outcomes[0].cohort.model_version, documents)
    response = decisions_response(body, replayed=any(each.replayed for each in outcomes))
    if length is not None:
        response.headers.update({HEADER_LENGTH: str(length), "content-type": "application/octet-stream"})
    return response


def _document(result: Outcome | Exception, model_name: str) -> dict[str, Any]:
    if isinstance(result, Exception):
        problem = problems.document(result)
        return {"status": "failed", "error": problem["detail"], "json": orjson.dumps(problem).decode()}
    document: dict[str, Any] = orjson.loads(whole := result.json(model_name))
    document["json"] = whole.decode()
    return document
