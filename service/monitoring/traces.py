"""The switch for traces. Unless OpenTelemetry's own variables ask for them, nothing that makes one is imported."""

import logging
import os
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from service.monitoring.spans import Traces

log = logging.getLogger(__name__)

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def from_environment() -> "Traces | None":
    """Returns the traces that the OTEL_ variables ask for, if any.

    A platform may set them for every program that it runs, so one that can't be followed only earns a warning.
    """
    if not (names := _exporters()):
        return None
    try:
        from service.monitoring.spans import Traces

        installed = entry_points(group="opentelemetry_traces_exporter")
        if missing := [name for name in names if name not in installed.names]:
            raise ModuleNotFoundError(f"no exporter {missing[0]!r} is installed")
        return Traces([installed[name].load()() for name in names])
    except ImportError as error:
        log.warning("traces are off: %s. The `traces` extra brings OTLP over http/protobuf", error)
    except Exception as error:  # Its message may quote a header that holds a token.
        log.warning("traces are off: OpenTelemetry refused an OTEL_ variable (%s)", type(error).__name__)
    return None


def _exporters() -> list[str]:
    if _setting("SDK_DISABLED") == "true":
        return []
    usual = "otlp" if _setting("EXPORTER_OTLP_TRACES_ENDPOINT") or _setting("EXPORTER_OTLP_ENDPOINT") else "none"
    protocol = _setting("EXPORTER_OTLP_TRACES_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL") or "http/protobuf"
    names = [name.strip() for name in (_setting("TRACES_EXPORTER") or usual).split(",")]
    return [_OTLP_EXPORTERS.get(protocol, protocol) if name == "otlp" else name for name in names if name != "none"]


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()
