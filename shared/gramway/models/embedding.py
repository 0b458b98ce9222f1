"""How sentence-transformers runs a checkpoint, as told by the files that it saves with one."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gramway.errors import SetupError
from gramway.protocol import Pooling

_MODULES = "modules.json"
_LAYOUTS = (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
_POOLINGS: dict[str, Pooling] = {  # By the library's names, both old and new.
    "mean": "mean",
    "mean_tokens": "mean",
    "cls": "cls",
    "cls_token": "cls",
    "lasttoken": "last",
}


@dataclass(frozen=True)
class Recipe:
    pooling: Pooling
    normalized: bool = True
    most_tokens: int | None = None  # In one input. It may be fewer than the model has room for.
    lowercases: bool = False  # Before the tokenizer, which may do so as well.
    tokenizer: Path | None = None  # The checkpoint's tokenizer.json.
    prompt: str = ""  # What the library puts before each text unless it is told otherwise.


def is_embedding_checkpoint(files: Collection[str]) -> bool:
    return _MODULES in files


def recipe_in(folder: Path, name: str) -> Recipe | None:
    """None if the checkpoint is not an embedding model's."""
    if not (folder / _MODULES).exists():
        return None
    try:
        return _recipe(folder, name)
    except (AttributeError, LookupError, OSError, TypeError, ValueError) as error:
        reason = f"{type(error).__name__}: {error}"
        raise SetupError(f"The embedding settings of {name} can't be read ({reason}).") from None


def _recipe(folder: Path, name: str) -> Recipe:
    modules = json.loads((folder / _MODULES).read_bytes())
    layout = [module["type"].rpartition(".")[2] for module in modules]
    if layout not in _LAYOUTS:
        raise SetupError(
            f"{name} has the modules {', '.join(layout)}, and Gramway converts only "
            "Transformer, Pooling and Normalize. Name a GGUF repository or file instead."
        )
    modes = _pooling_modes(json.loads((folder / modules[1]["path"] / "config.json").read_bytes()))
    if len(modes) != 1 or modes[0] not in _POOLINGS:
        message = f"{name} pools by {' and '.join(modes) or 'nothing'}"
        raise SetupError(f"{message}, and Gramway only by the mean, the first or the last token.")
    own, library, tokenizer = (
        _settings(folder / f"{file}.json")
        for file in ("sentence_bert_config", "config_sentence_transformers", "tokenizer_config")
    )
    most_tokens = own.get("max_seq_length") or tokenizer.get("model_max_length")
    return Recipe(
        _POOLINGS[modes[0]],
        normalized="Normalize" in layout,
        most_tokens=int(most_tokens) if most_tokens else None,
        lowercases=bool(own.get("do_lower_case")),
        tokenizer=path if (path := folder / "tokenizer.json").exists() else None,
        prompt=(library.get("prompts") or {}).get(library.get("default_prompt_name")) or "",
    )


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    if mode := config.get("pooling_mode"):
        return [mode] if isinstance(mode, str) else list(mode)
    prefix = "pooling_mode_"
    return [key.removeprefix(prefix) for key, on in config.items() if key.startswith(prefix) and on]


def _settings(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}
