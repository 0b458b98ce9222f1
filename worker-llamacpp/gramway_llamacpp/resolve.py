"""Find the GGUF file for a model's name, downloading or converting it if need be."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gramway.disk import DiskFullError, Room
from gramway.errors import SetupError
from gramway.models import leftovers
from gramway.models.embedding import is_embedding_checkpoint
from gramway.models.files import Gguf, checkpoint_among, ggufs_among, models_among, projector_among
from gramway.models.sources import Source, find
from gramway.names import split_quantization
from gramway_llamacpp.convert import Conversion
from gramway_llamacpp.model import Model

PREFERRED = ("Q8_0", "Q4_K_M")
# Not quantized: these models are small, and their vectors are compared with stored ones.
FOR_EMBEDDINGS = "F16"


@dataclass(frozen=True)
class Located:
    """A GGUF on disk. It may be an *outline*, a sparse file with the header and no weights."""

    path: Path
    checkpoint: Path | None = None  # The folder that it was converted from.
    # For an outline: the size of the real file's weights, as a share of the outline's.
    shrinkage: float = 1.0
    label: str = ""  # For an outline: what the real file is, in words.
    projector: Path | None = None  # Its image encoder, which llama.cpp calls an mmproj.
    projector_fault: str = ""  # Why the image encoder could not be converted, if it couldn't.
    room: Room | None = None  # For an outline: the disk space that its conversion will take.


@dataclass(frozen=True)
class _Choice:
    source: Source
    files: Sequence[str]  # A GGUF's shards, in order, or else a checkpoint's files.
    conversion: Conversion | None = None
    projector: str | None = None  # The image encoder among `files`, if the source has one.

    def fetch(self, vet: Callable[[Located], object]) -> Located:
        leftovers.clear(leftovers.of_conversions())
        room = None
        if not self.source.on_disk(self.files):
            with self.outline() as outline:
                vet(outline)
                room = outline.room
        folder = self.source.fetch(self.files, room)
        if self.conversion:
            found = Located(self.conversion.run(folder), folder)
            try:
                return replace(found, projector=self.conversion.run_projector(folder, found.path))
            # The user can free space, so fail rather than serve the model without its image
            # encoder.
            except DiskFullError as error:
                raise DiskFullError(f"{error} A worker with --text-only needs none.") from None
            except SetupError as error:
                return replace(found, projector_fault=str(error))
        return self._in(folder)

    def _in(self, folder: Path, label: str = "") -> Located:
        projector = folder / self.projector if self.projector else None
        return Located(folder / self.files[0], label=label, projector=projector)

    @contextmanager
    def outline(self) -> Iterator[Located]:
        is_here, name = self.source.on_disk(self.files), self.source.name
        with self.source.outline(self.files) as folder:
            if not self.conversion:
                label = "" if is_here else f"{self.files[0]} from {name}, not yet downloaded"
                yield self._in(folder, label)
            elif is_here and (converted := self.conversion.target(folder)).exists():
                yield Located(converted, folder, projector=self.conversion.projector_of(converted))
            else:
                lacking = "converted" if is_here else "downloaded and converted"
                label = f"the safetensors of {name}, to be {lacking} to "
                label += self.conversion.quantization
                with self.conversion.outline(folder) as (path, shrinkage, room):
                    yield Located(path, folder, shrinkage, label, room=room)


def resolve(model: str) -> Path:
    return fetch(model).path


def fetch(
    model: str, vet: Callable[[Located], object] | None = None, *, sees: bool = False
) -> Located:
    """Download and convert a model, as far as that is still needed.

    Before any weights are downloaded, `vet` is called with an outline, and may raise to refuse it.
    With `sees`, the model's image encoder is fetched too, if it has one.
    """
    choice = _choose(model, sees)
    return choice if isinstance(choice, Located) else choice.fetch(vet or _check_loadable)


@contextmanager
def outline(model: str, *, sees: bool = False) -> Iterator[Located]:
    """Locate a model, or an outline of it, without downloading or converting any weights."""
    if isinstance(choice := _choose(model, sees), Located):
        yield choice
    else:
        with choice.outline() as found:
            yield found


def shards(path: Path) -> list[Path]:
    """The files that hold a GGUF's weights."""
    ggufs = ggufs_among(other.name for other in path.parent.iterdir())
    names = next((gguf.shards for gguf in ggufs if path.name in gguf.shards), [path.name])
    return [path.with_name(name) for name in names]


def _check_loadable(found: Located) -> None:
    with closing(Model(found.path, outline=True)):
        pass


def _choose(model: str, sees: bool) -> _Choice | Located:
    name, quantization = split_quantization(model)
    if (path := Path(name).expanduser()).is_file():
        if quantization:
            raise SetupError(f"{name} is a single file, so it has no quantizations to choose from.")
        return Located(path, projector=_beside(path) if sees else None)
    source = find(name)
    ggufs, checkpoint = ggufs_among(source.files), checkpoint_among(source.files)
    models = [gguf for gguf in models_among(ggufs) if not (checkpoint and gguf.may_be_draft)]
    if found := _named(ggufs, quantization) or _best(models, quantization):
        projector = projector_among(ggufs, found) if sees else None
        return _Choice(source, [*found.shards, *filter(None, [projector])], projector=projector)
    if checkpoint:
        default = FOR_EMBEDDINGS if is_embedding_checkpoint(checkpoint) else PREFERRED[0]
        return _Choice(source, checkpoint, Conversion(name, quantization or default, sees))
    if models:
        known = ", ".join(dict.fromkeys(gguf.quantization or gguf.name for gguf in models))
        raise SetupError(f"{name} has no {quantization} file. It has: {known}.{source.caveat}")
    if ggufs:
        known = ", ".join(gguf.name for gguf in ggufs)
        advice = f"If one is a model after all, name it in full: {name}:{ggufs[0].name}"
        raise SetupError(f"{name} has only drafts or side files: {known}. {advice}")
    raise SetupError(f"{name} has neither a GGUF file nor safetensors weights.")


def _beside(path: Path) -> Path | None:
    """Find a GGUF's image encoder in its folder, which may also hold other models' encoders."""
    ggufs = ggufs_among(other.name for other in path.parent.iterdir())
    own = next((gguf for gguf in ggufs if path.name in gguf.shards), None)
    if own and any(other.family != own.family for other in models_among(ggufs)):
        ggufs = [gguf for gguf in ggufs if gguf.family == own.family]
    found = projector_among(ggufs, own) if own else None
    return path.with_name(found) if found else None


def _named(ggufs: list[Gguf], suffix: str | None) -> Gguf | None:
    """The GGUF whose whole name follows the colon. That can pick even a draft or a side file."""
    name = (suffix or "").removesuffix(".GGUF")
    found = [gguf for gguf in ggufs if gguf.name.upper() == name and gguf.quantization != name]
    return min(found, key=lambda gguf: gguf.stem.count("/"), default=None)


def _best(ggufs: list[Gguf], quantization: str | None) -> Gguf | None:
    for label in [quantization] if quantization else PREFERRED:
        labelled = re.compile(rf"(?i)(?:^|[-_./]){re.escape(label)}(?:$|[-./])")
        # An exact match first, so that Q4_K_M doesn't pick UD-Q4_K_M.
        exact = [gguf for gguf in ggufs if gguf.quantization == label]
        if found := exact or [gguf for gguf in ggufs if labelled.search(gguf.stem)]:
            return found[0]
    return ggufs[0] if ggufs and not quantization else None
