"""Convert a safetensors checkpoint to GGUF, once, into the user's cache.

Our own converter takes the Llama family, since calibration files and `weights` pins are tied to
the bytes that it writes. Whatever it refuses goes to llama.cpp's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from gramway.cache import cache_room
from gramway.disk import Room, naming_a_full_disk, require, scratch_folder, temporary_room
from gramway.engine.identity import content_hash
from gramway.errors import SetupError
from gramway.models.stored import PROJECTOR, converted_path, note_origin
from gramway_llamacpp.convert import llama, upstream
from gramway_llamacpp.convert.quantize import QUANTIZATIONS, quantize, shrinkage

VERSION = 1  # Part of a converted file's name. Raise it when our converter's output changes.

_READ = (".json", ".jinja", ".safetensors")
_MOST_GROWTH = 10  # No conversion takes so many times its checkpoint's size.


class Outline(NamedTuple):
    path: Path
    shrinkage: float  # The share of its size that quantizing it would leave.
    room: Room  # For the conversion. A file and its quantized copy are both there for a while.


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
        with _reporting(f"convert {self.name}"):
            target = self.target(folder)
            target.parent.mkdir(exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                note_origin(target, self.name)
                if not target.exists():
                    self._make(folder, target)
        return target

    def run_projector(self, folder: Path, converted: Path) -> Path | None:
        """Convert the checkpoint's image encoder, if it has one, into a file beside the model."""
        if not self.sees or not upstream.has_image_encoder(folder, self.name):
            return None
        target, work = converted.with_suffix(PROJECTOR), f"convert the image encoder of {self.name}"
        with _reporting(work), FileLock(converted.with_suffix(".lock")):
            if not target.exists():
                with scratch_folder(work, cache_room(), target.parent) as scratch:
                    written = scratch / "mmproj.gguf"
                    upstream.write_projector(folder, self.name, written, self.quantization)
                    written.replace(target)
        return target

    def projector_of(self, converted: Path) -> Path | None:
        """The image encoder, if it is wanted and has been converted."""
        path = converted.with_suffix(PROJECTOR)
        return path if self.sees and path.exists() else None

    @contextmanager
    def outline(self, folder: Path) -> Iterator[Outline]:
        with scratch_folder(f"read the headers of {self.name}", temporary_room()) as scratch:
            path = scratch / f"{Path(self.name).resolve().name}.gguf"
            is_final = self._write(folder, path, outline=True)
            try:
                share = 1.0 if is_final else shrinkage(path, self.quantization)
                size = path.stat().st_size * (1 if is_final else 1 + share)
                yield Outline(path, share, cache_room(int(size)))
            except SetupError as error:
                raise SetupError(str(error).replace(str(path), self.name)) from None

    def _make(self, folder: Path, target: Path) -> None:
        work, room = f"convert {self.name}", self._room_for(folder)
        require(work, room)
        with scratch_folder(work, room, target.parent) as scratch:
            written, quantized = scratch / "written.gguf", scratch / "quantized.gguf"
            if self._write(folder, written, outline=False):
                written.replace(target)
            else:
                quantize(written, quantized, self.quantization)
                quantized.replace(target)

    def _room_for(self, folder: Path) -> Room:
        """An outline can take seconds, so none is made where there is plenty of room."""
        checkpoint = sum(file.stat().st_size for file in folder.glob("*.safetensors"))
        if (room := cache_room()).free > _MOST_GROWTH * checkpoint:
            return room
        with self.outline(folder) as outline:
            return outline.room

    def _write(self, folder: Path, path: Path, *, outline: bool) -> bool:
        """Returns whether the file has the wanted quantization already."""
        if llama.write(folder, self.name, path, outline=outline):
            return False
        return upstream.write(folder, self.name, path, self.quantization, outline=outline)


@contextmanager
def _reporting(work: str) -> Iterator[None]:
    try:
        with naming_a_full_disk(work, cache_room()):
            yield
    except OSError as error:
        raise SetupError(f"Can't {work}: {error}") from None
