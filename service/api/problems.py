"""Errors as RFC 9457 problem documents, which name the cause and never repeat the input."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from model_store.errors import DeferralError, InputError, InputTooLargeError
from service.errors import RequestError
from service.monitoring import metrics

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
OPEN_INFERENCE = "/v2"
PROVIDER_PREFIX = "/v1/"  # Under a proxy, every path that starts so is the upstream's.
OWN_ERROR = "deferral_error"  # On those paths, the type of an error that isn't the upstream's.


class Problem(BaseModel):
    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Entity"])
    status: int = Field(examples=[422])
    detail: str = Field(examples=["the image is truncated or damaged"])


# For the OpenAPI document. Declaring 4XX also stops FastAPI from describing its own 422, which we don't send.
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, description in [
        ("4XX", "The request is at fault, and `detail` says how."),
        ("5XX", "503 with Retry-After: busy, or the database is unreachable. 500: the model failed on this input."),
    ]
}


def document(error: Exception) -> dict[str, Any]:
    """Returns an error's problem document, and counts the error in the metrics."""
    status, detail = _explain(error)
    metrics.ERRORS.labels(status).inc()
    if isinstance(error, DeferralError | HTTPException):
        # Its frames hold the request's body and the error itself, and the collector may not come for a long time.
        error.__traceback__ = error.__context__ = error.__cause__ = None
    members = error.members if isinstance(error, RequestError) else {}
    return {"type": "about:blank", "title": HTTPStatus(status).phrase, "status": status, "detail": detail} | members


def log_if_unforeseen(error: Exception) -> None:
    """Logs a bug that becomes a reply without passing through uvicorn, which would otherwise log it."""
    if not isinstance(error, DeferralError | HTTPException | ClientDisconnect):
        log.error("a prediction failed", exc_info=error)


def response(error: Exception, path: str = "") -> Response:
    """Returns the reply to a request for `path` that failed."""
    problem = document(error)
    headers = error.headers if isinstance(error, RequestError | HTTPException) else None
    if not path.startswith((OPEN_INFERENCE, PROVIDER_PREFIX)):
        return Response(orjson.dumps(problem), problem["status"], headers, MEDIA_TYPE)
    # Those protocols' clients want plain JSON, with a field `error`.
    for_openai = {"message": problem["detail"], "type": OWN_ERROR, "param": None, "code": problem.get("reason")}
    content = orjson.dumps({"error": for_openai if path.startswith(PROVIDER_PREFIX) else problem["detail"]} | problem)
    return Response(content, problem["status"], headers, "application/json")


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> Response:
        return response(error, request.scope["path"])

    for kind in (DeferralError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def _explain(error: Exception) -> tuple[int, str]:
    match error:
        case RequestError():
            return error.status, str(error)
        case InputTooLargeError():
            return 413, str(error)
        case InputError():
            return 422, str(error)
        case RequestValidationError():
            return 422, "; ".join(_invalid_field(each) for each in error.errors()[:5])
        case HTTPException():
            return error.status_code, error.detail
        case ClientDisconnect():
            return 400, "the connection closed before the whole request arrived"
    return 500, "the service failed; its log has the details"


def invalid_fields(error: ValidationError) -> str:
    """Returns a problem's detail for the body or the parameters that a route validates itself."""
    return "; ".join(_invalid_field({**each, "loc": ("body", *each["loc"])}) for each in error.errors()[:5])


def _invalid_field(error: Mapping[str, Any]) -> str:
    if error["type"] == "json_invalid":
        return "the body is not valid JSON"
    # The name of an unknown field is the caller's text, so it is cut short.
    path = ".".join(str(part)[:40] for part in error["loc"][1:] or error["loc"])
    return f"{path}: {error['msg'].removeprefix('Value error, ')}"
