"""How a worker serves its model, once it is loaded."""

from dataclasses import dataclass, field
from pathlib import Path

from gramway.calibration import Calibration
from gramway.engine.backend import Backend
from gramway.limits import ConstraintLimits


@dataclass(frozen=True)
class Settings:
    limits: ConstraintLimits = field(default_factory=ConstraintLimits)
    calibration: Calibration | None = None
    schema_in_prompt: bool = False
    sampling: str = "standard"  # Or "model", to use the values that the model's authors recommend.
    draft_model: Backend | None = None
    prefix_cache_mb: int | None = 0  # None sizes it by the model.
    prefix_cache_dir: Path | None = None
    prefix_cache_dir_mb: int = 0
    drain_seconds: float = 0
    probe_port: int | None = None
    # The digests of grammars on which an earlier process got stuck.
    refused_grammars: tuple[str, ...] = ()
