"""Sending the last spans, as a process stops."""

import time

import pytest
from opentelemetry import trace

from gramway.telemetry import export
from tests.support.collector import collecting
from tests.support.processes import free_port


@pytest.fixture
def pending(monkeypatch):
    """Starts tracing, and returns the provider with one span unsent, and its trace's id."""

    def start(url):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "5")
        monkeypatch.setattr(trace, "set_tracer_provider", id)
        provider = export.start_tracing("worker")
        (span := provider.get_tracer("test").start_span("last")).end()
        return provider, f"{span.context.trace_id:032x}"

    return start


def test_a_collector_that_is_down_is_not_waited_for(pending):
    provider, _ = pending(f"http://127.0.0.1:{free_port()}")
    began = time.monotonic()
    export.stop(provider)
    assert time.monotonic() - began < export.LAST_EXPORT / 2


def test_a_collector_that_is_slow_is_waited_for(pending):
    class Slow(list):
        def append(self, item):
            time.sleep(3 * export.QUICK_EXPORT)
            super().append(item)

    with collecting() as collector:
        collector.received = Slow()
        provider, trace_id = pending(collector.url)
        export.stop(provider)
        assert [span.name for span in collector.spans(trace_id)] == ["last"]
