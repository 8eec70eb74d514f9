"""The rules for every request's body: how large it may be, and how it is read."""

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.api import problems
from service.errors import UnavailableError

# For the routes that take no model input.
MAX_JSON_BYTES = 64 * 1024
# How many of the largest bodies a worker holds at once, or as many bytes in smaller ones.
_LARGEST_BODIES_HELD = 8


class BodyRules:
    """Refuses a body past its limit: at once if its length is declared, else as soon as it gets there."""

    def __init__(self, app: ASGIApp, max_input_bytes: int) -> None:
        self._app = app
        self._max_input_bytes = max_input_bytes
        self._free_bytes = _LARGEST_BODIES_HELD * max_input_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        limit = self._max_input_bytes
        if not scope["path"].startswith("/predict"):
            limit = MAX_JSON_BYTES
            # These routes take nothing but JSON, and `curl -d` calls its body a form.
            MutableHeaders(scope=scope)["content-type"] = "application/json"
        declared = dict(scope["headers"]).get(b"content-length")
        if declared is not None and int(declared) > limit:
            await problems.response(_too_large(limit))(scope, receive, send)
        elif declared is not None and int(declared) <= MAX_JSON_BYTES:
            await self._app(scope, receive, send)
        else:
            await self._counting(scope, receive, send, limit)

    async def _counting(self, scope: Scope, receive: Receive, send: Send, limit: int) -> None:
        """Bytes count as they arrive, not as they are declared, so a slow client holds no more than it has sent."""
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            arrived = len(message.get("body", b""))
            received += arrived
            self._free_bytes -= arrived
            if received > limit:
                raise _too_large(limit)
            if arrived and self._free_bytes < 0:
                raise HTTPException(
                    503, "the service is busy: it holds too many large bodies", UnavailableError.headers
                )
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._free_bytes += received


def _too_large(limit: int) -> HTTPException:
    # FastAPI turns any other exception raised while it reads a body into a 400.
    return HTTPException(413, f"the body is too large: the limit is {limit:,} bytes")
