"""The routes that say what is served: /v1/models, /v1/status, /metrics, /health and /ready."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any, Self

from litestar import Response, get
from litestar.params import FromPath, FromQuery
from msgspec import UNSET, Struct, UnsetType
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from gramway.errors import Code, GramwayError
from gramway.protocol import Kind, ToolSyntax, WorkerInfo
from gramway_gateway.context import Gateway, HttpRequest

_USES = {  # By a model's first kind of job.
    "chat": "Chat and decisions",
    "decisions": "Decisions only, and no chat",
    "completions": "Completions only, and no chat",
    "embeddings": "Embeddings only, and no chat",
}


class Serving(Struct, frozen=True):
    """The workers that serve a model with the same backend and weights."""

    backend: str
    weights: str
    description: str
    workers: int


class Model(Struct, kw_only=True):
    id: str
    object: str = "model"
    created: int
    owned_by: str = "gramway"
    context_length: int
    capabilities: list[str]
    tool_syntax: ToolSyntax | None
    backends: list[Serving]
    dimensions: int | UnsetType = UNSET  # For an embedding model, the length of its vectors.
    # For Anthropic's client.
    type: str = "model"
    display_name: str
    created_at: datetime
    lifecycle: str = "active"
    max_input_tokens: int


class NamedModel(Struct):
    name: str
    description: str
    release_date: str
    context_length: int
    capabilities: list[str]
    tool_syntax: ToolSyntax | None
    backends: list[Serving]


class Models(Struct, kw_only=True):
    object: str = "list"
    data: list[Model]  # For OpenAI's client.
    models: list[NamedModel]  # For TypeSafe's.
    has_more: bool = False  # For Anthropic's, which reads `data`.


class Worker(Struct):
    id: str
    model: str
    backend: str
    weights: str
    device: str
    slots: int
    jobs: int
    slots_used: int
    context: int
    kv_tokens: int
    kv_limit: int
    kinds: tuple[Kind, ...]
    sees: bool

    @classmethod
    def of(cls, info: WorkerInfo) -> Self:
        return cls(
            id=info.id,
            model=info.model,
            backend=info.origin.backend,
            weights=info.origin.weights,
            device=info.device,
            slots=info.slots,
            jobs=info.jobs,
            slots_used=info.load.slots,
            context=info.context,
            kv_tokens=info.load.tokens,
            kv_limit=info.kv_limit,
            kinds=info.kinds,
            sees=info.sees,
        )


class Fleet(Struct):
    workers: list[Worker]
    waiting: dict[str, int]


class Status(Struct):
    status: str
    store: str | UnsetType = UNSET  # What is wrong with the store.


@get("/v1/models")
async def models(request: HttpRequest) -> Models:
    """List the models that are being served."""
    return await _served(Gateway.of(request))


@get("/v1/models/{name:path}")
async def model(request: HttpRequest, name: FromPath[str]) -> Model:
    """One served model."""
    name = name.removeprefix("/")
    for served in (await _served(Gateway.of(request))).data:
        if served.id == name:
            return served
    message = "There is no such model. /v1/models lists them."
    raise GramwayError(Code.MODEL_NOT_FOUND, message, "model")


@get("/v1/status")
async def fleet(request: HttpRequest) -> Fleet:
    """The workers, and how many jobs wait for each model."""
    client = Gateway.of(request).client
    return Fleet([Worker.of(info) for info in await client.workers()], await client.waiting())


@get("/metrics", media_type="text/plain")
async def metrics(request: HttpRequest) -> Response[bytes]:
    """This gateway's requests and the whole fleet's load, for Prometheus."""
    headers = {"content-type": CONTENT_TYPE_PLAIN_0_0_4}
    return Response(Gateway.of(request).metrics.scrape(), headers=headers)


@get("/health")
async def health() -> Status:
    """200 for as long as the gateway's process is running."""
    return Status("ok")


@get("/ready")
async def ready(request: HttpRequest, store: FromQuery[bool] = False) -> Status:
    """200 once Redis answers and a worker serves a model, and 503 otherwise.

    If only the store is failing, the status is `degraded`. With `store=true` that is a 503 too.
    """
    gateway = Gateway.of(request)
    if not await gateway.client.workers():
        raise GramwayError(Code.NO_WORKER, "No worker is serving a model yet.")
    if not (fault := gateway.ledger.fault):
        return Status("ready")
    if store:
        raise GramwayError(fault.code, fault.message)
    # All gateways share the store, so a 503 would make a load balancer drop every one, though chat
    # still works.
    return Status("degraded", fault.message)


async def _served(gateway: Gateway) -> Models:
    by_name = defaultdict(list)
    for worker in await gateway.client.workers():
        by_name[worker.model].append(worker)
    served = Models(data=[], models=[])
    for name, workers in by_name.items():
        first, context = workers[0], min(worker.context for worker in workers)
        descriptions = {worker.origin: worker.description for worker in workers}
        backends = [
            Serving(origin.backend, origin.weights, descriptions[origin], count)
            for origin, count in Counter(worker.origin for worker in workers).items()
        ]
        about: dict[str, Any] = {
            "context_length": context,
            "capabilities": [*first.kinds, *["vision"] * any(each.sees for each in workers)],
            "tool_syntax": first.tool_syntax,
            "backends": backends,
        }
        started = datetime.fromtimestamp(first.started, UTC)
        served.data.append(
            Model(
                id=name,
                created=first.started,
                dimensions=first.vectors.dimensions if first.vectors else UNSET,
                display_name=name,
                created_at=started,
                max_input_tokens=context,
                **about,
            )
        )
        kinds = " and ".join(sorted({serving.backend for serving in backends}))
        day = started.date().isoformat()
        uses = _USES[first.kinds[0]]
        served.models.append(NamedModel(name, f"{uses}, on {kinds}", day, **about))
    return served
