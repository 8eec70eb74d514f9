"""The client of a URL expert: a second Deferral, or anything that replies with JSON."""

import asyncio
from collections.abc import Sequence

from model_store.inputs import Input
from model_store.remote.answers import Answer, BusyError, ExpertError, Journal, UnusableAnswerError
from model_store.remote.client import RemoteCall, RemoteClient, RemoteOptions, RemoteReply, value_at
from model_store.spelling import fold


class UrlOptions(RemoteOptions):
    label_path: str = "label"


class UrlClient(RemoteClient):
    Options = UrlOptions

    def __init__(self, options: UrlOptions, classes: Sequence[str]) -> None:
        super().__init__(options, classes)
        self._label_path = options.label_path
        self.follow(classes, classes)

    def follow(self, classes: Sequence[str], known: Sequence[str]) -> None:
        self._classes = {fold(name): name for name in known}

    async def ask(self, asked: Input, key: str, journal: Journal) -> Answer:
        body, media_type = await asyncio.to_thread(asked.as_request)
        reply = await self._send(RemoteCall(self.url, body, media_type, key, self.quote(), _failure_in), journal)
        label = value_at(reply.document, self._label_path)
        if not isinstance(label, str | int | float):
            raise UnusableAnswerError(
                f"its reply isn't JSON with a label at {self._label_path!r} (label_path, or --expert-label-path)",
                broken=True,
            )
        if (name := self._classes.get(fold(str(label)))) is None:
            raise UnusableAnswerError("its label is not one of the model's classes")
        return Answer(name)


def _failure_in(reply: RemoteReply) -> ExpertError | None:
    cause = f"it replied with status {reply.status}"
    if reply.status in (429, 502, 503):
        return BusyError(cause, reply.wait, overloaded=reply.status == 429)
    if not reply.succeeded:
        return reply.refusal(cause)
    if value_at(reply.document, "answered_by") == "fallback" or value_at(reply.document, "status") == "unanswered":
        return ExpertError("it is another Deferral, and its own expert gave no answer")
    return None
