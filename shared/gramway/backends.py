"""Import a backend's package by its name."""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from gramway.errors import SetupError

if TYPE_CHECKING:
    from gramway.engine.backend import BackendOptions
    from gramway.engine.loaded import Loaded
    from gramway.engine.preview import Preview

BACKENDS = ("llamacpp", "mlx")  # Each is both a pip extra and a package, gramway_<name>.
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


class Package(Protocol):
    """The functions of each gramway_<backend> package. `model` is a value of --model."""

    def load(self, model: str, options: "BackendOptions") -> "Loaded": ...

    def preview(self, model: str, options: "BackendOptions") -> "AbstractContextManager[Preview]":
        """Describe the model without reading or downloading its weights."""

    def pull(self, model: str) -> str:
        """Do now whatever downloading and converting `load` would. Returns the path."""


def package(backend: str) -> Package:
    with installed(backend):
        return cast(Package, import_module(f"gramway_{backend}"))


def default_backend() -> str:
    return "mlx" if (platform.system(), platform.machine()) == ("Darwin", "arm64") else "llamacpp"


@contextmanager
def installed(backend: str) -> Iterator[None]:
    """Turn a failed import of a backend's dependency into advice on installing the backend."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"Install Gramway's extra [{backend}]. In a clone: make install BACKEND={backend}"
        raise SetupError(f"The {backend} backend needs {error.name}. {advice}") from None
