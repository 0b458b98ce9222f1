"""How a model is named: a hub repository, a folder or a GGUF file, then perhaps `:Q4_K_M`."""

import re
from pathlib import Path


def split_quantization(model: str) -> tuple[str, str | None]:
    found = re.fullmatch(r"(.+):(\w[\w.-]*)", model)
    return (found[1], found[2].upper()) if found and not Path(model).exists() else (model, None)


def served_name(model: str) -> str:
    """The name that clients use unless the operator picks one. It never shows a path."""
    name = split_quantization(model)[0]
    path = Path(name).expanduser()
    if path.is_file():
        return path.stem
    return path.resolve().name if path.is_dir() else name


def full_name(name: str) -> str:
    """A repository's name as it is, and a file's or a folder's whole path."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else name


def server_url(url: str) -> str:
    """A server's root, from an address as people type it."""
    return (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1")
