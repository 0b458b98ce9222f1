"""The prefix cache: the saved states of runs of tokens, in memory and perhaps on disk."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import psutil
from cachetools import LRUCache

from gramway.engine.backend import Backend, Chunk, SavedState
from gramway.engine.identity import digest
from gramway.engine.scheduling.prefix_files import PrefixFiles

MOST_ENTRIES = 256  # In memory.
SHORTEST_ON_DISK = 32  # Tokens.
# By default, memory holds the states of this many whole contexts, or this many bytes if that is
# more.
CONTEXTS, LEAST_BYTES = 4, 256 << 20

_OWNER = len(digest(""))  # The bytes at the start of a key that identify its owner.
_TOKEN = np.dtype("<i4")


@dataclass(frozen=True)
class Entry:
    key: bytes  # Its owner and tokens, packed, so that keys sort and compare quickly.
    shared: int  # How many of its first tokens match the tokens that were looked up.

    @property
    def length(self) -> int:
        return len(self.key[_OWNER:]) // _TOKEN.itemsize


class Prefixes:
    def __init__(self, most_bytes: int, files: PrefixFiles | None = None) -> None:
        self.files, self.most_bytes = files, most_bytes
        self._unwritten: deque[bytes] = deque(maxlen=MOST_ENTRIES)
        self._memory: LRUCache[bytes, SavedState] = LRUCache(
            most_bytes, lambda state: max(len(state), most_bytes // MOST_ENTRIES)
        )

    def find(self, owner: str, tokens: Sequence[int], *, whole: bool) -> Entry:
        """The entry with the longest prefix in common with `tokens`.

        With `whole`, only an entry whose tokens are all a prefix of `tokens` counts.
        """
        wanted = _pack(owner, tokens)
        stored = [*self._memory, *(self.files.keys() if self.files else ())]
        keys = sorted(key for key in stored if wanted.startswith(key if whole else key[:_OWNER]))
        place = bisect_left(keys, wanted)
        neighbours = (
            Entry(key, _shared(key[_OWNER:], wanted[_OWNER:]))
            for key in keys[max(place - 1, 0) : place + 1]
        )
        return max(neighbours, key=lambda entry: entry.shared, default=Entry(b"", 0))

    def could_keep(self, size: int) -> bool:
        """Whether a state of so many bytes fits, in memory or on disk."""
        return size <= max(self.most_bytes, self.files.most_bytes if self.files else 0)

    def load(self, entry: Entry) -> SavedState | None:
        state = self._memory.get(entry.key)
        if self.files and not self.files.touch(entry.key) and state is not None:
            self._write(entry.key, state, wait=False)
        if self.files and state is None:
            if (state := self.files.read(entry.key)) is None:
                self.discard(entry)
            else:
                self._remember(entry.key, state)
        return state

    def put(
        self, owner: str, tokens: Sequence[int], state: SavedState, *, wait: bool = False
    ) -> None:
        self._remember(key := _pack(owner, tokens), state)
        self._write(key, state, wait)

    def discard(self, entry: Entry) -> None:
        self._memory.pop(entry.key, None)
        if self.files:
            self.files.discard(entry.key)

    def catch_up(self) -> bool:
        """Write one state that was skipped because the disk was busy. False if there is none."""
        if not self._unwritten:
            return False
        if (state := self._memory.get(key := self._unwritten.popleft())) is not None:
            self._write(key, state, wait=True)
        return True

    def close(self) -> None:
        """Block until every state is on disk."""
        while self.catch_up():
            pass
        if self.files:
            self.files.close()

    def _remember(self, key: bytes, state: SavedState) -> None:
        if len(state) <= self.most_bytes:
            self._memory[key] = state

    def _write(self, key: bytes, state: SavedState, wait: bool) -> None:
        worthy = Entry(key, 0).length >= SHORTEST_ON_DISK
        if self.files and worthy and not self.files.write(key, state, wait=wait):
            self._unwritten.append(key)


def size_for(backend: Backend) -> int:
    """The default size of the cache in bytes. It measures with slot 0, and leaves that empty."""
    sizes = []
    for token in range(2):
        backend.forward([Chunk(0, token, [token], [0])])
        sizes.append(backend.saved_size(0))
    backend.truncate(0, 0)
    whole = sizes[0] + (sizes[1] - sizes[0]) * backend.capabilities.context
    return min(max(CONTEXTS * whole, LEAST_BYTES), psutil.virtual_memory().total // 4)


def _pack(owner: str, tokens: Sequence[int]) -> bytes:
    return digest(owner).encode() + np.array(tokens, _TOKEN).tobytes()


def _shared(a: bytes, b: bytes) -> int:
    length = min(len(a), len(b)) // _TOKEN.itemsize
    differ = np.flatnonzero(np.frombuffer(a, _TOKEN, length) != np.frombuffer(b, _TOKEN, length))
    return int(differ[0]) if len(differ) else length
