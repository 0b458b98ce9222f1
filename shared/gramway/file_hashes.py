"""Hash a file. The hash of a large one is kept, so that each start need not read it again."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from gramway.cache import cache_folder

LARGE = 32 << 20  # Bytes.
# Some file systems round times to this many seconds, so a newer file could change unnoticed.
SETTLED = 2.0


def file_hash(path: Path) -> bytes:
    """The SHA-256 of what the file holds."""
    status = path.stat()
    if status.st_size < LARGE:
        return _read(path)
    name = hashlib.sha256(bytes(path.resolve())).hexdigest()
    # Any write changes ctime, which a program can't set back as it can mtime.
    version = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    with suppress(OSError, ValueError):
        kept_version, kept_hash, _ = (cache_folder("hashes") / name).read_text().split("\n")
        if kept_version == version:
            return bytes.fromhex(kept_hash)
    is_settled, found = time.time() - status.st_ctime > SETTLED, _read(path)
    if is_settled:
        with suppress(OSError):
            (cache_folder("hashes") / name).write_text(f"{version}\n{found.hex()}\n")
    return found


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
