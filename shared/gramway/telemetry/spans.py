"""Make spans, and carry a trace from a gateway to a worker."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from opentelemetry.util.types import Attributes
from structlog.contextvars import bound_contextvars

from gramway.errors import GramwayError

tracer = trace.get_tracer("gramway")

_W3C = TraceContextTextMapPropagator()


@contextmanager
def span(name: str, attributes: Attributes = None, parent: Context | None = None) -> Iterator[Span]:
    """A span for the block. It records only an error's type, as a message may quote a prompt."""
    started = tracer.start_span(name, parent, attributes=attributes)
    try:
        yield started
    except Exception as error:
        fail(started, error.code.value if isinstance(error, GramwayError) else type(error).__name__)
        raise
    except BaseException:
        started.set_attribute("gramway.cancelled", True)
        raise
    finally:
        started.end()


def fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def carrier(parent: Context) -> dict[str, str]:
    fields: dict[str, str] = {}
    _W3C.inject(fields, parent)
    return fields


def carried(fields: Mapping[str, str]) -> Context:
    return _W3C.extract(fields)


def ids(request_id: str, parent: Context) -> dict[str, str]:
    """The ids that tie a log line to its request and its trace."""
    trace_id = trace.get_current_span(parent).get_span_context().trace_id
    return {"request_id": request_id} | ({"trace_id": f"{trace_id:032x}"} if trace_id else {})


@contextmanager
def working_on(request_id: str, parent: Context) -> Iterator[None]:
    """The block's spans and logs belong to this request."""
    token = context.attach(parent)
    try:
        with bound_contextvars(**ids(request_id, parent)):
            yield
    finally:
        context.detach(token)
