"""What the names of a model's files say: which hold the model, and at what precision."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

_CHECKPOINT = re.compile(
    r"[^/]+\.(?:json|jinja|model|tiktoken|txt)|(?:model[^/]*|joint_head)\.safetensors"
    r"|\d+_Pooling/config\.json"
)
_ENDING = re.compile(r"(?i)(?:-\d{5}-of-\d{5})?\.gguf$")
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.\w+)")
_QUANTIZATION = re.compile(r"(?i)(?:^|[-_./])((?:UD-)?(?:[IT]?Q|B?F|MXFP|NVFP)\d\w*)(?=$|[-./])")
_PROJECTORS = ("F16", "BF16", "Q8_0", "F32")  # In the order of preference.
_DRAFT = "(?:eagle3|dflash|dspark|mtp)"
_SIDE_FILE = re.compile(rf"(?i)mmproj|(?:^|/)(?:{_DRAFT}[-/]|drafts?/|imatrix|\._)|-{_DRAFT}$")


@dataclass(frozen=True)
class Gguf:
    stem: str  # Its path in the repository, without the shard's number and the extension.
    shards: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.stem.rpartition("/")[2]

    @property
    def quantization(self) -> str:
        """As in UD-Q4_K_XL. It is empty if the name has none."""
        found: list[str] = _QUANTIZATION.findall(self.stem)
        return found[-1].upper() if found else ""

    @property
    def family(self) -> str:
        """What the names of a model's quantizations and of its image encoder have in common."""
        return re.sub(r"mmproj|[-_.]", "", _QUANTIZATION.sub("", self.name).lower())

    @property
    def is_side_file(self) -> bool:
        """Whether it is a draft model, an image encoder or an importance matrix."""
        is_matrix = "imatrix" in self.stem.lower() and not self.quantization
        return is_matrix or bool(_SIDE_FILE.search(self.stem))

    @property
    def may_be_draft(self) -> bool:
        """A whole model can have such a name too: Qwen3.5-9B-MTP-Q4_K_M has next-token layers."""
        return bool(re.search(_DRAFT, self.stem.lower()))


def ggufs_among(files: Iterable[str]) -> list[Gguf]:
    """In the order of their names."""
    shards = defaultdict(list)
    for file in sorted(filter(_ENDING.search, files)):
        shards[_ENDING.sub("", file)].append(file)
    return [Gguf(stem, tuple(own)) for stem, own in shards.items()]


def models_among(ggufs: Iterable[Gguf]) -> list[Gguf]:
    """The surest come first. What may be a draft counts only where there is nothing else."""
    kept = [gguf for gguf in ggufs if not gguf.is_side_file]
    kept.sort(key=lambda gguf: "imatrix" in gguf.name.lower())
    return [gguf for gguf in kept if not gguf.may_be_draft] or kept


def projector_among(ggufs: Iterable[Gguf], model: Gguf) -> str | None:
    """The file of a model's image encoder. One that bears the model's name comes first."""

    def rank(gguf: Gguf) -> tuple[bool, int]:
        precisions = (*_PROJECTORS, gguf.quantization)
        return gguf.family != model.family, precisions.index(gguf.quantization)

    folders = PurePosixPath(model.stem).parents
    near = (gguf for gguf in ggufs if PurePosixPath(gguf.stem).parent in folders)
    found = [gguf for gguf in near if "mmproj" in gguf.name.lower() and gguf.name[0] != "."]
    return min(found, key=rank).shards[0] if found else None


def missing_shards(files: Iterable[str]) -> list[str]:
    """Those that belong with these files, as their names say, and are not among them."""
    present = set(files)
    wholes = {found.groups() for found in map(_SHARD.fullmatch, present) if found}
    missing = []
    for stem, count, extension in sorted(wholes):
        names = [f"{stem}-{n:05}-of-{count}{extension}" for n in range(int(count) + 1)]
        if sum(name in present for name in names) < int(count):  # A few models count from 0.
            missing += [name for name in names[1:] if name not in present]
    return missing


def checkpoint_among(files: Iterable[str]) -> list[str]:
    """Safetensors weights with their settings and tokenizer, or nothing. Never any code."""
    found = sorted(filter(_CHECKPOINT.fullmatch, files))
    return found if any(file.endswith(".safetensors") for file in found) else []
