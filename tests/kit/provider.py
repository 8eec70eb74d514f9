"""A mock of OpenAI's API on loopback, which answers in the real shapes or as a test has scripted."""

import contextlib
import json
import re
import select
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler

from tests.kit.peer import Peer

DROP = object()
"""Closes the connection, in place of a reply or of one of its pieces."""
EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8"}
FREE_TEXT = "Some free text."


@dataclass
class Request:
    method: str
    path: str
    """With its query."""
    raw_headers: list
    body: bytes
    connection: int
    """The sender's port."""
    hung_up: threading.Event = field(default_factory=threading.Event)
    """Set if the sender left during a pause."""

    @property
    def headers(self):
        return {name.lower(): value for name, value in self.raw_headers}

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """The body is a JSON document, bytes, or a tuple of pieces: bytes to send as a chunk, an Event to await, or DROP.

    Headers are a dict or pairs. Nothing is sent until `after`, an Event, is set.
    """

    status: int = 200
    body: object = b""
    headers: object = ()
    after: threading.Event | None = None


class MockProvider(Peer):
    """`answer(text)` gives the value that a chat's last message gets. It can be replaced at any time.

    `calls` holds each Request, and `base_url` is what a client takes.
    """

    def __init__(self, answer=lambda text: "cat"):
        super().__init__(self.usual_reply)
        self.RequestHandlerClass = _Handler
        self.answer, self.base_url = answer, f"{self.url}/v1"
        self.scripted, self.connections = deque(), set()

    def __exit__(self, *_):
        super().__exit__()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def script(self, *replies):
        """The next requests get these in turn: each a Reply, DROP, or a function from the Request to one of them."""
        self.scripted.extend(replies)

    def usual_reply(self, request):
        route = request.path.partition("?")[0]
        if route.endswith("/models"):
            models = [{"id": "mock", "object": "model", "created": 1, "owned_by": "tests"}]
            return Reply(200, {"object": "list", "data": models})
        if request.method != "POST" or not route.endswith("/chat/completions"):
            return Reply(200, {"method": request.method, "path": request.path, "bytes": len(request.body)})
        try:
            chat = request.json
            text = _text(chat["messages"][-1]["content"])
        except (ValueError, LookupError, TypeError, RecursionError):
            return error(400, "invalid_request_error", "The body is not a chat.")
        value = self.answer(text)
        if chat.get("stream"):
            return Reply(200, events(chat, value), EVENT_STREAM)
        return Reply(200, whole(chat, value))


def error(status, code, message="It failed.", headers=()):
    return Reply(status, {"error": {"message": message, "type": code, "param": None, "code": code}}, headers)


def whole(chat, value):
    """Returns the completion that answers this request's body with `value`."""
    tool, text = _output(chat, value)
    message = {"role": "assistant", "content": None if tool else text, "refusal": None, "annotations": []}
    if tool:
        message["tool_calls"] = [_tool_call(tool, text)]
    choices = [
        {"index": index, "message": message, "logprobs": None, "finish_reason": _finish_reason(chat)}
        for index in range(chat.get("n") or 1)
    ]
    return _envelope(chat, "chat.completion", choices) | {"usage": usage(chat, value)}


def events(chat, value):
    """Returns the server-sent events that answer this request's body with `value`, a few characters in each."""
    tool, text = _output(chat, value)
    parts = re.findall(".{1,4}", text, re.DOTALL)
    if tool:
        deltas = [{"role": "assistant", "content": None, "tool_calls": [{"index": 0} | _tool_call(tool, "")]}]
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": part}}]} for part in parts]
    else:
        deltas = [{"role": "assistant", "content": "", "refusal": None}, *({"content": part} for part in parts)]
    choices = [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "logprobs": None, "finish_reason": _finish_reason(chat)})
    chunks = [_envelope(chat, "chat.completion.chunk", [choice]) for choice in choices]
    if (chat.get("stream_options") or {}).get("include_usage"):
        chunks = [chunk | {"usage": None} for chunk in chunks]
        chunks.append(_envelope(chat, "chat.completion.chunk", []) | {"usage": usage(chat, value)})
    return (*(f"data: {json.dumps(chunk)}\n\n".encode() for chunk in chunks), b"data: [DONE]\n\n")


