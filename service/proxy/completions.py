"""Chat completions, whole or streamed: writing the model's, and reading the provider's."""

from typing import Any

import orjson

from model_store.remote.client import parse_or_none, value_at
from service.accounting.decision import Decision
from service.proxy.prompts import ChatQuestion
from service.scheduling.clock import SECOND

EVENT_STREAM = "text/event-stream"
# More than this is passed on, but not read.
_LONGEST_REPLY_BYTES = 8 * 2**20
_DONE = b"[DONE]"
_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def completion(question: ChatQuestion, decision: Decision, finish_reason: str | None) -> tuple[bytes, str]:
    """Returns the body and the media type with which the provider would have given the decision's label."""
    assert decision.label is not None
    text, tool = question.answers.written(decision.label), question.answers.tool
    said: dict[str, Any] = {"content": text}
    if tool:
        call: dict[str, Any] = {"id": f"call_{decision.id.replace('-', '')}", "type": "function"}
        call |= {"function": {"name": tool, "arguments": text}} | ({"index": 0} if question.streamed else {})
        said = {"content": None, "tool_calls": [call]}
    message = {"role": "assistant", **said, "refusal": None}
    head = {"id": f"chatcmpl-{decision.id}", "created": decision.created_at // SECOND, "model": question.model}
    ending = {"index": 0, "logprobs": None, "finish_reason": finish_reason or ("tool_calls" if tool else "stop")}
    if not question.streamed:
        whole = head | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": _NO_TOKENS}
        return orjson.dumps(whole), "application/json"
    chunks: list[dict[str, Any]] = [
        {"choices": [ending | {"delta": message, "finish_reason": None}]},
        {"choices": [ending | {"delta": {}}]},
    ]
    if question.streams_usage:
        chunks.append({"choices": [], "usage": _NO_TOKENS})
    events = [orjson.dumps(head | {"object": "chat.completion.chunk"} | each) for each in chunks]
    return b"".join(b"data: %b\n\n" % each for each in [*events, _DONE]), EVENT_STREAM


class CompletionReader:
    """Reads a provider's reply as it arrives, and keeps of a stream only what gives the class and the bill."""

    def __init__(self, *, streamed: bool, of_tool: bool) -> None:
        self.streamed, self.is_over = streamed, False
        self._answer_path = "tool_calls.0.function.arguments" if of_tool else "content"
        self._unread, self._size = bytearray(), 0
        self.text = ""  # The content so far, or the tool's arguments.
        self.document: Any = {}  # Of a stream: the last `usage`, `error` and `choices` that said anything.

    def feed(self, piece: bytes) -> None:
        """Reads the reply's next piece. An empty one ends it."""
        self._unread += piece
        self._size += len(piece)
        if self.streamed and (b"\n" in piece or not piece):
            *lines, self._unread = (self._unread if piece else self._unread + b"\n").split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._read_event(bytes(line.removeprefix(b"data:").strip()))
        elif not piece:
            self.document = parse_or_none(bytes(self._unread))
            self._add_text(value_at(self.document, "choices.0.message"))
        self.is_over |= not piece or self._size > _LONGEST_REPLY_BYTES

    def _read_event(self, data: bytes) -> None:
        self.is_over |= data == _DONE
        if isinstance(chunk := parse_or_none(data), dict):
            self._add_text(value_at(chunk, "choices.0.delta"))
            has_finished = value_at(self.document, "choices.0.finish_reason")
            kept = ("usage", "error") if has_finished else ("usage", "error", "choices")
            self.document |= {name: chunk[name] for name in kept if chunk.get(name)}

    def _add_text(self, message: Any) -> None:
        if isinstance(text := value_at(message, self._answer_path), str):
            self.text += text
