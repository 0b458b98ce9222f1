"""All metrics except the store's. Workers report through Redis, so a gateway exports theirs too.

No label contains a caller's text: a model's name is always one that a worker serves.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from opentelemetry.exporter.prometheus import PrometheusMetricReader
from opentelemetry.metrics import Histogram, Observation
from prometheus_client import CollectorRegistry, generate_latest

from gramway.bus.client import Client
from gramway.protocol import Compilation, Usage, WorkerInfo
from gramway.telemetry.export import start_metering

MODEL = "gen_ai.request.model"

Labels = Mapping[str, str]

# The GenAI conventions' bucket boundaries, extended at both ends: a GPU's tokens are quicker, and a
# CPU's prefill is slower.
_DOUBLING = [0.01 * 2**power for power in range(17)]
_FIRST_TOKEN = [0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5]
_FIRST_TOKEN += [10, 20, 40, 80]
_PER_TOKEN = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75]
_PER_TOKEN += [1, 2.5]
_SHORT = [0.001, 0.0025, 0.005, *_DOUBLING]

_OF_WORKERS: dict[str, tuple[str, Callable[[WorkerInfo], int]]] = {
    "workers": ("Live workers.", lambda worker: 1),
    "slots.used": ("Slots at work.", lambda worker: worker.load.slots),
    "slots.limit": ("All slots.", lambda worker: worker.slots),
    "kv.used": ("Tokens in the slots at work.", lambda worker: worker.load.tokens),
    "kv.limit": ("Tokens that all slots can hold.", lambda worker: worker.kv_limit),
}


def labels(operation: str, model: str, constraint: str) -> dict[str, str]:
    return {
        "gen_ai.provider.name": "gramway",
        "gen_ai.operation.name": operation,
        MODEL: model,
        "gramway.constraint": constraint,
    }


class Metrics:
    def __init__(self, client: Client) -> None:
        self._client, self._registry = client, CollectorRegistry()
        reader = PrometheusMetricReader(scope_info_enabled=False, registry=self._registry)
        self.provider = start_metering("gateway", reader)
        meter = self.provider.get_meter("gramway")

        def seconds(name: str, about: str, bounds: list[float]) -> Histogram:
            return meter.create_histogram(
                name, "s", about, explicit_bucket_boundaries_advisory=bounds
            )

        count = partial(meter.create_counter, unit="")
        self._duration = seconds("gen_ai.server.request.duration", "A whole request.", _DOUBLING)
        self.first_token = seconds(
            "gen_ai.server.time_to_first_token", "Until the model chose a token.", _FIRST_TOKEN
        )
        self.per_token = seconds(
            "gen_ai.server.time_per_output_token", "For each later token.", _PER_TOKEN
        )
        self.wait = seconds("gramway.queue.wait", "For a worker with room.", _SHORT)
        self._compile = seconds("gramway.compile.duration", "For a new constraint.", _SHORT)
        self._requests = count("gramway.requests", description="Requests, by outcome.")
        self._lookups = count("gramway.compile.lookups", description="In the grammar cache.")
        self._tokens = count("gramway.tokens", description="Of the requests that succeeded.")
        self.failovers: Counter[str] = Counter()  # By model.
        about = "Jobs whose worker fell silent."
        meter.create_observable_counter("gramway.failovers", [self._failovers], description=about)

        gauge = meter.create_observable_gauge
        gauge("gramway.redis.up", [self._redis_up], description="1 while Redis answers.")
        gauge("gramway.queue.depth", [self._depths], description="Jobs that wait for a worker.")
        for name, (about, read) in _OF_WORKERS.items():
            gauge(f"gramway.{name}", [partial(self._totals, read)], description=about)

    def scrape(self) -> bytes:
        return generate_latest(self._registry)

    def refused(self, operation: str, outcome: str) -> None:
        """Count a request that was refused before its model and constraint were known."""
        self._requests.add(1, labels(operation, "", "") | {"gramway.outcome": outcome})

    def ended(self, outcome: str, seconds: float, labels: Labels) -> None:
        self._requests.add(1, {**labels, "gramway.outcome": outcome})
        failed = {} if outcome in ("completed", "length") else {"error.type": outcome}
        self._duration.record(seconds, {**labels, **failed})

    def compiled(self, compilation: Compilation, labels: Labels) -> None:
        own = {name: labels[name] for name in (MODEL, "gramway.constraint")}
        self._lookups.add(1, own | {"gramway.cache": "hit" if compilation.cached else "miss"})
        if not compilation.cached:
            self._compile.record(compilation.seconds, own)

    def used(self, usage: Usage, labels: Labels) -> None:
        for field in usage.__struct_fields__:
            kind = {"gramway.token.type": field.removesuffix("_tokens")}
            self._tokens.add(getattr(usage, field), {**labels, **kind})

    def _failovers(self, _: object) -> Iterator[Observation]:
        """Report 0 for each served model, or Prometheus would miss the first increase."""
        for model in {*self.failovers, *(self._client.depths or ())}:
            yield Observation(self.failovers[model], {MODEL: model})

    def _redis_up(self, _: object) -> Iterator[Observation]:
        yield Observation(int(self._client.depths is not None))

    def _depths(self, _: object) -> Iterator[Observation]:
        for model, depth in (self._client.depths or {}).items():
            yield Observation(depth, {MODEL: model})

    def _totals(self, read: Callable[[WorkerInfo], int], _: object) -> Iterator[Observation]:
        totals: Counter[str] = Counter()
        for worker in self._client.live:
            totals[worker.model] += read(worker)
        for model in self._client.depths or ():
            yield Observation(totals[model], {MODEL: model})
