"""Turn a job's events into spans and metrics, by OpenTelemetry's GenAI conventions."""

import time

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span
from opentelemetry.util.types import AttributeValue

from gramway.errors import Code
from gramway.protocol import (
    Accepted,
    Check,
    Count,
    Decide,
    Decided,
    Embedded,
    Event,
    Failed,
    Finished,
    Generate,
    Job,
    JsonSchema,
    Started,
    Step,
    Tokenize,
    Usage,
)
from gramway.telemetry import spans
from gramway_gateway.observing.metrics import MODEL, Metrics, labels

_SAMPLING = ("temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty")
_WITH_USAGE = (Finished, Decided, Embedded)


class JobWatcher:
    def __init__(
        self, job: Job, operation: str, model: str, began: float, parent: Context, metrics: Metrics
    ) -> None:
        self._metrics, self._labels = metrics, labels(operation, model, _constraint_kind(job))
        self._began, self._queued = began, time.monotonic()
        attributes = self._labels | (_requested(job) if isinstance(job, Generate) else {})
        self._span = spans.tracer.start_span(f"{operation} {model}", parent, attributes=attributes)
        self._context = trace.set_span_in_context(self._span, parent)
        self._pause: Span | None = spans.tracer.start_span("wait", self._context)
        self._waiting = False  # True from preflight until a worker first starts the job.
        self._started: float | None = None  # When the latest worker started it.
        self._first_token: float | None = None
        self._ending: Event | None = None
        self._ended = 0.0
        self.trace = spans.carrier(self._context)

    @property
    def usage(self) -> Usage | None:
        return self._ending.usage if isinstance(self._ending, _WITH_USAGE) else None

    def saw(self, event: Event) -> None:
        now, metrics = time.monotonic(), self._metrics
        match event:
            case Accepted(compilation=compilation):
                self._waiting = True
                if compilation:
                    metrics.compiled(compilation, self._labels)
                    self._queued += compilation.seconds
                return
            case Started(origin):
                self._waited(started=True)
                self._started = now
                self._span.set_attribute("gramway.weights", origin.weights)
            case Step(prefill=prefill):
                if prefill is not None and self._started and not self._first_token:
                    self._first_token = self._started + prefill
            case _:
                self._ending, self._ended = event, now
        self._resume()

    def lapsed(self, silence: float) -> None:
        self._resume()
        since = time.time_ns() - int(silence * 1e9)
        self._pause = spans.tracer.start_span("failover", self._context, start_time=since)
        self._metrics.failovers[self._labels[MODEL]] += 1

    def queued(self) -> None:
        self._pause = self._pause or spans.tracer.start_span("wait", self._context)

    def end(self, error: Code | None) -> dict[str, object]:
        """Record the outcome, and return the fields for the log."""
        self._resume()
        self._waited(started=False)
        span, ending = self._span, self._ending
        error = error or (ending.code if isinstance(ending, Failed) else None)
        ended = self._ended or time.monotonic()
        outcome = error.value if error else _outcome(ending)
        self._metrics.ended(outcome, ended - self._began, self._labels)
        span.set_attribute("gramway.outcome", outcome)
        facts: dict[str, object] = {"model": self._labels[MODEL], "outcome": outcome}
        if error:
            spans.fail(span, outcome)
        elif isinstance(ending, _WITH_USAGE):
            usage = ending.usage
            span.set_attributes(_used(usage))
            self._metrics.used(usage, self._of_model)
            facts |= {"input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens}
            if isinstance(ending, Finished):
                span.set_attribute("gen_ai.response.finish_reasons", ending.reasons)
                self._time_tokens(usage.completion_tokens / len(ending.reasons), ended)
        span.end()
        return facts

    @property
    def _of_model(self) -> dict[str, str]:
        return {MODEL: self._labels[MODEL]}

    def _waited(self, *, started: bool) -> None:
        if self._waiting:
            own = self._of_model | {"gramway.started": str(started).lower()}
            self._metrics.wait.record(max(time.monotonic() - self._queued, 0), own)
        self._waiting = False

    def _time_tokens(self, tokens: float, ended: float) -> None:
        """Record token timings.

        If the whole answer was forced text, its end counts as first token.
        """
        first = min(self._first_token or ended, ended)
        self._metrics.first_token.record(first - self._began, self._labels)
        if self._first_token and tokens > 1:
            self._metrics.per_token.record((ended - first) / (tokens - 1), self._labels)

    def _resume(self) -> None:
        if self._pause:
            self._pause.end()
        self._pause = None


def _outcome(ending: Event | None) -> str:
    if isinstance(ending, Finished) and "length" in ending.reasons:
        return "length"
    return "completed" if ending else "cancelled"


def _constraint_kind(job: Job) -> str:
    match job:
        case Count(counted) | Tokenize(Generate() as counted):
            return _constraint_kind(counted)
        case Generate(constraint=JsonSchema()) | Check(JsonSchema()):
            return "json_schema"
        case Generate(constraint=constraint) | Check(constraint) if constraint:
            return type(constraint).__name__.lower()
        case Generate(tools=tools):
            return "tools" if tools else "none"
    return "decision" if isinstance(job, Decide) else "none"


def _requested(job: Generate) -> dict[str, AttributeValue]:
    fields = {name: getattr(job.sampling, name) for name in _SAMPLING}
    fields |= {"max_tokens": job.max_tokens, "choice.count": job.n if job.n > 1 else None}
    given = {f"gen_ai.request.{name}": each for name, each in fields.items() if each is not None}
    return given | {
        "gen_ai.output.type": "json" if isinstance(job.constraint, JsonSchema) else "text"
    }


def _used(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.thinking_tokens,
        "gramway.usage.forced_tokens": usage.forced_tokens,
        "gramway.usage.drafted_tokens": usage.drafted_tokens,
        "gramway.usage.accepted_tokens": usage.accepted_tokens,
    }
