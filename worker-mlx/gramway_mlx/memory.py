"""Run a network's forward passes, and keep each slot's KV cache."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import mlx.core as mx
import msgspec
import numpy as np
from mlx_lm.models.cache import make_prompt_cache

from gramway.engine.backend import Chunk, SavedState, do_nothing
from gramway.engine.logits import BLOCK, Row
from gramway.engine.sizing import Footprint, Size
from gramway_mlx import attention
from gramway_mlx.batching import passes
from gramway_mlx.groups import settle
from gramway_mlx.layers import Several, bytes_in, layer_for
from gramway_mlx.plan import Planner
from gramway_mlx.positions import Positions, Shifts
from gramway_mlx.tiles import part_of_tile, tile_of

# The model computes logits for every place in a batch, padding included. So only a chunk this short
# joins the shared pass whole. A longer chunk's tokens before its first wanted row get a pass of
# their own.
SHORT = 16
# MLX keeps freed buffers for reuse, by default without a useful limit. Most are never reused, since
# the shapes change from pass to pass.
BUFFER_POOL = 128 << 20


class Memory:
    def __init__(self, network: Any) -> None:
        mx.set_cache_limit(BUFFER_POOL)
        attention.install(network)
        self._network = network
        self._architecture = type(network).__module__.rpartition(".")[2]
        planner_for = cache(Planner)  # One for each size of window.
        self._layers = Several([layer_for(own, planner_for) for own in make_prompt_cache(network)])
        self._lengths: dict[int, int] = defaultdict(int)
        self._positions = Positions()
        # MLX is lazy and this pass is never evaluated, so it reads no weights. It only reveals
        # shapes.
        caches = self._layers.begin([Chunk(0, 0, [0], [0])]).caches
        self.width: int = network(mx.array([[0]]), cache=list(caches)).shape[-1]
        self._layers.end()
        self.truncate(0, 0)

    def footprint(self, size: Size) -> Footprint:
        """The most memory that this size takes.

        The compute buffers are estimated from the logits.
        """
        logits = size.slots * SHORT * self.width * mx.float32.size
        weights = bytes_in(self._network.parameters())
        return Footprint(weights, self._layers.most_bytes(size), BUFFER_POOL + logits)

    def forward(
        self, chunks: Sequence[Chunk], meanwhile: Callable[[], None] = do_nothing
    ) -> list[list[Row]]:
        launched = [(batch, self._launch(batch)) for batch in self._batches(chunks)]
        meanwhile()
        mx.eval([arrays for _, arrays in launched])
        found: dict[int, list[Row]] = defaultdict(list)
        for batch, (outputs, _) in launched:
            slots = [chunk.slot for chunk in batch for _ in chunk.rows]
            # These are views: the host reads only the logits that the engine looks at.
            for slot, logits, peaks in zip(slots, *map(np.asarray, outputs), strict=True):
                found[slot].append(Row(logits, peaks))
        return [found[chunk.slot] for chunk in chunks]

    def truncate(self, slot: int, length: int) -> int:
        length = min(length, self._lengths[slot])
        if not self._layers.cut(slot, length):
            self._layers.cut(slot, length := 0)
        self._lengths[slot] = length
        self._positions.cut(slot, length)
        return length

    def fork(self, source: int, target: int) -> None:
        self._write(target, *self._read(source))

    def saved_size(self, slot: int) -> int:
        return self._layers.saved_size(slot, self._lengths[slot])

    def save(self, slot: int) -> bytes:
        return msgspec.msgpack.encode(self._read(slot), enc_hook=_pack)

    def restore(self, slot: int, state: SavedState) -> None:
        self._write(slot, *msgspec.msgpack.decode(state, ext_hook=_unpack))

    def _read(self, slot: int) -> tuple[int, Shifts, Any]:
        length = self._lengths[slot]
        return length, self._positions.shifts[slot], self._layers.read(slot, length)

    def _write(self, slot: int, length: int, shifts: Shifts, state: Any) -> None:
        settle(state)
        mx.eval(self._layers.write(slot, state))
        self._lengths[slot], self._positions.shifts[slot] = length, list(shifts)

    def _batches(self, chunks: Sequence[Chunk]) -> Iterator[list[Chunk]]:
        shared = []
        for chunk in chunks:
            if chunk.media:
                yield [chunk]
                continue
            cut = min(chunk.rows, default=len(chunk.tokens)) if len(chunk.tokens) > SHORT else 0
            if cut:
                yield [replace(chunk, tokens=chunk.tokens[:cut], rows=())]
            if cut < len(chunk.tokens):
                rows = [row - cut for row in chunk.rows]
                shared.append(Chunk(chunk.slot, chunk.start + cut, chunk.tokens[cut:], rows))
        yield from passes(shared, self._architecture, recurrent=self._layers.recurrent)

    def _launch(self, chunks: Sequence[Chunk]) -> tuple[list[mx.array], Any]:
        """Start a pass. Returns the wanted logits and their peaks, if any, and the new states."""
        width = max(len(chunk.tokens) for chunk in chunks)
        caches = list(self._layers.begin(chunks).caches)
        if (offset := self._positions.advance(chunks)) is not None:
            for own in caches:
                if isinstance(own, attention.AttentionPass):
                    own.offset = offset
        if tile := tile_of(chunks[0]):
            inputs = tile.inputs[None, part_of_tile(chunks[0])]
            # Gemma 4 looks the tokens up as well, and expects padding there.
            padding = mx.zeros((1, width), mx.int32)
            logits = self._network(padding, cache=caches, input_embeddings=inputs)
        else:
            tokens = mx.array([[*c.tokens, *[0] * (width - len(c.tokens))] for c in chunks])
            logits = self._network(tokens, cache=caches)
        outputs = []
        if places := [i * width + row for i, chunk in enumerate(chunks) for row in chunk.rows]:
            wanted = logits.flatten(0, 1)[mx.array(places)].astype(mx.float32)
            outputs = [wanted, _peaks(wanted)]
        states = self._layers.end()
        mx.synchronize()  # A write copies a whole group if an earlier pass still reads it.
        mx.async_eval(outputs, states)  # type: ignore[no-untyped-call]
        for chunk in chunks:
            self._lengths[chunk.slot] = chunk.start + len(chunk.tokens)
        return outputs, states


def _peaks(rows: mx.array) -> mx.array:
    """For each row, the largest logit of each block."""
    count, width = rows.shape
    filled = mx.pad(rows, [(0, 0), (0, -width % BLOCK)], constant_values=-mx.inf)
    return filled.reshape(count, -1, BLOCK).max(axis=2)


def _pack(array: mx.array) -> msgspec.msgpack.Ext:
    kind = str(array.dtype).removeprefix("mlx.core.")
    data = np.array(array.reshape(-1).view(mx.uint8), copy=False).data
    return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((kind, array.shape, data)))


def _unpack(code: int, packed: memoryview) -> mx.array:
    kind, shape, data = msgspec.msgpack.decode(packed)
    return mx.array(np.frombuffer(data, np.uint8)).view(getattr(mx, kind)).reshape(shape)
