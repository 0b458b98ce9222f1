"""Load a model into this process."""

from typing import TYPE_CHECKING, TypedDict

from gramway import backends
from gramway.errors import SetupError
from gramway.names import served_name

if TYPE_CHECKING:
    from gramway.worker.local import Local


class Options(TypedDict, total=False):
    """Each has the same meaning as the worker's flag of that name, such as --gpu-layers."""

    slots: int
    context: int
    threads: int
    gpu_layers: int
    kv_tokens: int
    kv_type: str
    kv_layout: str
    tensor_split: tuple[float, ...]
    cpu_moe: bool
    share_gpu: bool
    text_only: bool


def check(options: Options) -> None:
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"Gramway() has no keyword {min(unknown)}.")
    for name in ("slots", "context", "threads", "kv_tokens"):
        size = options.get(name)
        if size is not None and not (isinstance(size, int) and size > 0):
            raise SetupError(f"{name} must be a whole number above 0, not {size!r}.")


def load(model: str, backend: str | None, options: Options) -> "Local":
    backend = (backend or backends.default_backend()).lower()
    if backend not in backends.BACKENDS:
        raise SetupError(f"The backend is {' or '.join(backends.BACKENDS)}, not {backend}.")
    with backends.installed(backend):
        from gramway.engine.backend import BackendOptions
        from gramway.worker.local import Local
        from gramway.worker.settings import Settings

    loaded = backends.package(backend).load(model, BackendOptions(**options))
    return Local(loaded, served_name(model), Settings(prefix_cache_mb=None))
