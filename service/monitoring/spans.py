"""A span for each request, decision and consultation. None holds an input, a label, a reference or a key."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry import baggage, context, propagate, trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from model_store.remote.outgoing import TRACE_HEADERS
from service.accounting.decision import Decision

_DECISION_FIELDS = ("decision", "status", "reason", "answered_by", "gain", "c0", "model_version", "policy_version")


class Traces:
    """A worker's tracer. A global one would turn on FastAPI's own spans, which hold queries and miss /predict."""

    def __init__(self, exporters: Sequence[SpanExporter]) -> None:
        resource = Resource.create({"service.version": version("deferral-service")})
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "deferral"}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("deferral")

    def around(self, app: ASGIApp, route_of: Callable[[str, str], str | None]) -> ASGIApp:
        """Wraps an application in a span for each request, but for those whose `route_of(method, path)` is None."""

        async def traced(scope: Scope, receive: Receive, send: Send) -> None:
            if (route := route_of(method := scope["method"], scope["path"])) is None:
                await app(scope, receive, send)
                return

            async def recording_status(message: Message) -> None:
                if message["type"] == "http.response.start":
                    span.set_attribute("http.response.status_code", message["status"])
                    if message["status"] >= 500:
                        span.set_status(StatusCode.ERROR)
                await send(message)

            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            attributes = {"http.request.method": method, "http.route": route}
            with self._span(f"{method} {route}", SpanKind.SERVER, attributes, propagate.extract(headers)) as span:
                await app(scope, receive, recording_status)

        return traced

    def deciding(self) -> tuple[contextvars.Context, Callable[[Decision | Exception], None]]:
        """Starts an input's span. Returns a context in which that is the parent, and the function that ends it."""
        span, within = self._tracer.start_span("decide"), contextvars.copy_context()
        within.run(context.attach, trace.set_span_in_context(span))

        def end(result: Decision | Exception) -> None:
            if isinstance(result, Exception):
                _mark_failed(span, result)
            elif span.is_recording():
                known = {name: value for name in _DECISION_FIELDS if (value := getattr(result, name)) is not None}
                span.set_attributes({f"deferral.{name}": value for name, value in known.items()})
                span.set_attribute("deferral.decision_id", result.id)
            span.end()

        return within, end

    @contextmanager
    def consulting(self, decision_id: str, expert: str) -> Iterator[None]:
        attributes = {"deferral.decision_id": decision_id, "deferral.expert": expert}
        with self._span(f"consult {expert}", SpanKind.CLIENT, attributes):
            headers: dict[str, str] = {}
            # An expert may be another company's, and baggage is whatever the caller's systems put there.
            propagate.inject(headers, baggage.clear())
            token = TRACE_HEADERS.set(tuple(headers.items()))
            try:
                yield
            finally:
                TRACE_HEADERS.reset(token)

    def close(self) -> None:
        """Exports the spans that are still waiting."""
        self._provider.shutdown()

    @contextmanager
    def _span(
        self, name: str, kind: SpanKind, attributes: dict[str, str], parent: context.Context | None = None
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield span
            except Exception as error:
                _mark_failed(span, error)
                raise


def _mark_failed(span: Span, error: Exception) -> None:
    """Marks a span with an error's type, but not its message, which may quote a part of the input."""
    span.set_status(StatusCode.ERROR)
    span.set_attribute("error.type", type(error).__name__)
