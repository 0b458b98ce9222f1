"""Set up OpenTelemetry from its standard OTEL_* variables. By default nothing is exported."""

import os
import socket
import threading
import time
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import entry_points, version
from typing import Any, Literal
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass
from uuid import uuid4

from opentelemetry import trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from gramway.errors import SetupError

LAST_EXPORT = 3.0  # The most seconds to spend on the final export at shutdown.
# If the final export takes longer than this, check whether the collector is down.
QUICK_EXPORT = 0.2

Signal = Literal["traces", "metrics"]

_INSTANCE = str(uuid4())
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_DEFAULT_COLLECTORS = {
    "otlp_proto_http": "http://localhost:4318",
    "otlp_proto_grpc": "http://localhost:4317",
}
# These need no exporter. A gateway always serves /metrics.
_NO_EXPORTER = ("", "none", "prometheus")


def start_tracing(part: str) -> TracerProvider:
    """Start tracing. It runs even with no exporter, to give the logs their trace ids."""
    try:
        import_module("opentelemetry.propagate")  # It reads OTEL_PROPAGATORS when it is imported.
    except ValueError as error:
        raise SetupError(f"OTEL_PROPAGATORS: {error}") from None
    provider = TracerProvider(resource=_resource(part), shutdown_on_exit=False)
    exporters = list(_exporters("traces"))
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider if exporters else _IdsOnly(provider))
    return provider


class _IdsOnly(trace.NoOpTracer, trace.TracerProvider):
    """Makes spans that have their ids and record nothing, which saves 8 kB for each open request.

    A sampler that dropped them would also stop the traces of workers that do have an exporter.
    """

    def __init__(self, provider: TracerProvider) -> None:
        self._tracer = provider.get_tracer("gramway")

    def get_tracer(self, *_: Any, **__: Any) -> trace.Tracer:
        return self

    def start_span(self, *arguments: Any, **options: Any) -> trace.Span:
        span = self._tracer.start_span(*arguments, **options)
        return trace.NonRecordingSpan(span.get_span_context())


def start_metering(part: str, scraped: MetricReader) -> MeterProvider:
    readers = [scraped, *map(PeriodicExportingMetricReader, _exporters("metrics"))]
    return MeterProvider(readers, _resource(part), shutdown_on_exit=False)


def stop(*providers: TracerProvider | MeterProvider) -> None:
    """Export what is pending, but with a deadline: the SDK would keep retrying a dead collector."""
    deadline = time.monotonic() + LAST_EXPORT
    for ended in list(map(_start_stopping, providers)):
        ended.wait(deadline - time.monotonic())


def _start_stopping(provider: TracerProvider | MeterProvider) -> threading.Event:
    """Shut down in the background. The event is set when that ends, or the collector is down."""
    signal: Signal = "traces" if isinstance(provider, TracerProvider) else "metrics"
    ended = threading.Event()

    def send() -> None:
        try:
            provider.shutdown()
        finally:
            ended.set()

    def give_up() -> None:
        if not ended.wait(QUICK_EXPORT) and all(map(_is_down, _collectors(signal))):
            ended.set()

    for work in (send, give_up):
        threading.Thread(target=work, daemon=True).start()
    return ended


def _collectors(signal: Signal) -> Iterator[str]:
    """The URL of each exporter's collector, or "" if it isn't known."""
    for name in _exporter_names(signal):
        default = _DEFAULT_COLLECTORS.get(name, "")
        yield default and (_otlp(signal, "ENDPOINT") or default)


def _is_down(url: str) -> bool:
    """True only if it is certainly down: it refuses connections, or can't be found or routed to."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")  # gRPC needs no scheme.
        host, port = parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        if host and port and (getproxies().keys() <= {"no"} or proxy_bypass(host)):
            socket.create_connection((host, port), LAST_EXPORT).close()
    except (ValueError, TimeoutError):
        return False
    except OSError:
        return True
    return False


def _resource(part: str) -> Resource:
    defaults = {
        "service.name": f"gramway-{part}",
        "service.version": version("gramway"),
        "service.instance.id": _INSTANCE,
    }
    return Resource.create(defaults).merge(OTELResourceDetector().detect())


def _exporters(signal: Signal) -> Iterator[Any]:
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    for name in _exporter_names(signal):
        if name not in installed.names:
            known = ", ".join(sorted(installed.names | {"none", "otlp"}))
            variable = f"OTEL_{signal.upper()}_EXPORTER"
            raise SetupError(f"{variable} names {name!r}. The installed exporters are {known}.")
        yield installed[name].load()()


def _exporter_names(signal: Signal) -> Iterator[str]:
    if _setting("OTEL_SDK_DISABLED") == "true":
        return
    default = "otlp" if _otlp(signal, "ENDPOINT") else "none"
    for name in map(str.strip, (_setting(f"OTEL_{signal.upper()}_EXPORTER") or default).split(",")):
        if name == "otlp":
            if (protocol := _otlp(signal, "PROTOCOL") or "http/protobuf") not in _OTLP:
                raise SetupError(f"OTLP's protocol is http/protobuf or grpc, not {protocol!r}.")
            yield _OTLP[protocol]
        elif name not in _NO_EXPORTER:
            yield name


def _otlp(signal: Signal, setting: str) -> str:
    names = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
    return next(filter(None, map(_setting, names)), "")


def _setting(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()
