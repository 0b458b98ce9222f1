"""Convert a safetensors checkpoint to GGUF, once, into the user's cache.

Our own converter takes the Llama family, since calibration files and `weights` pins are tied to
the bytes that it writes. Whatever it refuses goes to llama.cpp's.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from gramway.engine.identity import content_hash
from gramway.errors import SetupError
from gramway.models.stored import PROJECTOR, converted_path, note_origin
from gramway_llamacpp.convert import llama, upstream
from gramway_llamacpp.convert.quantize import QUANTIZATIONS, quantize, shrinkage

VERSION = 1  # Part of a converted file's name. Raise it when our converter's output changes.

_READ = (".json", ".jinja", ".safetensors")


@dataclass(frozen=True)
class Conversion:
    name: str  # The checkpoint's repository or folder.
    quantization: str
    sees: bool = False  # Whether its image encoder is wanted too.

    def __post_init__(self) -> None:
        if self.quantization not in QUANTIZATIONS:
            known = ", ".join(QUANTIZATIONS)
            raise SetupError(f"Gramway converts to {known}, and not to {self.quantization}.")

    def target(self, folder: Path) -> Path:
        digest = content_hash((file for file in folder.iterdir() if file.suffix in _READ), VERSION)
        return converted_path(digest, self.name, self.quantization)

    def run(self, folder: Path) -> Path:
        try:
            target = self.target(folder)
            target.parent.mkdir(exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                if not target.exists():
                    self._make(folder, target)
                note_origin(target, self.name)
        except OSError as error:
            raise SetupError(f"Can't convert {self.name}: {error}") from None
        return target

    def run_projector(self, folder: Path, converted: Path) -> Path | None:
        """Convert the checkpoint's image encoder, if it has one, into a file beside the model."""
        if not self.sees or not upstream.has_image_encoder(folder, self.name):
            return None
        target = converted.with_suffix(PROJECTOR)
        try:
            with FileLock(converted.with_suffix(".lock")):
                if not target.exists():
                    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                        written = Path(scratch, "mmproj.gguf")
                        upstream.write_projector(folder, self.name, written, self.quantization)
                        written.replace(target)
        except OSError as error:
            raise SetupError(f"Can't convert the image encoder of {self.name}: {error}") from None
        return target

    def projector_of(self, converted: Path) -> Path | None:
        """The image encoder, if it is wanted and has been converted."""
        path = converted.with_suffix(PROJECTOR)
        return path if self.sees and path.exists() else None

    @contextmanager
    def outline(self, folder: Path) -> Iterator[tuple[Path, float]]:
        """An outline of the GGUF, and the share of its size that quantizing it would leave."""
        with tempfile.TemporaryDirectory(prefix="gramway-") as scratch:
            path = Path(scratch, f"{Path(self.name).resolve().name}.gguf")
            is_final = self._write(folder, path, outline=True)
            try:
                yield path, 1.0 if is_final else shrinkage(path, self.quantization)
            except SetupError as error:
                raise SetupError(str(error).replace(str(path), self.name)) from None

    def _make(self, folder: Path, target: Path) -> None:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            written, quantized = Path(scratch, "written.gguf"), Path(scratch, "quantized.gguf")
            if self._write(folder, written, outline=False):
                written.replace(target)
            else:
                quantize(written, quantized, self.quantization)
                quantized.replace(target)

    def _write(self, folder: Path, path: Path, *, outline: bool) -> bool:
        """Returns whether the file has the wanted quantization already."""
        if llama.write(folder, self.name, path, outline=outline):
            return False
        return upstream.write(folder, self.name, path, self.quantization, outline=outline)
