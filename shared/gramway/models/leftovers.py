"""What a download or a conversion has written so far. One that is killed leaves that behind.

Whoever writes such a file holds a lock meanwhile, which ends with their process.
"""

import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hub
from filelock import Timeout
from huggingface_hub.utils import WeakFileLock  # type: ignore[attr-defined]

from gramway.cache import cache_room

ORIGIN = ".origin"  # The extension of the note, beside a converted file, of what it is made from.
QUIET = 60  # Seconds without a write. Some network file systems grant every lock.
# The name of a conversion's folder. GRAMWAY_CACHE may also hold a `models` folder of the user's.
_DIGEST = "[0-9a-f]" * 16


@dataclass(frozen=True)
class Leftover:
    origin: str  # The model's repository or folder.
    path: Path
    locks: tuple[Path, ...]
    is_wanted: bool = False  # It may be of use to another program, even if its locks are free.

    @property
    def size(self) -> int:
        size = 0
        for file in self.path.rglob("*") if self.path.is_dir() else [self.path]:
            with suppress(FileNotFoundError):  # Its writer has finished.
                size += file.stat().st_size
        return size

    def delete(self) -> None:
        with ExitStack() as held:
            try:
                for lock in filter(Path.exists, self.locks):
                    held.enter_context(WeakFileLock(lock, timeout=0.05))
            except Timeout:
                raise OSError("another process is still writing it") from None
            if self.path.is_dir():
                shutil.rmtree(self.path)
            else:
                self.path.unlink(missing_ok=True)


def clear(leftovers: Iterable[Leftover]) -> None:
    """Delete those that nobody can finish."""
    for leftover in leftovers:
        if not leftover.is_wanted:
            with suppress(OSError):
                leftover.delete()


def of_downloads(repository: str = "*") -> Iterator[Leftover]:
    """Hugging Face's client writes BLOB.RANDOM.incomplete, which no later download goes on with.

    Its older releases write BLOB.incomplete, and do go on with that.
    """
    cache = Path(hub.constants.HF_HUB_CACHE)
    for path in cache.glob(f"{download_folder(repository).name}/blobs/*.incomplete"):
        folder, (blob, _, random) = path.parents[1].name, path.stem.partition(".")
        try:
            is_fresh = time.time() - path.stat().st_mtime < QUIET
        except OSError:
            continue
        can_resume = not random and not path.with_name(blob).exists()
        name = folder.removeprefix("models--").replace("--", "/")
        lock = cache / ".locks" / folder / f"{blob}.lock"
        yield Leftover(name, path, (lock,), is_fresh or can_resume)


def of_conversions() -> Iterator[Leftover]:
    """Each is a scratch folder, beside the file that was being made and its lock."""
    for path in (cache_room().folder / "models").glob(f"{_DIGEST}/tmp*/"):
        if path.is_dir():
            folder, origin = path.parent, str(path)
            with suppress(OSError, StopIteration):
                origin = next(folder.glob(f"*{ORIGIN}")).read_text("utf-8") or origin
            yield Leftover(origin, path, tuple(folder.glob("*.lock")))


def download_folder(repository: str) -> Path:
    return Path(hub.constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
