"""The rules for every request's body: how large it may be, and how it is read."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import problems

# For the routes that take no model input.
MAX_JSON_BYTES = 64 * 1024


class BodyRules:
    """Refuses a body past its limit: at once if its length is declared, else as soon as it gets there."""

    def __init__(self, app: ASGIApp, max_input_bytes: int) -> None:
        self._app = app
        self._max_input_bytes = max_input_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = self._max_input_bytes
        if not scope["path"].startswith("/predict"):
            limit = MAX_JSON_BYTES
            # These routes take nothing but JSON, and `curl -d` calls its body a form.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        declared = dict(scope["headers"]).get(b"content-length")
        if declared is None:
            await self._app(scope, _counting(receive, limit), send)
        elif int(declared) > limit:
            await problems.response(_too_large(limit))(scope, receive, send)
        else:
            await self._app(scope, receive, send)


def _too_large(limit: int) -> HTTPException:
    # FastAPI turns any other exception raised while it reads a body into a 400.
    return HTTPException(413, f"the body is too large: the limit is {limit:,} bytes")


def _counting(receive: Receive, limit: int) -> Receive:
    received = 0

    async def counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise _too_large(limit)
        return message

    return counted
