"""Convert a checkpoint with llama.cpp's own converter, in a process of its own."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from gramway.errors import SetupError
from gramway_llamacpp.convert.source import converter

_WRITTEN = ("F32", "F16", "BF16", "Q8_0")  # The others are made from BF16 afterwards.
_SCRIPT = Path(__file__).with_name("upstream_main.py")
_ADVICE = "Name a GGUF repository or file instead."


def write(folder: Path, name: str, path: Path, quantization: str, *, outline: bool) -> bool:
    """Returns whether the file has the wanted quantization already."""
    is_final = quantization in _WRITTEN
    _check_config(folder, name, None if is_final else quantization)
    kind = quantization.lower() if is_final else "bf16"
    if reason := _run(folder, name, path, "--outtype", kind, outline=outline):
        raise SetupError(f"llama.cpp can't convert {name}: {reason}. {_ADVICE}")
    return is_final


def has_image_encoder(folder: Path, name: str) -> bool:
    return bool(_config(folder, name).get("vision_config"))


def write_projector(folder: Path, name: str, path: Path, quantization: str) -> None:
    """An encoder is small beside its model, and suffers more from rounding."""
    kind = "f32" if quantization == "F32" else "f16"
    if reason := _run(folder, name, path, "--mmproj", "--outtype", kind, outline=False):
        raise SetupError(f"llama.cpp can't convert the image encoder of {name}: {reason}.")


def _run(folder: Path, name: str, path: Path, *flags: str, outline: bool) -> str:
    """Returns why it failed, or nothing."""
    command = [sys.executable, "-P", _SCRIPT, "outline" if outline else "whole", converter()]
    command += [folder.resolve(), "--outfile", path.resolve(), *flags]
    command += [f"--model-name={Path(name).resolve().name}"]
    with Console(stderr=True).status(f"{'Reading' if outline else 'Converting'} {name}"):
        done = subprocess.run(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=os.environ | {"HF_HUB_OFFLINE": "1"},  # It would fetch some adapters' base models.
        )
    if not done.returncode:
        return ""
    reason = done.stdout.decode(errors="replace").strip().rpartition("\n")[2][:400]
    return reason.rstrip(".") or f"it stopped with status {done.returncode}"


def _config(folder: Path, name: str) -> dict[str, Any]:
    config = None
    with suppress(OSError, ValueError):
        config = json.loads((folder / "config.json").read_bytes())
    if not isinstance(config, dict):
        raise SetupError(f"{name} has no config.json that can be read.")
    return config


def _check_config(folder: Path, name: str, requantization: str | None) -> None:
    """Refuse what the converter would take, and then fail on or explain badly."""
    config = _config(folder, name)
    if "quantization" in config:
        raise SetupError(f"{name} is quantized for MLX. Use --backend mlx, or name a GGUF.")
    if requantization and "fp4" in str(config.get("quantization_config")).lower():
        raise SetupError(f"{name} is quantized to 4 bits already. Leave out :{requantization}.")
