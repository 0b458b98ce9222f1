"""Each layer's cache, for all slots.

A pass is a batch with one row for each chunk, padded on the right. `begin` returns the object that
the model takes as the layer's cache. `end` keeps what the real tokens added, and not the padding.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, Protocol

from mlx.utils import tree_flatten
from mlx_lm.models.cache import CacheList, KVCache, RotatingKVCache

from gramway.engine.backend import Chunk
from gramway.engine.sizing import Size
from gramway_mlx.attention import Attention
from gramway_mlx.plan import Planner


class Layer(Protocol):
    recurrent: bool  # If so, it can't be truncated.
    window: int | None  # How far back its attention reaches, if that slides.

    def begin(self, chunks: Sequence[Chunk]) -> Any: ...

    def end(self) -> Any:
        """Returns the arrays to evaluate."""

    def cut(self, slot: int, length: int) -> bool:
        """Truncate a slot. False if the layer can't. Length 0 always works, and frees the slot."""

    def read(self, slot: int, length: int) -> Any:
        """A slot's state, as a tree of arrays and plain values that later passes leave alone."""

    def write(self, slot: int, state: Any) -> Any:
        """Fill an empty slot. Returns the arrays to evaluate."""

    def saved_size(self, slot: int, length: int) -> int:
        """The bytes in the arrays that `read` would return."""

    def most_bytes(self, size: Size) -> int:
        """The most memory that all slots may take. It is known after the first pass."""


def layer_for(cache: Any, planner_for: Callable[[int | None], Planner]) -> Layer:
    """The layer that stands in for one of mlx-lm's empty caches."""
    if type(cache) is KVCache:
        return Attention(planner_for(None))
    if type(cache) is RotatingKVCache and not cache.keep:
        return Attention(planner_for(cache.max_size))
    if type(cache) is CacheList:
        return Several([layer_for(part, planner_for) for part in cache.caches])
    return Opaque(cache)


class Opaque:
    """One of mlx-lm's own caches for each slot, as for a recurrent layer. It can't be cut back."""

    recurrent = True
    window: int | None = None

    def __init__(self, empty: Any) -> None:
        self._empty = empty
        self._caches: dict[int, Any] = defaultdict(lambda: deepcopy(empty))
        self._slot_bytes = 0

    def begin(self, chunks: Sequence[Chunk]) -> Any:
        self._slots = [chunk.slot for chunk in chunks]
        if len(chunks) == 1:
            return self._caches[chunks[0].slot]
        lengths = [len(chunk.tokens) for chunk in chunks]
        self._batch = self._empty.merge([self._caches[slot] for slot in self._slots])
        if min(lengths) < max(lengths):
            self._batch.prepare(lengths=lengths, right_padding=[max(lengths) - n for n in lengths])
        return self._batch

    def end(self) -> Any:
        if len(self._slots) > 1:
            self._batch.finalize()
            for row, slot in enumerate(self._slots):
                self._caches[slot] = self._batch.extract(row)
        self._slot_bytes = self._slot_bytes or self.saved_size(self._slots[0], 0)
        return [self._caches[slot].state for slot in self._slots]

    def cut(self, slot: int, length: int) -> bool:
        self._caches.pop(slot, None)
        return not length

    def read(self, slot: int, length: int) -> Any:
        return deepcopy(self._caches[slot].state)

    def write(self, slot: int, state: Any) -> Any:
        self._caches[slot].state = state
        return state

    def saved_size(self, slot: int, length: int) -> int:
        return bytes_in(self._caches[slot].state) if slot in self._caches else 0

    def most_bytes(self, size: Size) -> int:
        return 2 * size.slots * self._slot_bytes  # A pass copies the states into a batch.


class Several:
    """Several layers as one: all of a network's, or the parts of a layer with several caches."""

    def __init__(self, parts: list[Layer]) -> None:
        self._parts = parts
        self.recurrent = any(part.recurrent for part in parts)
        self.window = min((part.window for part in parts if part.window), default=None)

    def begin(self, chunks: Sequence[Chunk]) -> Any:
        return CacheList(*(part.begin(chunks) for part in self._parts))

    def end(self) -> Any:
        return [part.end() for part in self._parts]

    def cut(self, slot: int, length: int) -> bool:
        return all(part.cut(slot, length) for part in self._parts)

    def read(self, slot: int, length: int) -> Any:
        return [part.read(slot, length) for part in self._parts]

    def write(self, slot: int, state: Any) -> Any:
        return [part.write(slot, own) for part, own in zip(self._parts, state, strict=True)]

    def saved_size(self, slot: int, length: int) -> int:
        return sum(part.saved_size(slot, length) for part in self._parts)

    def most_bytes(self, size: Size) -> int:
        return sum(part.most_bytes(size) for part in self._parts)


def bytes_in(tree: Any) -> int:
    return sum(getattr(leaf, "nbytes", 0) for leaf in dict(tree_flatten(tree)).values())
