"""Make a loaded model ready for jobs, and describe it."""

import time
from uuid import uuid4

from gramway.engine.backend import Capabilities
from gramway.engine.decisions.joint import JointHead
from gramway.engine.embedding.model import Embedder
from gramway.engine.loaded import Loaded
from gramway.errors import NO_TEMPLATE, SetupError
from gramway.protocol import Origin, SamplingDefaults, WorkerInfo
from gramway.worker.embedding import EmbeddingService
from gramway.worker.joint import JointService
from gramway.worker.language import LanguageService
from gramway.worker.service import Service
from gramway.worker.settings import Settings

GENERIC_CALLS = (
    "This model's template shows no tool calls that Gramway can read, so tools use a generic "
    "syntax. Calls are still valid, but the model may choose them poorly."
)


def serving(model: Loaded, name: str, settings: Settings) -> tuple[Service, WorkerInfo]:
    service, about = _service(model, settings), model.description
    return service, WorkerInfo(
        uuid4().hex,
        name,
        Origin(about.backend, about.weights),
        service.fingerprint,
        about.device,
        about.summary,
        service.context,
        service.slots,
        int(time.time()),
        service.kinds,
        service.proposers,
        about.warnings + _warnings(service),
        service.tool_syntax,
        sampling=about.sampling if settings.sampling == "model" else SamplingDefaults(),
        makers_sampling=about.sampling,
        kv_pool=0 if isinstance(model, JointHead | Embedder) else _pool(model.capabilities),
        kv_cache=about.kv_cache,
        memory=about.memory,
        sees=service.sees,
        vectors=model.shape if isinstance(model, Embedder) else None,
    )


def _service(model: Loaded, settings: Settings) -> Service:
    if isinstance(model, JointHead):
        return JointService(model, settings.calibration)
    if not isinstance(model, Embedder):
        return LanguageService(model, settings)
    if settings.calibration:
        raise SetupError("--calibration doesn't apply to an embedding model.")
    return EmbeddingService(model)


def _warnings(service: Service) -> tuple[str, ...]:
    if service.kinds == ("completions",):
        return (NO_TEMPLATE,)
    return (GENERIC_CALLS,) if service.tool_syntax == "generic" else ()


def _pool(sizes: Capabilities) -> int:
    return sizes.kv_tokens if sizes.kv_tokens < sizes.slots * sizes.context else 0
