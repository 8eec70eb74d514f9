"""The way past FastAPI for predictions, whose routing and injection would cost as much as a small model's run."""

from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from service.api import problems
from service.api.predict import IdempotencyKey, Options, Sent, answer_batch, answer_one
from service.prediction.pipeline import Pipeline

_ANSWERS = {"/predict": answer_one, "/predict/batch": answer_batch}
_KEY: TypeAdapter[str | None] = TypeAdapter(IdempotencyKey)
_NO_OPTIONS = Options()
_JSON = (b"content-type", b"application/json")


class Shortcut:
    """It calls what the routes call. A request with a bad parameter goes on to its route, which words the error."""

    def __init__(self, app: ASGIApp, pipeline: Pipeline) -> None:
        self._app = app
        self._pipeline = pipeline

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer, headers = _ANSWERS.get(scope["path"]), dict(scope["headers"])
        options = answer and scope["method"] == "POST" and options_of(scope["query_string"], headers)
        if not (answer and options):
            await self._app(scope, receive, send)
            return
        try:
            content_type = headers.get(b"content-type", b"").decode("latin-1")
            sent = Sent(content_type, await _body(receive), scope["caller"], *options)
            reply = await answer(self._pipeline, sent)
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


def options_of(query: bytes, headers: dict[bytes, bytes]) -> tuple[Options, str | None] | None:
    key = headers.get(b"idempotency-key")
    try:
        options = (
            Options.model_validate(dict(parse_qsl(query.decode("latin-1"), keep_blank_values=True)))
            if query
            else _NO_OPTIONS
        )
        return options, None if key is None else _KEY.validate_python(key)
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
