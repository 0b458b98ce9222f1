"""The prefix cache on disk: one file for each saved state, evicting the least recently used.

A file holds the key's length, the key, a checksum of the state, and the state. Its name is a hash
of the model and runtime, then a hash of the key, so models and workers can share a folder.
"""

import logging
import os
import struct
import tempfile
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gramway.disk import Room, lack_of_room
from gramway.engine.backend import Description, SavedState
from gramway.engine.identity import digest
from gramway.errors import SetupError

FORMAT = 1
BACKLOG = 2  # The most writes that may be pending. Each holds a state in memory.

_NUMBER = struct.Struct("<I")

log = logging.getLogger(__name__)


class PrefixFiles:
    def __init__(self, folder: Path, most_bytes: int, model: Description) -> None:
        self._folder, self.most_bytes = folder.expanduser() / "prefixes", most_bytes
        self._model_hash = digest([FORMAT, model.backend, model.runtime, model.weights])
        self._keys: dict[Path, bytes] = {}
        self._writing: set[Path] = set()
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.chmod(0o700)
            self._make_room(0)
        except OSError as error:
            raise SetupError(
                f"Can't use {folder} for --prefix-cache-dir: {error.strerror}."
            ) from None
        self._writer, self._backlog = ThreadPoolExecutor(1), threading.Semaphore(BACKLOG)
        for path in self._folder.glob(f"{self._model_hash}-*.kv"):
            with suppress(OSError, struct.error), path.open("rb") as file:
                if self._path(key := _read_key(file)) == path:
                    self._keys[path] = key

    def keys(self) -> list[bytes]:
        return list(self._keys.values())

    def read(self, key: bytes) -> SavedState | None:
        with suppress(OSError, struct.error), self._path(key).open("rb") as file:
            stored, (checksum,) = _read_key(file), _NUMBER.unpack(file.read(_NUMBER.size))
            if stored == key and zlib.crc32(state := file.read()) == checksum:
                return state
        return None

    def touch(self, key: bytes) -> bool:
        """Mark an entry as used. Returns False if its file neither exists nor is being written."""
        try:
            os.utime(path := self._path(key))
        except OSError:
            if path not in self._writing:
                self._keys.pop(path, None)
        return path in self._keys

    def write(self, key: bytes, state: SavedState, *, wait: bool) -> bool:
        """Write in the background. If the backlog is full, block with `wait`, or return False."""
        path = self._path(key)
        if path in self._keys or len(state) + len(key) + 2 * _NUMBER.size > self.most_bytes:
            return True
        if not self._backlog.acquire(blocking=wait):
            return False
        self._keys[path] = key
        self._writing.add(path)
        self._writer.submit(self._write, path, key, state)
        return True

    def discard(self, key: bytes) -> None:
        if self._keys.pop(path := self._path(key), None):
            self._writer.submit(path.unlink, missing_ok=True)

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, path: Path, key: bytes, state: SavedState) -> None:
        head = _NUMBER.pack(len(key)) + key + _NUMBER.pack(zlib.crc32(state))
        partial = None
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._make_room(len(head) + len(state))
            handle, partial = tempfile.mkstemp(".kv", "partial-", self._folder)
            with os.fdopen(handle, "wb") as file:
                file.writelines((head, state))
            Path(partial).replace(path)
        except OSError as error:
            room = Room(self._folder, "--prefix-cache-dir", len(head) + len(state))
            cause = lack_of_room(error, "write it", room) or error.strerror
            log.warning("A prefix was not saved to disk: %s", cause)
            self._keys.pop(path, None)
            if partial:
                Path(partial).unlink(missing_ok=True)
        finally:
            self._writing.discard(path)
            self._backlog.release()

    def _make_room(self, size: int) -> None:
        found = []
        for path in self._folder.glob("*.kv"):
            with suppress(OSError):  # Another worker may have removed it.
                status = path.stat()
                found.append((status.st_mtime_ns, status.st_size, path))
        for _, taken, path in sorted(found, reverse=True):
            if (size := size + taken) > self.most_bytes:
                self._keys.pop(path, None)
                path.unlink(missing_ok=True)

    def _path(self, key: bytes) -> Path:
        return self._folder / f"{self._model_hash}-{digest(key)}.kv"


def _read_key(file: BinaryIO) -> bytes:
    (length,) = _NUMBER.unpack(file.read(_NUMBER.size))
    return file.read(min(length, os.fstat(file.fileno()).st_size))
