"""Choose the workers that may take a request, and say which answered it."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from msgspec import Meta, Struct

from gramway import protocol
from gramway.errors import NO_TEMPLATE, Code, GramwayError
from gramway.protocol import (
    Count,
    Decide,
    Generate,
    Job,
    Kind,
    Origin,
    SamplingDefaults,
    WorkerInfo,
)

# The model name that TypeSafe's client sends when its user gives none.
TYPESAFE_DEFAULT = "jev-latest"
_TAKES_BACK = "It needs a model that can take tokens back, which a recurrent one can't."
_NEEDS = {
    "lookup": _TAKES_BACK,
    "recall": _TAKES_BACK,
    "draft": "Start one with --draft-model.",
    "mtp": "Start one with --mtp, on a GGUF that has next-token layers.",
}
_ROUTES: dict[Kind, str] = {
    "chat": "/v1/chat/completions",
    "decisions": "/v1/systemone or /v1/decisions",
    "completions": "/v1/completions",
    "embeddings": "/v1/embeddings",
}


@dataclass(frozen=True)
class Route:
    model: str
    pin: str  # Limits the job to workers with a given backend, weights or ability.
    workers: list[WorkerInfo]
    # True if the workers have all left. Their replacements may have other weights.
    is_waiting: bool = False

    @property
    def context(self) -> int:
        """The shortest context, so that a job that fits will fit on any of the workers."""
        return min(worker.context for worker in self.workers)

    @property
    def sampling(self) -> SamplingDefaults:
        """The oldest worker's defaults. The job carries them, so failover can't change them."""
        return min(self.workers, key=lambda worker: (worker.started, worker.id)).sampling

    @property
    def origin(self) -> Origin | None:
        """The backend and weights that will answer, or None if the workers differ."""
        origins = {worker.origin for worker in self.workers}
        return origins.pop() if len(origins) == 1 and not self.is_waiting else None

    @property
    def sees(self) -> bool:
        """Whether any of the workers takes images."""
        return any(worker.sees for worker in self.workers)

    def for_job(self, job: Job) -> "Route":
        """Send images only to workers that take them. If none does, any worker refuses the job."""
        if not (self.sees and _has_images(job)):
            return self
        seeing = [worker for worker in self.workers if worker.sees]
        return Route(self.model, protocol.with_images(self.pin), seeing, self.is_waiting)


class Routed(Struct, kw_only=True):
    """The fields by which any request chooses its workers, and its place in their queue."""

    # The kind of model that the request needs. With None any will do, and a language model is
    # preferred.
    kind: ClassVar[Kind | None] = None

    model: str | None = None
    backend: str | None = None
    weights: str | None = None
    service_tier: str | None = None
    deadline: Annotated[float, Meta(gt=0)] | None = None  # Seconds.
    prompt_cache_key: Any = None  # Requests with the same key prefer the same worker.

    def route(self, workers: list[WorkerInfo], proposer: str = "") -> Route:
        if not workers:
            raise GramwayError(Code.NO_WORKER, "No worker is serving a model. Start one.")
        model = self._model(workers)
        workers, pin = [worker for worker in workers if worker.model == model], ""
        # A hash of weights implies a backend, so its pin replaces the backend's.
        for field in ("backend", "weights"):
            if wanted := getattr(self, field):
                pin = wanted.strip().lower()
                _require(field, pin, sorted({getattr(w.origin, field) for w in workers}))
                workers = [worker for worker in workers if pin in worker.pins]
        if proposer and not (workers := [each for each in workers if proposer in each.proposers]):
            message = f"No worker of this model can speculate by {proposer}. {_NEEDS[proposer]}"
            raise GramwayError(Code.UNSUPPORTED_BY_MODEL, message, "speculation")
        return Route(model, protocol.pin(pin, proposer), workers)

    def _model(self, workers: list[WorkerInfo]) -> str:
        """The model that the request names, or else the only one that serves its kind."""
        kinds = {worker.model: worker.kinds for worker in workers}
        served = sorted(kinds)
        able = [name for name in served if (self.kind or "completions") in kinds[name]]
        able = able if self.kind else able or served
        named = None if self.model == TYPESAFE_DEFAULT and self.model not in served else self.model
        if not named and len(able) > 1:
            message = f"Name a model. These are served: {', '.join(able)}."
            raise GramwayError(Code.INVALID_REQUEST, message, "model")
        model = named or (able or served)[0]
        _require("model", model, served)
        if self.kind and model not in able:
            own = kinds[model][0]
            message = f"{model} is for {own}, at {_ROUTES[own]}, and not for {self.kind}."
            advice = f"Use {' or '.join(able)}." if able else f"Start a model for {self.kind}."
            if own == "completions" and self.kind != "embeddings" and not able:
                message, advice = f"{model} can't be used for {self.kind}.", NO_TEMPLATE
            raise GramwayError(Code.UNSUPPORTED_BY_MODEL, f"{message} {advice}", "model")
        return model


def origin_headers(origin: Origin) -> dict[str, str]:
    return {"x-gramway-backend": origin.backend, "x-gramway-weights": origin.weights}


def _has_images(job: Job) -> bool:
    match job:
        case Count(counted):
            return _has_images(counted)
        case Generate(turns):
            return any(turn.images for turn in turns)
    return isinstance(job, Decide) and bool(job.images)


def _require(field: str, wanted: str, served: list[str]) -> None:
    if wanted not in served:
        listed = ", ".join(served)
        message = f"No worker has the {field} {wanted[:200]!r}. These are served: {listed}."
        raise GramwayError(Code.MODEL_NOT_FOUND, message, field)
