"""The way past ASGI for a small `POST /predict`, whose task and messages would cost more than a small model's run.

It takes only a request with nothing unusual about it, and calls what the route calls. Any other, and any that would be
refused, goes on to the application, which alone words the errors.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import orjson

from service.api import problems
from service.api.access import Access
from service.api.bodies import UNWEIGHED_BYTES
from service.api.payloads import single_input
from service.api.predict import Sent
from service.api.shortcut import options_of
from service.monitoring import metrics
from service.prediction.decide import Outcome
from service.prediction.pipeline import Pipeline
from service.scheduling.batching import unwrap

Headers = dict[bytes, bytes]
# Takes a reply's status, its headers but for the length, and its body.
Respond = Callable[[int, Sequence[tuple[bytes, bytes]], bytes], None]

_PLAIN = [(b"content-type", b"application/json")]
_REPLAYED = [*_PLAIN, (b"idempotent-replayed", b"true")]
_UNUSUAL = frozenset([b"expect", b"transfer-encoding", b"upgrade"])


class Express:
    def __init__(self, access: Access, pipeline: Pipeline, max_body_bytes: int) -> None:
        self._access, self._pipeline = access, pipeline
        self._most_bytes = min(max_body_bytes, UNWEIGHED_BYTES)

    def may_take(self, url: bytes, headers: Headers) -> bool:
        """Whether a POST's body is worth waiting for."""
        length = headers.get(b"content-length")
        return url == b"/predict" and 0 < int(length or 0) <= self._most_bytes and _UNUSUAL.isdisjoint(headers)

    def take(self, headers: Headers, body: bytes, respond: Respond) -> bool:
        """If it does, `respond` is called later. If not, nothing has been done."""
        started = time.perf_counter()
        try:
            caller, options = self._access.client_at_once(headers), options_of(b"", headers)
            if caller is None or caller.limits or options is None:
                return False
            content_type = headers.get(b"content-type", b"").decode("latin-1")
            payload = single_input(self._pipeline.model.input_kind, content_type, body)
            sent = Sent(content_type, body, caller, *options)
            question = sent.question(payload.inputs[0], payload.references[0], None, sent.options)
            if payload.fields or isinstance(question, Exception):
                return False
            self._pipeline.submit_one(question, partial(self._reply, respond, started))
        except Exception:
            return False
        return True

    def _reply(self, respond: Respond, started: float, outcome: Outcome | Exception) -> None:
        try:
            decided = unwrap(outcome)
            body = orjson.dumps(decided.document(self._pipeline.model.name))
        except Exception as error:
            problems.log_if_unforeseen(error)
            problem = problems.response(error)
            headers = [each for each in problem.raw_headers if each[0] != b"content-length"]
            respond(problem.status_code, headers, bytes(problem.body))
        else:
            metrics.REQUEST_SECONDS.observe(time.perf_counter() - started)
            respond(200, _REPLAYED if decided.replayed else _PLAIN, body)
