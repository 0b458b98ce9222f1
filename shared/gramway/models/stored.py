"""The models that take room on this disk: those downloaded, and those converted to GGUF."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub

from gramway.cache import cache_folder
from gramway.errors import SetupError
from gramway.models import leftovers
from gramway.models.files import checkpoint_among, ggufs_among, models_among
from gramway.models.leftovers import ORIGIN, Leftover
from gramway.models.sources import downloads
from gramway.names import full_name, split_quantization

PROJECTOR = ".mmproj"  # The extension of a converted file's image encoder.


@dataclass(frozen=True)
class Download:
    origin: str
    suffix: str  # Empty for safetensors.
    files: tuple[hub.CachedFileInfo, ...]  # Of every revision.

    @property
    def kind(self) -> str:
        return "GGUF" if self.suffix else "safetensors"

    @property
    def size(self) -> int:
        return sum({file.blob_path: file.size_on_disk for file in self.files}.values())

    def delete(self) -> None:
        # A scan notes when each file was last read, so the files of an earlier one may not match.
        cache = hub.scan_cache_dir(hub.constants.HF_HUB_CACHE)
        paths = {file.file_path for file in self.files}
        known = (f for each in cache.repos for revision in each.revisions for f in revision.files)
        cache.delete_files(*(file for file in known if file.file_path in paths)).execute()


@dataclass(frozen=True)
class Conversion:
    origin: str  # A repository or a folder. If no note says which, the file's own path.
    suffix: str
    path: Path
    size: int
    kind = "GGUF, converted"

    def delete(self) -> None:
        self.path.unlink()
        for extension in (ORIGIN, PROJECTOR, ".lock"):
            self.path.with_suffix(extension).unlink(missing_ok=True)
        with suppress(OSError):  # Another quantization may be left.
            self.path.parent.rmdir()


@dataclass(frozen=True)
class Unfinished:
    origin: str
    parts: tuple[Leftover, ...]
    size: int
    suffix = "unfinished"
    kind = "partial files"

    def delete(self) -> None:
        for part in self.parts:
            part.delete()


Stored = Download | Conversion | Unfinished


def name_of(model: Stored) -> str:
    return f"{model.origin}:{model.suffix}" if model.suffix else model.origin


def converted_path(digest: str, name: str, quantization: str) -> Path:
    return cache_folder("models") / digest / f"{Path(name).resolve().name}-{quantization}.gguf"


def note_origin(converted: Path, name: str) -> None:
    """A note that is right is left alone, so that a model still starts from a full disk."""
    note, origin = converted.with_suffix(ORIGIN), full_name(name)
    if not (note.exists() and note.read_text("utf-8") == origin):
        note.write_text(origin, "utf-8")


def stored() -> list[Stored]:
    found: list[Stored] = [*_conversions(), *_unfinished()]
    found += (download for each in downloads() for download in _downloads(each))
    return sorted(found, key=lambda model: name_of(model).casefold())


def meant_by(name: str) -> list[Stored]:
    """What removing a name deletes. A name that could mean several things is refused."""
    origin, suffix = split_quantization(name)
    family = [model for model in stored() if _is_same(model.origin, full_name(origin))]
    if not family and Path(origin).expanduser().exists():
        raise SetupError(f"{origin} is your own, and Gramway keeps no converted file of it.")
    if not family:
        raise SetupError(f"{origin} is not on this disk. `gramway models` lists what is.")
    found = [model for model in family if model.suffix.upper() == (suffix or "")]
    if found and not suffix:  # A converted file is found by its checkpoint, so it goes with that.
        return [model for model in family if model in found or not isinstance(model, Download)]
    names = sorted({name_of(model) for model in family})
    if found or (len(names) == 1 and not suffix):
        return found or family
    raise SetupError(f"Nothing was removed. Name one of these: {', '.join(names)}.")


def _is_same(origin: str, name: str) -> bool:
    """The hub ignores letter case, and a file system may not."""
    return origin == name if Path(origin).is_absolute() else origin.lower() == name.lower()


def _conversions() -> Iterator[Conversion]:
    for path in cache_folder("models").resolve().glob("*/*.gguf"):
        origin, suffix = str(path), ""
        with suppress(FileNotFoundError):
            origin = path.with_suffix(ORIGIN).read_text("utf-8")
            suffix = path.stem.rpartition("-")[2]
        files = filter(Path.exists, (path, path.with_suffix(PROJECTOR)))
        yield Conversion(origin, suffix, path, sum(file.stat().st_size for file in files))


def _unfinished() -> Iterator[Unfinished]:
    by_origin = defaultdict(list)
    for leftover in (*leftovers.of_downloads(), *leftovers.of_conversions()):
        by_origin[leftover.origin].append(leftover)
    for origin, parts in by_origin.items():
        yield Unfinished(origin, tuple(parts), sum(part.size for part in parts))


def _downloads(repository: hub.CachedRepoInfo) -> Iterator[Download]:
    copies = defaultdict(list)
    for revision in repository.revisions:
        for file in revision.files:
            copies[file.file_path.relative_to(revision.snapshot_path).as_posix()].append(file)
    ggufs, parts = ggufs_among(copies), [("", checkpoint_among(copies))]
    models = models_among(ggufs)
    labels = Counter(gguf.quantization for gguf in models)
    for gguf in ggufs:
        is_clear = gguf in models and gguf.quantization and labels[gguf.quantization] == 1
        parts.append((gguf.quantization if is_clear else gguf.name, list(gguf.shards)))
    for suffix, names in parts:
        if names:
            yield Download(repository.repo_id, suffix, tuple(f for n in names for f in copies[n]))