def usage(chat, value):
    """Returns the bill for a call, at four characters a token."""
    prompt = sum(len(_text(message.get("content"))) for message in chat["messages"]) // 4 + 1
    completion = len(_output(chat, value)[1]) // 4 + 1
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
    }


def _text(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or ())


def _envelope(chat, kind, choices):
    about = {"id": "chatcmpl-mock", "object": kind, "created": 1_790_000_000, "model": chat.get("model")}
    return about | {"service_tier": "default", "system_fingerprint": "fp_mock", "choices": choices}


def _tool_call(name, arguments):
    return {"id": "call_mock", "type": "function", "function": {"name": name, "arguments": arguments}}


def _finish_reason(chat):
    # OpenAI says `stop` when the request named the tool.
    return "tool_calls" if chat.get("tool_choice") == "required" else "stop"


def _output(chat, value):
    """Returns the name of the tool that is called, if one is, and the text that is written."""
    choice = chat.get("tool_choice")
    if choice == "required" or isinstance(choice, dict):
        tools = [tool["function"] for tool in chat["tools"]]
        tool = next(tool for tool in tools if choice == "required" or tool["name"] == choice["function"]["name"])
        return tool["name"], _filled(tool.get("parameters", {}), value)
    form = chat.get("response_format") or {}
    if form.get("type") == "json_schema":
        return None, _filled(form["json_schema"].get("schema", {}), value)
    return None, str(value)


def _filled(schema, value):
    """Returns JSON with `value` in each of the schema's fields, but for those that take any string."""
    fields = {
        name: FREE_TEXT if each.get("type") == "string" and "enum" not in each else value
        for name, each in schema.get("properties", {}).items()
    }
    return json.dumps(fields or value, separators=(",", ":"), ensure_ascii=False)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):
            super().handle()
        self.server.connections.discard(self.connection)

    def _serve(self):
        request = Request(self.command, self.path, self.headers.items(), self._body(), self.client_address[1])
        self.server.calls.append(request)
        try:
            reply = self.server.scripted.popleft()
        except IndexError:
            reply = self.server.respond
        reply = reply(request) if callable(reply) else reply
        if reply is DROP:
            raise ConnectionAbortedError
        if reply.after:
            self._pause(reply.after, request)
        self._send(reply, request)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _serve

    def _body(self):
        if self.headers["transfer-encoding"] != "chunked":
            return self._read(int(self.headers["content-length"] or 0))
        pieces = []
        while size := int(self.rfile.readline() or b"0", 16):
            pieces.append(self._read(size + 2)[:-2])
        self._read(2)
        return b"".join(pieces)

    def _read(self, size):
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionResetError
        return content

    def _send(self, reply, request):
        body, in_pieces = reply.body, isinstance(reply.body, tuple)
        if not isinstance(body, tuple | bytes):
            body = json.dumps(body).encode()
        given = list(reply.headers.items() if isinstance(reply.headers, dict) else reply.headers)
        usual = {"content-type": "application/json", "x-request-id": f"req_{len(self.server.calls)}"}
        usual |= {"transfer-encoding": "chunked"} if in_pieces else {"content-length": len(body)}
        names = {name.lower() for name, _ in given}
        self.send_response(reply.status)
        for name, value in [*given, *(pair for pair in usual.items() if pair[0] not in names)]:
            self.send_header(name, str(value))
        self.end_headers()
        if request.method == "HEAD":
            return
        if not in_pieces:
            self.wfile.write(body)
            return
        for piece in (*filter(None, body), b""):
            if piece is DROP:
                raise ConnectionAbortedError
            if isinstance(piece, threading.Event):
                self._pause(piece, request)
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    def _pause(self, event, request):
        while not event.wait(0.01):
            # A sender that waits for its reply writes nothing, so the socket is readable only once it has closed.
            if select.select([self.connection], [], [], 0)[0]:
                request.hung_up.set()
                raise ConnectionResetError

    def log_message(self, *_):
        pass
