"""The way past FastAPI for predictions, whose routing and injection would cost as much as a small model's run."""

from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import problems
from service.api.predict import C0Query, IdempotencyKey, Sent, answer_batch, answer_one
from service.worker import Worker

_ANSWERS = {"/predict": answer_one, "/predict/batch": answer_batch}
_OPTIONS: TypeAdapter[tuple[float | None, str | None]] = TypeAdapter(tuple[C0Query, IdempotencyKey])
_JSON = (b"content-type", b"application/json")


class Shortcut:
    """It calls what the routes call. A request with a bad parameter goes on to its route, which words the error."""

    def __init__(self, app: ASGIApp, worker: Worker) -> None:
        self._app = app
        self._worker = worker

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, headers = _ANSWERS.get(scope["path"]), dict(scope["headers"])
        options = answer and scope["method"] == "POST" and _options(scope["query_string"], headers)
        if not (answer and options):
            await self._app(scope, receive, send)
            return
        try:
            content_type = headers.get(b"content-type", b"").decode("latin-1")
            reply = await answer(self._worker, Sent(content_type, await _body(receive), scope["caller"], *options))
        except Exception as error:
            problems.log_if_unforeseen(error)
            await problems.response(error)(scope, receive, send)
            return
        if reply.replayed:
            await reply.response()(scope, receive, send)
            return
        length = (b"content-length", b"%d" % len(reply.json))
        await send({"type": "http.response.start", "status": 200, "headers": [_JSON, length]})
        await send({"type": "http.response.body", "body": reply.json})


def _options(query: bytes, headers: dict[bytes, bytes]) -> tuple[float | None, str | None] | None:
    key = headers.get(b"idempotency-key")
    if not query and key is None:
        return None, None
    c0 = dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)).get("c0")
    try:
        return _OPTIONS.validate_python((c0, key))
    except ValidationError:
        return None


async def _body(receive: Receive) -> bytes:
    chunks = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message["body"])
        if not message["more_body"]:
            return b"".join(chunks)
