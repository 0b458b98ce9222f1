"""Load a model's image encoder if that can be done, or else warn that it reads only text."""

from dataclasses import dataclass, field
from pathlib import Path

from gramway.engine.backend import BackendOptions
from gramway.engine.sizing import Footprints
from gramway.engine.vision import Vision
from gramway.errors import SetupError
from gramway_llamacpp.model import Model
from gramway_llamacpp.resolve import Located


@dataclass(frozen=True)
class Sight:
    """What is known of a model's image encoder before it is loaded."""

    path: Path | None = None
    memory: Footprints = field(default_factory=dict)
    whole_tile: int = 0  # The most tokens in a tile that must be fed at once, or zero.
    warnings: tuple[str, ...] = ()


def sight_of(found: Located, model: Model, options: BackendOptions) -> Sight:
    if not found.projector:
        return _text_only(found.projector_fault) if found.projector_fault else Sight()
    try:
        from gramway_llamacpp.projector import demands
    except FileNotFoundError:
        return _text_only(
            "llama.cpp was built without libmtmd. Build it again, without LLAVA_BUILD=OFF"
        )
    try:
        return Sight(found.projector, *demands(found.projector, model, options))
    except SetupError as error:
        return _text_only(str(error))


def load_encoder(
    sight: Sight, model: Model, options: BackendOptions
) -> tuple[Vision | None, Sight]:
    """Load the encoder. Also returns `sight`, or one with a warning if loading failed."""
    if not sight.path:
        return None, sight
    from gramway_llamacpp.projector import Projector

    try:
        return Projector(sight.path, model, options), sight
    except SetupError as error:
        return None, _text_only(str(error))


def _text_only(reason: str) -> Sight:
    return Sight(warnings=(f"This model will read only text: {reason.rstrip('.')}.",))
